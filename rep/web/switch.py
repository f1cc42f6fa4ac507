"""Shares one port between our own routes, which aiohttp serves, and the apps behind a router.

The choice is made for each request, before aiohttp parses it, so that an app gets its requests as
they were sent. One connection may carry requests of both kinds.
"""

import asyncio
import socket
import struct
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol

from aiohttp import web
from aiohttp.abc import AbstractAccessLogger
from aiohttp.typedefs import Handler, Middleware

from rep.base.wakeup import Wakeup
from rep.base.watchdog import Watchdog
from rep.web import connections
from rep.web.http import error_reply
from rep.web.messages import (
    Body,
    Endless,
    HeadTooLargeError,
    Inbox,
    MessageError,
    Request,
    Sized,
    refusal,
)

_READ_AHEAD_BYTES = 2**18
_LINGER_S = 10


class Apps(Protocol):
    """The router, as a listener sees it."""

    def claims(self, authority: str) -> bool:
        """Whether a request with this `Host` is for an app."""

    async def serve(self, client: "Client") -> None:
        """Answers the client for as long as `Client.next_request` has requests."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a task, and owns it."""


class Client:
    """A client's connection, as the router reads and writes it. Losing it cancels the router."""

    def __init__(self, transport: asyncio.Transport, claims: Callable[[str], bool]) -> None:
        self.address: str = (transport.get_extra_info("peername") or [""])[0]
        self.inbox = Inbox()
        self.has_ended = False
        """Whether the client has closed its side. It may still be reading."""
        self.is_finished = False
        """Whether we have closed ours."""
        self.arrived, self.writable = Wakeup(), asyncio.Event()
        self.writable.set()
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._unsent = b""
        self._claims = claims
        self._on_end: Callable[[], None] | None = None

    async def next_request(self, watchdog: Watchdog) -> Request | None:
        """Takes the head of the next request. None if there is none, or it is not for an app."""
        try:
            with watchdog.allow(connections.IDLE_S):
                while not self.is_finished:
                    if self.inbox.data and (request := peek_request(self.inbox)):
                        if not self._claims(request.authority):
                            return None
                        self.inbox.drop(request)
                        return request
                    if not await self.more():
                        self.finish()
        except TimeoutError:
            self.finish()
        except HeadTooLargeError as error:
            self.finish(refusal(431, str(error)))
        except MessageError:
            pass  # aiohttp refuses it.
        return None

    async def read(self, body: Body) -> bytes:
        """Takes the next part of a body. Empty if the client has closed its side first."""
        while not (part := self.inbox.take(body)) and await self.more():
            pass
        return part

    def on_end(self, callback: Callable[[], None] | None) -> None:
        """Sets what to call if the client has closed its side, with no further request sent."""
        self._on_end = callback
        if callback and self.has_ended and not self.inbox.data:
            callback()

    def note_end(self) -> None:
        self.has_ended = True
        self.arrived.wake()
        self.on_end(self._on_end)

    async def write(self, data: bytes) -> None:
        """Waits for a slow client. Then sends `data` in the next turn, or at an earlier `flush`."""
        if not self.writable.is_set():
            await self.writable.wait()
        if self._unsent:
            self.flush()
        self._unsent = data
        self._loop.call_soon(self.flush)

    def flush(self) -> None:
        data, self._unsent = self._unsent, b""
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def finish(self, last: bytes = b"") -> None:
        """Sends `last` and closes our side, unless that is closed already."""
        self.flush()
        if not (self.is_finished or self._transport.is_closing()):
            self._transport.write(last)
            with suppress(OSError):
                self._transport.write_eof()
        self.is_finished = True

    def reset(self) -> None:
        """Ends the connection with an error, where a clean end would pass a part off as a whole."""
        self.flush()
        self.is_finished = True
        with suppress(OSError):
            sock = self._transport.get_extra_info("socket")
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._transport.close()

    async def linger(self) -> None:
        """Discards what still comes. Closing with that unread could destroy the last response."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_S):
                while await self.read(Endless()):
                    pass

    async def more(self) -> bool:
        """Waits for more bytes, or for their end. False if none can come."""
        if self.has_ended:
            return False
        self._transport.resume_reading()
        await self.arrived.wait()
        return True


class Switch(asyncio.Protocol):
    """One connection: gives each of its requests to aiohttp's handler, `own`, or to `apps`."""

    def __init__(
        self, apps: Apps, own: web.RequestHandler, on_app_request: Callable[[], None]
    ) -> None:
        self._own = own
        self._apps = apps
        self._on_app_request = on_app_request
        self._own_body: Body = Sized(0)
        self._own_unanswered = 0
        self._own_answered = asyncio.Event()
        self._routing: asyncio.Task[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._client = Client(transport, self._apps.claims)
        self._own.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        inbox = self._client.inbox
        inbox.data += data
        if not self._routing:
            self._dispatch()
            return
        self._client.arrived.wake()
        if len(inbox.data) > _READ_AHEAD_BYTES:
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        self._client.note_end()
        return self._routing is not None  # An app may answer a client that has closed its side.

    def pause_writing(self) -> None:
        self._client.writable.clear()
        self._own.pause_writing()

    def resume_writing(self) -> None:
        self._client.writable.set()
        self._own.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._routing:
            self._routing.cancel()
        self._own.connection_lost(exc)

    def note_answer(self) -> None:
        """Notes that aiohttp has written a whole response."""
        self._own_unanswered -= 1
        self._own_answered.set()

    def _dispatch(self) -> None:
        """Feeds aiohttp what has come, up to the first request for an app."""
        inbox = self._client.inbox
        while inbox.data and not self._routing:
            try:
                if not (data := self._take_own()):
                    return
                self._own.data_received(data)
            except HeadTooLargeError:
                self._routing = self._apps.spawn(self._route())  # Which refuses it in its turn.
            except MessageError:
                self._own_body = Endless()  # aiohttp refuses it, and closes the connection.

    def _take_own(self) -> bytes:
        """Takes the next bytes for aiohttp. If the next request is an app's, starts routing."""
        inbox = self._client.inbox
        if not self._own_body.done:
            return inbox.take(self._own_body)
        if (request := peek_request(inbox)) is None:
            return b""
        if self._apps.claims(request.authority):
            self._routing = self._apps.spawn(self._route())
            return b""
        self._own_body = Endless() if request.wants_websocket else request.body()
        self._own_unanswered += 1
        inbox.drop(request)
        return request.raw + inbox.take(self._own_body)

    async def _route(self) -> None:
        client = self._client
        self._on_app_request()
        try:
            while self._own_unanswered > 0:  # Pipelined requests are answered in order.
                self._own_answered.clear()
                await self._own_answered.wait()
            self._own.keep_alive(False)  # Or aiohttp would take the connection for idle.
            await self._apps.serve(client)
            client.flush()
            if client.is_finished:
                await client.linger()
        except BaseException:
            self._transport.abort()
            raise
        self._routing = None
        if client.is_finished or client.has_ended:
            self._transport.close()
        else:
            self._transport.resume_reading()
            self._dispatch()


class AnswerNotifier(AbstractAccessLogger):
    """Tells a `Switch` of each response. The access log is aiohttp's hook after the last byte."""

    def log(self, request: web.BaseRequest, response: web.StreamResponse, time: float) -> None:
        if request.transport and isinstance(switch := request.transport.get_protocol(), Switch):
            switch.note_answer()

    @property
    def enabled(self) -> bool:
        return True  # Whatever the logger's level.


def app_guard(apps: Apps) -> Middleware:
    """A middleware that keeps requests for apps from our own routes, whatever a `Switch` does.

    One gets this far on a connection on which we refused a WebSocket.
    """

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not apps.claims(request.headers.get("Host", "")):
            return await handler(request)
        reply = error_reply(421, "send this request again, on a new connection")
        reply.force_close()
        return reply

    return guard


def peek_request(inbox: Inbox) -> Request | None:
    """Parses the next request's head, once it is whole. Raises `MessageError`."""
    if raw := inbox.head():
        return Request(raw)
    if inbox.data and not inbox.data[:1].isalpha():  # Such as TLS, whose client would only wait.
        raise MessageError("the request is not HTTP/1")
    return None
