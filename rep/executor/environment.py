"""The `CF_INSTANCE_*` variables that tell a process where it can be reached."""

import json
from collections.abc import Sequence

from rep.backends.protocol import Network
from rep.model.records import PortMapping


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
