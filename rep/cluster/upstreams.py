"""The router's connections to instances."""

import asyncio
import socket
from contextlib import ExitStack, suppress

from rep.base.wakeup import Wakeup
from rep.cluster.routing import Target
from rep.web.messages import Body, Inbox

CONNECT_S = 5
FRESH_S = 1.0
"""No usual server closes a connection that has been idle for so short a time."""
_MAX_KEPT = 4
_READ_BYTES = 2**16
_READ_AHEAD_BYTES = 2**18
# Instances of a cluster are on this machine, whatever address a record gives.
_HOST = "127.0.0.1"


class Upstream:
    """One connection to an instance.

    It is a bare socket because a transport stops reading when a write fails. That would lose the
    answer of an app that refuses an upload and hangs up.
    """

    def __init__(self, sock: socket.socket) -> None:
        self.inbox = Inbox()
        self.kept_at_s = 0.0
        self._sock = sock
        self.loop = asyncio.get_running_loop()
        self._arrived = Wakeup()
        self._reading = self._has_ended = False
        self._error: OSError | None = None

    async def more(self) -> bool:
        """Waits for more bytes in the `inbox`, or for their end. False if none can come."""
        if self._error:
            raise self._error
        if self._has_ended:
            return False
        if not self._reading:  # It stays on between requests, which saves two system calls each.
            self._reading = True
            self.loop.add_reader(self._sock, self._receive)
        await self._arrived.wait()
        return True

    async def read(self, body: Body) -> bytes:
        """Takes the next part of a body. Empty if the instance has closed its side first."""
        while not (part := self.inbox.take(body)) and await self.more():
            pass
        return part

    def write_some(self, data: bytes) -> bytes:
        """Sends as much as goes at once, and returns the rest. `write` would raise any error."""
        try:
            return data[self._sock.send(data) :]
        except OSError:
            return data

    async def write(self, data: bytes) -> None:
        await self.loop.sock_sendall(self._sock, data)

    def finish(self) -> None:
        """Closes our side, and leaves the instance's open."""
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_WR)

    def is_quiet(self, *, just_now: bool) -> bool:
        """Whether it is open and has been silent since the last response, now or a turn ago."""
        if just_now or not self._reading:
            self._receive()
        return not (self._has_ended or self.inbox.data)

    def close(self) -> None:
        self._stop_reading()
        self._sock.close()

    def _receive(self) -> None:
        try:
            data = self._sock.recv(_READ_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            data, self._error = b"", error
        self.inbox.data += data
        self._has_ended = not data
        if self._has_ended or len(self.inbox.data) > _READ_AHEAD_BYTES:
            self._stop_reading()
        self._arrived.wake()

    def _stop_reading(self) -> None:
        if self._reading:
            self._reading = False
            self.loop.remove_reader(self._sock)


class Upstreams:
    """The connections that are kept open for one client.

    Clients share none, so none can be given another's response, and an app sees a connection end
    when its client leaves.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._kept: dict[tuple[str, int], Upstream] = {}

    async def open(self, target: Target, *, repeatable: bool) -> Upstream:
        """Returns a connection, for the caller to `keep` or close. Raises `OSError`."""
        if kept := self._kept.pop(target.key, None):
            # An app may be closing an older one just now, and only some requests can be repeated.
            is_safe = repeatable or self._loop.time() - kept.kept_at_s < FRESH_S
            if is_safe and kept.is_quiet(just_now=not repeatable):
                return kept
            kept.close()  # An app may serve only one connection at a time.
        with ExitStack() as on_failure:
            sock = on_failure.enter_context(socket.socket())
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(CONNECT_S):
                await self._loop.sock_connect(sock, (_HOST, target.host_port))
            on_failure.pop_all()
        return Upstream(sock)

    def keep(self, target: Target, upstream: Upstream) -> None:
        upstream.kept_at_s = self._loop.time()
        self._kept[target.key] = upstream
        if len(self._kept) > _MAX_KEPT:
            self._kept.pop(next(iter(self._kept))).close()

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].close()
