"""Breaks up long loops, so that they do not block the event loop."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

TURN_S = 0.02


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields the items, and lets other tasks run after each `TURN_S` (never in virtual time)."""
    now = asyncio.get_running_loop().time
    turn_ends = now() + TURN_S
    for item in items:
        if now() > turn_ends:
            await asyncio.sleep(0)
            turn_ends = now() + TURN_S
        yield item
