"""Helpers for running concurrent tasks whose failures must not cancel one another."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


class Nursery:
    """Owns background tasks. Unlike in a `TaskGroup`, one that fails is only told to `on_error`."""

    def __init__(self, *, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._tasks: dict[asyncio.Task[None], None] = {}  # Ordered, so that runs repeat.
        self._closed = False
        self._on_done = self._reap  # These two serve all tasks, which may be very many.
        self._context = Context()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts `work` as a task. After `close`, the task is cancelled at once."""
        loop = asyncio.get_running_loop()
        # One name and one context save memory. So tasks inherit no `ContextVar`, and rep has none.
        task = loop.create_task(work, name="nursed", context=self._context)
        self._tasks[task] = None
        task.add_done_callback(self._on_done, context=self._context)
        if self._closed:
            task.cancel()
        return task

    async def close(self) -> None:
        """Cancels all tasks, also those spawned later, and waits for them to end."""
        self._closed = True
        for task in self._tasks:
            task.cancel()
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _reap(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self._on_error(error)


async def cancel(task: asyncio.Task[Any]) -> None:
    """Cancels a task, and waits until it has ended."""
    task.cancel()
    await asyncio.wait([task])


async def for_all(items: Iterable[T], step: Callable[[T], Awaitable[None]]) -> None:
    """Runs `step` on all items at once, each to its end. Then raises the first failure."""
    for outcome in await asyncio.gather(*map(step, items), return_exceptions=True):
        if outcome is not None:
            raise outcome
