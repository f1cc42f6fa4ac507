"""Remembers what a function made of an object, for as long as that object lives."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def once_per_object(function: Callable[[T], R]) -> Callable[[T], R]:
    """Like `functools.cache`, for an immutable argument that cannot be hashed.

    The result must not refer to the argument, or neither is ever freed.
    """
    results: dict[int, tuple[R, weakref.ref[T]]] = {}

    @wraps(function)
    def remembering(argument: T) -> R:
        if (key := id(argument)) not in results:
            results[key] = function(argument), weakref.ref(argument, lambda _: results.pop(key))
        return results[key][0]

    return remembering
