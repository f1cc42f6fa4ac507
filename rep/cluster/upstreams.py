"""The router's connections to instances."""

import asyncio
import socket
from contextlib import ExitStack

from rep.cluster.routing import Target
from rep.web.messages import Body, Inbox

CONNECT_S = 5
_MAX_KEPT = 4
_READ_BYTES = 2**18
# Instances of a cluster are on this machine, whatever address a record gives.
_HOST = "127.0.0.1"


class Upstream:
    """One connection to an instance.

    It is a bare socket because a transport stops reading when a write fails. That would lose the
    answer of an app that refuses an upload and hangs up.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.inbox = Inbox()
        self._sock = sock
        self._loop = asyncio.get_running_loop()

    async def more(self) -> bool:
        """Waits for more bytes in the `inbox`. False if the instance has closed its side."""
        await asyncio.sleep(0)  # Reading from a fast app would never yield.
        data = await self._loop.sock_recv(self._sock, _READ_BYTES)
        self.inbox.data += data
        return bool(data)

    async def read(self, body: Body) -> bytes:
        """Takes the next part of a body. Empty if the instance has closed its side first."""
        while not (part := self.inbox.take(body)) and await self.more():
            pass
        return part

    async def write(self, data: bytes) -> None:
        await self._loop.sock_sendall(self._sock, data)

    def finish(self) -> None:
        """Closes our side, and leaves the instance's open."""
        self._sock.shutdown(socket.SHUT_WR)

    def is_quiet(self) -> bool:
        """Whether it is still open, and nothing has come since the last response."""
        try:
            self._sock.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and not self.inbox.data
        return False

    def close(self) -> None:
        self._sock.close()


class Upstreams:
    """The connections that are kept open for one client.

    Clients share none, so none can be given another's response, and an app sees a connection end
    when its client leaves.
    """

    def __init__(self) -> None:
        self._kept: dict[tuple[str, int], Upstream] = {}

    async def open(self, target: Target, *, reuse: bool) -> Upstream:
        """Returns a connection, for the caller to `keep` or close. Raises `OSError`."""
        if kept := self._kept.pop(_key(target), None):
            if reuse and kept.is_quiet():
                return kept
            kept.close()  # An app may serve only one connection at a time.
        with ExitStack() as on_failure:
            sock = on_failure.enter_context(socket.socket())
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(CONNECT_S):
                await asyncio.get_running_loop().sock_connect(sock, (_HOST, target.host_port))
            on_failure.pop_all()
        return Upstream(sock)

    def keep(self, target: Target, upstream: Upstream) -> None:
        self._kept[_key(target)] = upstream
        if len(self._kept) > _MAX_KEPT:
            self._kept.pop(next(iter(self._kept))).close()

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].close()


def _key(target: Target) -> tuple[str, int]:
    return target.actual.instance_guid, target.host_port
