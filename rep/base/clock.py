"""Clocks and timers. Timers are the event loop's own, so a `VirtualLoop` simulates them all."""

import asyncio
from collections.abc import AsyncIterator, Callable

from rep.base.pacing import Turnstile

_PLACES_FOR_ROUND = 5

Clock = Callable[[], int]
"""Gives Unix nanoseconds, as `time.time_ns` does."""


def monotonic_s() -> float:
    """Returns the running event loop's time, which is simulated under a `VirtualLoop`."""
    return asyncio.get_running_loop().time()


def elapsed_ns(since_s: float) -> int:
    """Returns the nanoseconds since an earlier `monotonic_s`."""
    return round((monotonic_s() - since_s) * 1e9)


async def ticks(interval_s: float, turnstile: Turnstile | None = None) -> AsyncIterator[None]:
    """Yields after each pause of `interval_s`, so that slow rounds never pile up.

    Loops that share a `turnstile` take turns when their pauses end together.
    """
    while True:
        await asyncio.sleep(interval_s)
        if turnstile:
            await turnstile.enter(_PLACES_FOR_ROUND)
        yield
