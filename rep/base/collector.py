"""Garbage collector settings for a large simulated fleet. Process-wide, so for commands only."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def infrequent_gc() -> Iterator[None]:
    """Makes the garbage collector scan new objects once, and older ones very rarely.

    With the defaults, half of a fleet's start-up is spent scanning the same instances again and
    again. That frees nothing: an instance that ends leaves no reference cycle.
    """
    usual = gc.get_threshold()
    # The first number counts new objects less those freed, so amid churn many more are scanned.
    gc.set_threshold(2000, 25_000, 1)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
