"""Long runs of synchronous work, cut so that the event loop gets its turns."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

TURN_S = 0.02


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Suspends only after a whole turn of work, and so never in virtual time."""
    now = asyncio.get_running_loop().time
    turn_ends = now() + TURN_S
    for item in items:
        if now() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = now() + TURN_S
        yield item
