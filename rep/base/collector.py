"""The garbage collector's settings for a process that holds a fleet. For commands only."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Instances live long, so by default a fleet's start goes on walking over them again.

    Nothing is frozen: a frozen instance's cycles would stay for ever once it had stopped.
    """
    usual = gc.get_threshold()
    gc.set_threshold(50_000, 2, 200)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
