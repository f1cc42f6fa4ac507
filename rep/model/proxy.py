"""The container proxy's ports, and where its files are in a container."""

from collections.abc import Iterator, Sequence

PROGRAM_MOUNT = "/etc/cf-assets/envoy"
CONFIG_MOUNT = "/etc/cf-assets/envoy_config"
PROGRAM = "envoy"

C2C_PORT = 61443
"""Takes TLS from other containers, for the app's port 8080. It is not published."""
_C2C_APP_PORT = 8080
_PORTS = range(61001, 65534)

DIRECTORY_NOTE = "proxy-directory"
"""The key of the note, in a container's record, that names its proxy's directory on the cell."""
COMMAND_NOTE = "proxy-command"
"""Likewise for the words that start Envoy in it, without Envoy's own options."""
MEMORY_NOTE = "proxy-memory-mb"
"""Likewise for the proxy's share of its memory."""


def listeners(app_ports: Sequence[int]) -> list[tuple[int, int]]:
    """Pairs of an app's port, and a port on which the proxy takes TLS for it."""
    pairs = []
    for app_port, port in zip(app_ports, _free_ports(app_ports), strict=False):
        pairs.append((app_port, port))
        if app_port == _C2C_APP_PORT:
            pairs.append((app_port, C2C_PORT))
    return pairs


def admin_port(app_ports: Sequence[int]) -> int:
    """The first port after the listeners'. Raises `ValueError` if there can be no proxy."""
    if C2C_PORT in app_ports:
        raise ValueError(f"port {C2C_PORT} is reserved for container networking")
    if not (rest := list(_free_ports(app_ports))[len(app_ports) :]):
        raise ValueError("no ports available")
    return rest[0]


def _free_ports(app_ports: Sequence[int]) -> Iterator[int]:
    taken = {*app_ports, C2C_PORT}
    return (port for port in _PORTS if port not in taken)
