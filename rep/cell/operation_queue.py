"""Runs one operation at a time for each guid, and any number of guids at once."""

import asyncio
from collections.abc import Awaitable, Callable

from rep.base.nursery import Nursery
from rep.base.pacing import Turnstile

Operation = Callable[[], Awaitable[None]]


class OperationQueue:
    """Runs each guid's operations one after another.

    At most one waits for each guid. A newer one replaces it, since each reads the current state.
    """

    def __init__(self, nursery: Nursery, turnstile: Turnstile | None = None) -> None:
        """The cells of one process share a `turnstile`, so that together they do not stall it."""
        self._turnstile = turnstile
        self._nursery = nursery
        self._busy: dict[str, asyncio.Task[None]] = {}
        self._waiting: dict[str, Operation] = {}

    async def idle(self, guid: str) -> None:
        """Waits until no operation runs or waits for `guid`."""
        while task := self._busy.get(guid):
            await asyncio.wait([task])

    async def wait_for_lull(self) -> None:
        """Waits before many operations are pushed, so that cells do not all push theirs at once."""
        if self._turnstile:
            await self._turnstile.wait_for_lull()

    async def close(self) -> None:
        """Cancels every task of the queue's nursery, present and future."""
        await self._nursery.close()

    def push(self, guid: str, operation: Operation) -> None:
        self._waiting[guid] = operation
        if guid not in self._busy:
            self._start(guid)

    def _start(self, guid: str) -> None:
        self._busy[guid] = self._nursery.spawn(self._run(guid))

    async def _run(self, guid: str) -> None:
        try:
            if self._turnstile:
                await self._turnstile.enter()
            await self._waiting.pop(guid)()
        finally:
            del self._busy[guid]
            if guid in self._waiting:
                self._start(guid)
