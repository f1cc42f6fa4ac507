"""Time. Timers are the event loop's own, so a virtual loop makes all of them virtual."""

import asyncio
from collections.abc import AsyncIterator, Callable

Clock = Callable[[], int]
"""Gives Unix nanoseconds, as `time.time_ns` does."""


def monotonic_s() -> float:
    return asyncio.get_running_loop().time()


async def ticks(interval_s: float) -> AsyncIterator[None]:
    """Yields after each pause of `interval_s`, so that slow rounds never pile up."""
    while True:
        await asyncio.sleep(interval_s)
        yield
