"""The garbage collector's settings for a process that holds a fleet. For commands only."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Looks at new objects once, and at the others very rarely.

    By default half of a fleet's start goes on walking over instances again and again. That finds
    nothing: an instance that ends leaves no cycle.
    """
    usual = gc.get_threshold()
    gc.set_threshold(50_000, 1000, 1)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
