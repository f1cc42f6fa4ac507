"""The errors that say what is wrong with a workload, and where."""

from collections.abc import Iterator
from contextlib import contextmanager

from rep.base.errors import RepError


class WorkloadError(RepError):
    """A mistake in a workload. It names the file and the key, and says what to write instead."""


class BadKeyError(RepError):
    """A mistake in one key. `workload.located` adds the file, and makes it a `WorkloadError`."""

    def __init__(self, key: str, why: str) -> None:
        super().__init__(f"{key}: {why}" if key else why)
        self.key = key
        self.why = why


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Turns a `ValueError` into a `BadKeyError` for `key`."""
    try:
        yield
    except ValueError as error:
        raise BadKeyError(key, str(error)) from None
