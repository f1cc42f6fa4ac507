"""Bounds how much the engine is given at once, without letting one container stall the rest."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

_LONGEST_S = 10.0


class Turns:
    def __init__(self, at_once: int) -> None:
        self._slots = asyncio.Semaphore(at_once)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """Work that outlasts its turn goes on, and the next in line starts beside it."""
        await self._slots.acquire()
        with ExitStack() as turn:
            turn.callback(self._slots.release)
            turn.callback(asyncio.get_running_loop().call_later(_LONGEST_S, turn.close).cancel)
            yield
