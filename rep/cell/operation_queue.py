"""Runs one operation at a time for each guid, and any number of guids at once."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from rep.base.nursery import Nursery
from rep.base.pacing import Turnstile

Operation = Callable[[], Awaitable[None]]


class OperationQueue:
    """Runs each guid's operations one after another.

    At most one waits for each guid. A newer one replaces it, since each reads the current state.

    In a cluster, most operations end without ever waiting, and cost less than a task would. So a
    worker runs as many in a row as the turnstile admits, and spares take over if it has to wait.
    """

    def __init__(self, nursery: Nursery, turnstile: Turnstile | None = None) -> None:
        """The cells of one process share a `turnstile`, so that together they do not stall it."""
        self._turnstile = turnstile
        self._nursery = nursery
        self._waiting: dict[str, Operation] = {}
        self._running: set[str] = set()
        self._ready: deque[str] = deque()
        """The guids that have an operation waiting and none running, oldest first."""
        self._spares = 0
        """How many workers are not in an operation."""
        self._starts: dict[str, asyncio.Event] = {}
        self._ends: dict[str, asyncio.Event] = {}
        """By guid, for those who wait until its next operation starts or ends."""

    async def idle(self, guid: str) -> None:
        """Waits until no operation runs or waits for `guid`."""
        while guid in self._running or guid in self._waiting:
            await self._ends.setdefault(guid, asyncio.Event()).wait()

    @asynccontextmanager
    async def crowd(self) -> AsyncIterator[None]:
        """A block that pushes many operations, none of them urgent.

        It gives way to other jobs, and the next cell's block waits until these have started.
        """
        if self._turnstile is None:
            yield
            return
        async with self._turnstile.crowds:
            await self._turnstile.give_way()
            yield
            if self._ready:
                await self._starts.setdefault(self._ready[-1], asyncio.Event()).wait()

    async def close(self) -> None:
        """Cancels every task of the queue's nursery, present and future."""
        await self._nursery.close()

    def push(self, guid: str, operation: Operation) -> None:
        if guid not in self._waiting and guid not in self._running:
            self._ready.append(guid)
            self._add_spares()
        self._waiting[guid] = operation

    def _add_spares(self) -> None:
        """Keeps a spare for each busy worker, so that their number doubles while they all wait.

        With no turnstile, every operation is to start in the loop's next turn, so each gets one.
        """
        wanted = len(self._ready)
        if self._turnstile:
            wanted = min(wanted, len(self._running) or 1)
        while self._spares < wanted:
            self._spares += 1
            self._nursery.spawn(self._work())

    async def _work(self) -> None:
        try:
            count = 1
            if self._turnstile and self._ready:
                # Once operations wait, a worker is unlikely to get to more than one.
                count = await self._turnstile.enter(1 if self._running else len(self._ready))
            while count and self._ready:
                count -= 1
                await self._run(self._ready.popleft())
        finally:
            self._spares -= 1
            self._add_spares()
            if not self._waiting:
                self._waiting.clear()  # An emptied dict stays as large as it has been.

    async def _run(self, guid: str) -> None:
        self._running.add(guid)
        self._spares -= 1
        self._add_spares()
        if started := self._starts.pop(guid, None):
            started.set()
        try:
            await self._waiting.pop(guid)()
        finally:
            self._spares += 1
            self._running.remove(guid)
            if guid in self._waiting:
                self._ready.append(guid)
            if ended := self._ends.pop(guid, None):
                ended.set()
