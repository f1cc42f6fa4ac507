"""The WebSocket that carries a process's streams, for `/api/exec` and `/api/attach`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from aiohttp import WSMsgType, web

from rep.api.replies import APIError, decode_strictly
from rep.backends.protocol import Session, Stream
from rep.base.errors import RepError
from rep.model import gojson
from rep.model.api import ExecControl, ExecEnd

T = TypeVar("T")

_FIRST_MESSAGE_S = 30
_HEARTBEAT_S = 1
_TAGS = {Stream.STDOUT: b"\x01", Stream.STDERR: b"\x02"}


class SessionSocket:
    """One client's connection."""

    def __init__(self, socket: web.WebSocketResponse) -> None:
        self._socket = socket
        self._sending = asyncio.Lock()

    async def first_message(self, into: type[T]) -> T:
        try:
            first = await self._socket.receive(_FIRST_MESSAGE_S)
        except TimeoutError:
            raise RepError(f"no command came in {_FIRST_MESSAGE_S}s") from None
        if first.type is not WSMsgType.TEXT:
            raise RepError("the first message must be the command, as JSON text")
        return decode_strictly(first.data.encode(), into)

    async def send_output(self, stream: Stream, data: bytes) -> None:
        with suppress(ConnectionError):
            async with self._sending:
                await self._socket.send_bytes(_TAGS[stream] + data)

    async def relay(self, session: Session) -> int:
        """Forwards input until the process ends, and returns its status.

        Raises `ConnectionError` if the client goes first.
        """
        process = asyncio.create_task(session.wait())
        jobs = (process, *map(asyncio.create_task, (self._forward(session), self._beat())))
        try:
            done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            return (process if process in done else done.pop()).result()
        finally:
            for job in jobs:
                job.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)

    async def _forward(self, session: Session) -> NoReturn:
        """Forwards the client's stdin and terminal size."""
        async for message in self._socket:
            if message.type is WSMsgType.BINARY:
                await session.write(message.data)
            elif message.type is WSMsgType.TEXT:
                control = decode_strictly(message.data.encode(), ExecControl)
                if control.rows and control.cols:
                    await session.resize(control.rows, control.cols)
                if control.eof:
                    await session.close_stdin()
        raise ConnectionResetError

    async def _beat(self) -> NoReturn:
        """While input waits for the process, only a write shows that the client has gone."""
        while True:
            await asyncio.sleep(_HEARTBEAT_S)
            async with self._sending:
                await self._socket.pong()  # A ping's answer would wait behind the input.


class SessionSockets:
    """Opens the sockets, up to `limit` at a time."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open = 0

    async def serve(
        self, request: web.Request, run: Callable[[SessionSocket], Awaitable[int]]
    ) -> web.StreamResponse:
        """Upgrades a request, and ends with the exit status that `run` gives, or its error."""
        socket = web.WebSocketResponse(compress=False)
        if not socket.can_prepare(request):
            raise APIError(400, "this route takes a WebSocket")
        if self._open >= self._limit:
            raise APIError(429, f"{self._limit} sessions are open already")
        self._open += 1
        try:
            with suppress(ConnectionError):
                await socket.prepare(request)
                try:
                    end = ExecEnd(exit_status=await run(SessionSocket(socket)))
                except RepError as error:
                    end = ExecEnd(error=str(error), cause=getattr(error, "cause", None))
                await socket.send_str(gojson.encode(end).decode())
                await socket.close()
        finally:
            self._open -= 1
        return socket
