"""Trying again after a failure."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
Errors = type[Exception] | tuple[type[Exception], ...]


def backoff(first_s: float, longest_s: float) -> Iterator[float]:
    """Endless pauses, each twice the last, up to `longest_s`."""
    pause_s = first_s
    while True:
        yield pause_s
        pause_s = min(2 * pause_s, longest_s)


async def retry(
    call: Callable[[], Awaitable[T]], *, on: Errors, pauses: Iterable[float], unless: Errors = ()
) -> T:
    """Awaits `call`, and tries again after each of the `pauses` while it raises `on`.

    An error in `unless` is raised at once, and so is that of the last try.
    """
    for pause_s in pauses:
        try:
            return await call()
        except unless:
            raise
        except on:
            pass
        await asyncio.sleep(pause_s)
    return await call()
