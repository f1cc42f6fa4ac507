"""Reads what the engine and the kernel report, in the shapes of every supported version."""

import json
from collections.abc import Iterable

from rep.backends.docker.config import ADDRESS_LABEL, SUPERVISOR_VARIABLE, VARIABLES_LABEL
from rep.backends.docker.engine import Json
from rep.backends.docker.network import NAMES_PREFIX
from rep.backends.protocol import ImageDefaults, Network, Usage


def own_networks(inspected: Json) -> list[Json]:
    """A container's networks, but for the one that only carries names."""
    networks = inspected["NetworkSettings"].get("Networks") or {}
    return [each for name, each in networks.items() if not name.startswith(NAMES_PREFIX)]


def network(inspected: Json) -> Network:
    settings = inspected["NetworkSettings"]
    networks = own_networks(inspected)
    addresses = (each.get("IPAddress") for each in networks)
    ipv6_addresses = (each.get("GlobalIPv6Address") for each in networks)
    return Network(
        host_address=inspected["Config"]["Labels"][ADDRESS_LABEL],
        container_address=next(filter(None, addresses), ""),
        container_ipv6_address=next(filter(None, ipv6_addresses), ""),
        host_ports={
            int(port.partition("/")[0]): int(bindings[0]["HostPort"])
            # UDP first, so that TCP wins.
            for port, bindings in sorted((settings.get("Ports") or {}).items(), reverse=True)
            if bindings  # An image's EXPOSE is listed, but not published.
        },
    )


def was_started(inspected: Json) -> bool:
    return not inspected["State"]["StartedAt"].startswith("0001-")


def image_defaults(image: Json) -> ImageDefaults:
    config = image.get("Config") or {}
    exposed = (port.removesuffix("/tcp") for port in config.get("ExposedPorts") or ())
    return ImageDefaults(
        id=image["Id"],
        entrypoint=tuple(config.get("Entrypoint") or ()),
        cmd=tuple(config.get("Cmd") or ()),
        user=config.get("User") or "",
        workdir=config.get("WorkingDir") or "",
        ports=tuple(sorted({int(port) for port in exposed if port.isdecimal()})),
        stop_signal=config.get("StopSignal") or "",
    )


def image_env(inspected: Json) -> dict[str, str]:
    """The image's own variables. A label names them, because Podman adds HOME and others."""
    entries = (entry.partition("=") for entry in inspected["Config"].get("Env") or ())
    found = {name: value for name, _, value in entries}
    label = inspected["Config"]["Labels"].get(VARIABLES_LABEL)
    own = set(json.loads(label) if label else found) - {"", SUPERVISOR_VARIABLE, "CONTAINER_ROOT"}
    return {name: value for name, value in found.items() if name in own}


def usage(stats: Json, *, disk_bytes: int) -> Usage | None:
    """Reads the engine's stats. None if the container was not running."""
    cpu = stats.get("cpu_stats", {}).get("cpu_usage", {}).get("total_usage", 0)
    memory = stats.get("memory_stats") or {}
    if not cpu and not memory:
        return None
    # As `docker stats` and Garden do, leave out the cache that the kernel would drop first.
    details = memory.get("stats") or {}
    cache = details.get("total_inactive_file", details.get("inactive_file", 0))
    interfaces = (stats.get("networks") or {}).values()
    return Usage(
        cpu_ns=cpu,
        memory_bytes=max(0, memory.get("usage", 0) - cache),
        disk_bytes=disk_bytes,
        rx_bytes=sum(each["rx_bytes"] for each in interfaces) if interfaces else None,
        tx_bytes=sum(each["tx_bytes"] for each in interfaces) if interfaces else None,
    )


def oom_kills(lines: Iterable[str]) -> int:
    """The count of kills in cgroup v2's `memory.events` or v1's `memory.oom_control`."""
    for line in lines:
        name, _, count = line.partition(" ")
        if name == "oom_kill" and count.isdecimal():
            return int(count)
    return 0
