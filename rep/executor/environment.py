"""A process's variables: the definition's, and those that tell it what and where it is."""

import json
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from rep.backends.protocol import Network
from rep.executor.container import Container
from rep.executor.proxied import port_mappings
from rep.model.actions import RunAction
from rep.model.auction import Item, LRPItem
from rep.model.records import PortMapping

_NONE: Mapping[str, str] = MappingProxyType({})
_CELLS_PREFIXES = ("CF_INSTANCE_", "INSTANCE_")
"""Every variable that the cell adds begins with one of these."""


class Environment(Mapping[str, str]):
    """The variables of a run action in one container.

    It is a view, and works out the cell's own variables as they are read: a process reads them
    once and may then run for years, and copies could take far more memory than the definition.
    """

    __slots__ = ("_network", "_own", "_record", "_shared")

    def __init__(self, record: Container, network: Network, action: RunAction) -> None:
        self._record = record
        self._network = network
        self._shared = record.request.env if record.request else _NONE
        self._own = {each.name: each.value for each in action.env} if action.env else _NONE

    def get(self, name: str, default: Any = None) -> Any:
        is_plain = not name.startswith(_CELLS_PREFIXES)
        for layer in (self._own, self._shared) if is_plain else self._layers():
            if name in layer:
                return layer[name]
        return default

    def __getitem__(self, name: str) -> str:
        value: str | None = self.get(name)
        if value is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for layer in reversed(self._layers()) for name in layer})

    def __len__(self) -> int:
        return len(set().union(*self._layers()))

    def _layers(self) -> tuple[Mapping[str, str], ...]:
        """An earlier one wins."""
        record, network = self._record, self._network
        place = network_env(network, port_mappings(record, network))
        return place, self._own, self._shared, _identity_env(record.item)


def _identity_env(item: Item) -> Mapping[str, str]:
    if not isinstance(item, LRPItem):
        return _NONE
    identity = {"INSTANCE_GUID": item.instance_guid, "INSTANCE_INDEX": str(item.index)}
    return identity | {f"CF_{name}": value for name, value in identity.items()}


def network_env(network: Network, ports: Sequence[PortMapping]) -> dict[str, str]:
    env = {"CF_INSTANCE_IP": network.host_address}
    env["CF_INSTANCE_INTERNAL_IP"] = network.container_address
    if network.container_ipv6_address:
        env["CF_INSTANCE_INTERNAL_IPV6"] = network.container_ipv6_address
    if not ports:
        env["CF_INSTANCE_PORT"] = env["CF_INSTANCE_ADDR"] = ""
    elif first := ports[0].host_port:
        env["CF_INSTANCE_PORT"] = str(first)
        env["CF_INSTANCE_ADDR"] = f"{network.host_address}:{first}"
    mappings = [_listed(port) for port in ports]
    env["CF_INSTANCE_PORTS"] = json.dumps(mappings, separators=(",", ":"))
    return env


def _listed(port: PortMapping) -> dict[str, int]:
    """One item of `CF_INSTANCE_PORTS`."""
    numbers = {
        "external": port.host_port,
        "internal": port.container_port,
        "external_tls_proxy": port.host_tls_proxy_port,
        "internal_tls_proxy": port.container_tls_proxy_port,
    }
    return {name: number for name, number in numbers.items() if number or name == "internal"}
