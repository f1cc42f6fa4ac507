"""What the container proxy, if a container has one, makes of its ports and its memory."""

from rep.backends.protocol import Network
from rep.executor.container import Container
from rep.executor.ledger import MB
from rep.model import proxy
from rep.model.records import PortMapping


def port_mappings(record: Container, network: Network) -> tuple[PortMapping, ...]:
    """How each of the app's ports is reached. With the proxy, port 8080 is listed twice."""
    ports, on_host = record.request.ports if record.request else (), network.host_ports
    if proxy.DIRECTORY_NOTE not in record.notes:
        return tuple(PortMapping(port, on_host.get(port, 0)) for port in ports)
    return tuple(
        PortMapping(port, on_host.get(port, 0), tls_port, on_host.get(tls_port, 0))
        for port, tls_port in proxy.listeners(ports)
    )


def memory_of(record: Container, used_bytes: int) -> tuple[int, int]:
    """The usage and the quota to report, in bytes. Both are scaled to leave out the proxy."""
    limit_mb = record.item.memory_mb
    own_mb = limit_mb - sum(map(int, record.notes.get(proxy.MEMORY_NOTE, ())))
    if own_mb <= 0:
        return used_bytes, limit_mb * MB
    return used_bytes * own_mb // limit_mb, own_mb * MB
