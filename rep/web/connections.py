"""Limits a listener's connections, so that idle ones, or too many, cannot starve the rest."""

import asyncio
from collections.abc import Callable
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

MAX_CONNECTIONS = 4096
FIRST_REQUEST_S = 30
IDLE_S = 300

Wrapper = Callable[[web.RequestHandler, Callable[[], None]], asyncio.Protocol]
"""Stands in front of aiohttp's handler. It calls the function if it takes a request itself."""


class ConnectionLimits:
    """Refuses connections past the limit, and closes those that never send a request.

    A listener uses it as its protocol factory and as its outermost middleware.
    """

    def __init__(self, wrap: Wrapper | None = None) -> None:
        self._wrap = wrap
        self.server: web.Server | None = None
        self._first_request_timers: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    def __call__(self) -> asyncio.Protocol:
        assert self.server
        if len(self.server.connections) >= MAX_CONNECTIONS:
            return _Refusal()
        handler = self.server()
        loop = asyncio.get_running_loop()
        self._first_request_timers[handler] = loop.call_later(
            FIRST_REQUEST_S, self._hang_up, handler
        )
        return self._wrap(handler, partial(self._note_request, handler)) if self._wrap else handler

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._note_request(request.protocol)
        return await handler(request)

    def close(self) -> None:
        while self._first_request_timers:
            self._first_request_timers.popitem()[1].cancel()

    def _note_request(self, handler: web.RequestHandler) -> None:
        if timer := self._first_request_timers.pop(handler, None):
            timer.cancel()

    def _hang_up(self, handler: web.RequestHandler) -> None:
        del self._first_request_timers[handler]
        handler.force_close()


class _Refusal(asyncio.Protocol):
    """Answers 503 and closes.

    It waits for the request first: closing with that unread would reset the connection.
    """

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._timer = asyncio.get_running_loop().call_later(1, transport.abort)

    def data_received(self, data: bytes) -> None:
        body = b'{"error":"this listener is at its limit of %d connections"}\n' % MAX_CONNECTIONS
        self._transport.write(
            b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
            b"Connection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        self._transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
