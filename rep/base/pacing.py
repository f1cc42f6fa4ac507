"""Breaks up long loops, so that they do not block the event loop."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

TURN_S = 0.02
_BATCH = 2000
_WAVE = 100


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
    """Lets only so many tasks go on in one turn of the loop, first come, first served."""

    def __init__(self) -> None:
        self._room = asyncio.Semaphore(_WAVE // 2)
        self._crowds = asyncio.Lock()

    async def enter(self) -> None:
        await self._room.acquire()
        asyncio.get_running_loop().call_soon(self._room.release)

    async def wait_for_lull(self) -> None:
        """For one who is about to bring a crowd: waits its turn, and for the last crowd to pass."""
        async with self._crowds:
            await self.enter()
            await asyncio.sleep(0)


async def in_waves(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields items that each start or wake a task, a wave at a time, so that few run at once."""
    for n, item in enumerate(items):
        if n and n % _WAVE == 0:
            await asyncio.sleep(0)
        yield item
