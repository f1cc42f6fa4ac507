"""Which LRP answers to a name, and which of its instances can take a request."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from rep.bbs.embedded import events
from rep.cluster.core import Cluster
from rep.model import gojson
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRP

SUFFIX = ".localhost"


class _CFRoute(Struct):
    hostnames: tuple[str, ...] | None = None
    port: int = 0


class Target(NamedTuple):
    """An instance that can take a request, and its port on this machine."""

    actual: ActualLRP
    host_port: int


def routed_names(lrp: DesiredLRP) -> dict[str, int]:
    """The container port for each host name: its `cf-router` routes, then its own guid."""
    if not lrp.ports:
        return {}
    names: dict[str, int] = {}
    with suppress(gojson.DecodeError):  # To the BBS, routes are opaque.
        for route in gojson.convert(lrp.routes.get("cf-router") or [], tuple[_CFRoute, ...]):
            for name in route.hostnames or ():
                if (
                    name.isascii()
                    and name.replace("_", "").replace("-", "").replace(".", "").isalnum()
                ):
                    names[name.lower().removesuffix(SUFFIX) + SUFFIX] = route.port or lrp.ports[0]
    names.setdefault(lrp.process_guid.lower() + SUFFIX, lrp.ports[0])
    return names


class RoutingTable:
    """Maps host names to instances, by the BBS's events. LRPs may share a name."""

    def __init__(self, cluster: Cluster, *, port: int) -> None:
        self.bbs = cluster.bbs
        self._members = cluster.members
        self._port = port
        self._ports: dict[str, dict[str, int]] = {}
        """The container port for each name, by process guid."""
        self._names: dict[str, tuple[str, ...]] = {}
        self._targets: dict[str, list[Target]] = {}
        self._turns: dict[str, int] = {}
        for lrp in self.bbs.desired.values():
            self._add(lrp)
        self.bbs.listen(self._on_event)

    def urls(self, guid: str) -> tuple[str, ...]:
        return tuple(f"http://{name}:{self._port}" for name in self._names.get(guid, ()))

    def owners(self, name: str) -> list[DesiredLRP]:
        return [self.bbs.desired[guid] for guid in self._ports.get(name, ())]

    def in_turn(self, name: str) -> Iterator[Target]:
        """Every routable instance, each call starting one further on."""
        if name not in self._ports:
            return
        if (targets := self._targets.get(name)) is None:
            targets = self._targets[name] = list(self._find(name))
        self._turns[name] = turn = self._turns.get(name, -1) + 1
        for step in range(len(targets)):
            target = targets[(turn + step) % len(targets)]
            if self._targets.get(name) is not targets:
                return
            if self._is_there(target.actual):
                yield target

    def _is_there(self, actual: ActualLRP) -> bool:
        """Whether its container still exists. After a restart, its port may be anyone's."""
        if (member := self._members.get(actual.cell_id)) is None:
            return False
        return member.cell is None or bool(member.cell.executor.find(actual.instance_guid))

    def _find(self, name: str) -> Iterator[Target]:
        for guid, port in self._ports[name].items():
            for actual in self.bbs.actual_lrps(process_guid=guid):
                if not actual.ports:
                    continue
                ports = {each.container_port: each.host_port for each in actual.ports}
                # Amid a rolling update, an old instance may still have the old definition's port.
                only = next(iter(ports.values())) if len(ports) == 1 else 0
                follows = port == self.bbs.desired[guid].ports[0]
                if actual.serving and (host_port := ports.get(port, only if follows else 0)):
                    yield Target(actual, host_port)

    def _on_event(self, event: events.Event) -> None:
        match event:
            case events.ActualLRPInstanceChanged(_, actual):
                self._forget_targets(actual.process_guid)
            case events.ActualLRPInstanceCreated(actual) | events.ActualLRPInstanceRemoved(actual):
                self._forget_targets(actual.process_guid)
            case events.DesiredLRPCreated(lrp) | events.DesiredLRPChanged(_, lrp):
                self._remove(lrp.process_guid)
                self._add(lrp)
            case events.DesiredLRPRemoved(lrp):
                self._remove(lrp.process_guid)

    def _forget_targets(self, guid: str) -> None:
        if self._targets:
            for name in self._names.get(guid, ()):
                self._targets.pop(name, None)

    def _add(self, lrp: DesiredLRP) -> None:
        names = routed_names(lrp)
        self._names[lrp.process_guid] = tuple(names)
        for name, port in names.items():
            self._ports.setdefault(name, {})[lrp.process_guid] = port
        self._forget_targets(lrp.process_guid)

    def _remove(self, guid: str) -> None:
        self._forget_targets(guid)
        for name in self._names.pop(guid, ()):
            del self._ports[name][guid]
            if not self._ports[name]:
                del self._ports[name]
                self._turns.pop(name, None)
