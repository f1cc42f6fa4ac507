"""A limit on how much runs at once, which slow work cannot use to stall the rest."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import ExitStack, asynccontextmanager
from weakref import WeakValueDictionary


class WorkPool:
    """Like a semaphore, but a slot is held for at most `longest_s`.

    Work that takes longer goes on, and the next in line starts beside it.
    """

    def __init__(self, size: int, *, longest_s: float) -> None:
        self._slots = asyncio.Semaphore(size)
        self._longest_s = longest_s
        self._deadlines: dict[ExitStack, float] = {}
        self._queues: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def acquire(self, owner: Hashable = None) -> ExitStack:
        """Waits for a slot, and returns a context manager that frees it.

        When the pool is full, owners take turns, however many slots each of them asks for.
        """
        if owner is not None and self._slots.locked():
            async with self._queues.setdefault(owner, asyncio.Lock()):
                await self._slots.acquire()
        else:
            await self._slots.acquire()
        loop, slot = asyncio.get_running_loop(), ExitStack()
        slot.callback(self._slots.release)
        slot.callback(self._deadlines.pop, slot, None)
        self._deadlines[slot] = loop.time() + self._longest_s
        # Timers start only once the pool is full: until then, nobody waits for a slot.
        while self._slots.locked() and self._deadlines:
            held, deadline_s = self._deadlines.popitem()
            held.callback(loop.call_at(deadline_s, held.close).cancel)
        return slot

    @asynccontextmanager
    async def slot(self, owner: Hashable = None) -> AsyncIterator[None]:
        """Holds a slot for an `async with` block."""
        with await self.acquire(owner):
            yield
