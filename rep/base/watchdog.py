"""A time-out for a task that sets one thousands of times a second, and seldom runs into it."""

import asyncio
import math
from types import TracebackType
from typing import Self


class Watchdog:
    """Like `asyncio.timeout`, as `with watchdog.allow(seconds)`, but with one lasting timer.

    Its blocks must all be in the task that made it, and cannot be nested. Call `close` at the end.
    """

    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task
        self._task = task
        self._loop = task.get_loop()
        self._due_s = self._timer_s = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._expired = False

    def allow(self, seconds: float) -> Self:
        """Begins a block's time, or begins it anew. `math.inf` lifts the limit."""
        self._due_s = self._loop.time() + seconds
        if self._due_s < self._timer_s:
            self._set_timer()
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._due_s = math.inf
        if self._expired:
            self._expired = False
            if self._task.uncancel() == 0 and kind is asyncio.CancelledError:
                raise TimeoutError

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _set_timer(self) -> None:
        self.close()
        self._timer_s = self._due_s
        if self._due_s < math.inf:
            self._timer = self._loop.call_at(self._due_s, self._check)

    def _check(self) -> None:
        if self._due_s <= self._timer_s and not self._expired:
            self._expired, self._due_s = True, math.inf
            self._task.cancel()
        self._set_timer()
