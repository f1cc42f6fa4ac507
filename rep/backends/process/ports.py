"""Host ports, which all the cells under one directory share. Every call blocks."""

import errno
import fcntl
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rep.backends.process.container import LOOPBACK
from rep.backends.process.directory import ContainerDir
from rep.backends.protocol import BackendError, ContainerSpec, FixedPort


@contextmanager
def reserved_ports(cells: Path, spec: ContainerSpec) -> Iterator[dict[int, int]]:
    """Checks the fixed ports and picks the others, and gives those by container port.

    Write the container's record before the block ends: a recorded port counts as taken even if
    nothing listens on it yet.
    """
    if not spec.ports and not spec.fixed_ports:
        yield {}
        return
    with ExitStack() as held:
        fcntl.flock(held.enter_context((cells / "ports.lock").open("w")), fcntl.LOCK_EX)
        taken: set[tuple[int, str]] = set()
        for container in map(ContainerDir, cells.glob("*/*/")):
            if (record := container.record()) and container.supervisor_pid():
                taken.update(record.ports)
        for port in spec.fixed_ports:
            if (port.host, port.protocol) in taken:
                raise port.taken()
            _require_unused(port)
            taken.add((port.host, port.protocol))
        free = (port for port in _unused_ports(held) if (port, "tcp") not in taken)
        yield dict(zip(spec.dynamic_ports, free, strict=False))


def _require_unused(port: FixedPort) -> None:
    is_tcp = port.protocol == "tcp"
    with socket.socket(type=socket.SOCK_STREAM if is_tcp else socket.SOCK_DGRAM) as probe:
        # A predecessor's closed connections linger, and stand in no server's way.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, is_tcp)
        try:
            probe.bind((LOOPBACK, port.host))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise port.taken() from error
            raise BackendError(f"cannot use host port {port.host}: {error.strerror}") from error


def _unused_ports(held: ExitStack) -> Iterator[int]:
    """Yields free ports. Each stays bound until `held` closes, so none is offered twice."""
    while True:
        probe = held.enter_context(socket.socket())
        probe.bind((LOOPBACK, 0))
        yield probe.getsockname()[1]
