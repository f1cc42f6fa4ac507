"""The `CF_INSTANCE_*` variables that tell a process where it can be reached."""

import json
from collections.abc import Sequence

from rep.backends.protocol import Network


def network_env(network: Network, ports: Sequence[int]) -> dict[str, str]:
    env = {"CF_INSTANCE_IP": network.host_address}
    env["CF_INSTANCE_INTERNAL_IP"] = network.container_address
    if network.container_ipv6_address:
        env["CF_INSTANCE_INTERNAL_IPV6"] = network.container_ipv6_address
    if not ports:
        env["CF_INSTANCE_PORT"] = env["CF_INSTANCE_ADDR"] = ""
    elif first := network.host_ports.get(ports[0]):
        env["CF_INSTANCE_PORT"] = str(first)
        env["CF_INSTANCE_ADDR"] = f"{network.host_address}:{first}"
    mappings = [
        {"external": network.host_ports[port], "internal": port}
        if port in network.host_ports
        else {"internal": port}
        for port in ports
    ]
    env["CF_INSTANCE_PORTS"] = json.dumps(mappings, separators=(",", ":"))
    return env
