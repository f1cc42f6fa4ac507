"""The time that counts against a time-out."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rep.base.clock import monotonic_s

_PAUSED_POLL_S = 0.05


class Stopwatch:
    """Measures time, and can be paused.

    It is paused for delays that are the cell's: while a health check's process is being started,
    and while the output of a process that has ended is being read.
    """

    __slots__ = ("_paused_at_s", "_paused_s", "_pauses")

    def __init__(self) -> None:
        self._pauses = 0
        self._paused_at_s = self._paused_s = 0.0

    @contextmanager
    def paused(self) -> Iterator[None]:
        if not self._pauses:
            self._paused_at_s = monotonic_s()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._paused_s += monotonic_s() - self._paused_at_s

    async def ends_within(self, task: asyncio.Task[Any], limit_s: float) -> bool:
        """Waits for `task` for up to `limit_s` of unpaused time. Gives whether it has ended."""
        left_s, end_s = limit_s, self._read_s() + limit_s
        while left_s > 1e-6 and not task.done():
            wait_s = max(left_s, _PAUSED_POLL_S) if self._pauses else left_s
            await asyncio.wait([task], timeout=wait_s)
            left_s = end_s - self._read_s()
        return task.done()

    def _read_s(self) -> float:
        return (self._paused_at_s if self._pauses else monotonic_s()) - self._paused_s
