"""Calls whichever of the gRPC servers behind one name answers first."""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from ssl import SSLContext
from typing import Any, TypeVar

from grpclib import GRPCError, Status
from grpclib.client import Channel
from grpclib.config import Configuration

T = TypeVar("T")

HEAD_START_S = 1.0
"""How long an address has to answer before the next is asked too."""


class Servers:
    """The servers at a name's addresses. Several may get one call, so it must be safe to repeat."""

    def __init__(self, host: str, port: int, ssl: SSLContext) -> None:
        self._host = host
        self._port = port
        self._ssl = ssl
        self._channels: dict[str, Channel] = {}
        self._preferred = ""
        """The address that answered last. It is asked first, with no look-up of the name."""

    async def ask(self, send: Callable[[Channel], Coroutine[Any, Any, T]]) -> T:
        """Gives the first answer, or raises the last failure. The caller sets the time-out."""
        # Each call has a task of its own also because grpclib reports a lost connection by
        # cancelling the calling task, and can swallow a real cancellation that comes with it.
        calls: dict[asyncio.Task[T], str] = {}

        async def also_ask(address: str) -> asyncio.Task[T] | None:
            calls[asyncio.create_task(self._send(address, send))] = address
            return await _first_answer(list(calls), HEAD_START_S)

        try:
            answer = await also_ask(self._preferred) if self._preferred else None
            for address in () if answer else await self._look_up(required=not calls):
                if address not in calls.values() and (answer := await also_ask(address)):
                    break
            if answer := answer or await _first_answer(list(calls), None):
                self._preferred = calls[answer]
            return (answer or list(calls)[-1]).result()
        finally:
            for call in calls:
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)

    def close(self) -> None:
        while self._channels:
            self._channels.popitem()[1].close()

    async def _look_up(self, *, required: bool) -> list[str]:
        loop = asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
        except OSError:
            if required:
                raise
            return []
        return [str(address[0]) for *_, address in found]

    async def _send(self, address: str, send: Callable[[Channel], Coroutine[Any, Any, T]]) -> T:
        if address not in self._channels:
            named = Configuration(ssl_target_name_override=self._host)
            self._channels[address] = Channel(address, self._port, ssl=self._ssl, config=named)
        channel = self._channels[address]
        try:
            return await send(channel)
        except GRPCError:
            raise
        except BaseException:
            channel.close()  # A connection that gave no answer may be dead. It will open another.
            raise


async def _first_answer(
    calls: list[asyncio.Task[T]], timeout_s: float | None
) -> asyncio.Task[T] | None:
    """Waits for a call that is answered. Gives None once all have failed, or the time is up."""
    while not (answer := next(filter(_is_answered, calls), None)):
        if not (waiting := [call for call in calls if not call.done()]):
            break
        ended, _ = await asyncio.wait(
            waiting, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED
        )
        if not ended:
            break
    return answer


def _is_answered(call: asyncio.Task[T]) -> bool:
    """Whether a call has a result, or a refusal that any other server would give too."""
    if not call.done() or call.cancelled():
        return False
    error = call.exception()
    refusals = (Status.ALREADY_EXISTS, Status.NOT_FOUND, Status.INVALID_ARGUMENT)
    return error is None or (isinstance(error, GRPCError) and error.status in refusals)
