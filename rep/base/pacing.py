"""Breaks up long loops, so that they do not block the event loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

TURN_S = 0.02
_BATCH = 2000
_WAVE = 100
_PLACES = 50
_PATIENCE = 10


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields the items, and lets other tasks run after each `TURN_S` (never in virtual time)."""
    now = asyncio.get_running_loop().time
    turn_ends = now() + TURN_S
    for item in items:
        yield item
        if now() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = now() + TURN_S


def paced_batches(items: Iterable[T]) -> AsyncIterator[list[T]]:
    """Like `paced`, but in lists: for items that each take next to no time."""
    rest: Iterator[T] = iter(items)
    return paced(iter(lambda: list(islice(rest, _BATCH)), []))


class Turnstile:
    """Lets only so many small jobs go on in one turn of the loop, first come, first served."""

    def __init__(self) -> None:
        self._room = _PLACES
        self._line: deque[tuple[asyncio.Future[None], int]] = deque()
        self.crowds = asyncio.Lock()
        """Held by one who brings a crowd of jobs that could as well come later."""
        self._suppliers = asyncio.Lock()

    async def enter(self, places: int = 1) -> int:
        """Waits for that many places, or for all of one turn's. Returns how many it got."""
        places = min(places, _PLACES)
        if self._line or places > self._room:
            admitted = asyncio.get_running_loop().create_future()
            self._line.append((admitted, places))
            await admitted
        else:
            self._take(places)
        return places

    async def hold_back(self, jobs: int) -> None:
        """Delays one who is about to bring that many jobs, for longer the more there are in line.

        Jobs then come no faster than they pass, and none waits long once it has come.
        """
        async with self._suppliers:
            while jobs > 0:
                jobs -= await self.enter(jobs)

    async def give_way(self) -> None:
        """Goes to the end of the line again while there is one, but only so many times."""
        for _ in range(_PATIENCE):
            await self.enter()
            if not self._line:
                return

    def _take(self, places: int) -> None:
        if self._room == _PLACES:
            asyncio.get_running_loop().call_soon(self._begin_turn)
        self._room -= places

    def _begin_turn(self) -> None:
        self._room = _PLACES
        while self._line and self._line[0][1] <= self._room:
            admitted, places = self._line.popleft()
            if not admitted.cancelled():
                admitted.set_result(None)
                self._take(places)


async def in_waves(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields items that each start or wake a task, a wave at a time, so that few run at once."""
    for n, item in enumerate(items):
        if n and n % _WAVE == 0:
            await asyncio.sleep(0)
        yield item
