"""Notices that the engine has stopped answering, and that it is back."""

import asyncio
from collections.abc import AsyncIterator

from rep.backends.docker.engine import Engine
from rep.backends.protocol import BackendError
from rep.base.shared import SharedWork

_INTERVAL_S = 0.5
_TICK_S, _TICKS = 0.25, 7


class Watch:
    """Pings the engine twice a second, however many cells listen."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._polls = SharedWork()
        self._problem = ""

    async def availability(self) -> AsyncIterator[str]:
        away = False
        while True:
            await self._polls.join("poll", self._poll)
            if bool(self._problem) != away:
                away = not away
                yield self._problem

    async def _poll(self) -> None:
        await asyncio.sleep(_INTERVAL_S)
        self._problem = await _problem(self._engine)


async def _problem(engine: Engine) -> str:
    """Pings once, and gives what is wrong. It counts ticks, so our own stall is no outage."""

    async def ask() -> str:
        try:
            async with engine.stream("GET", "/_ping"):
                return ""
        except BackendError as error:
            return str(error)

    async with asyncio.TaskGroup() as group:
        asking = group.create_task(ask())
        for _ in range(_TICKS):
            await asyncio.wait([asking], timeout=_TICK_S)
            if asking.done():
                return asking.result()
        asking.cancel()
    return str(engine.unavailable("timed out"))
