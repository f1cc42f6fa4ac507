"""The embedded BBS's timers."""

import asyncio
import heapq
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import count

from rep.base.clock import Clock
from rep.base.pacing import paced

_MIN_WAIT_S = 0.001
_MAX_WAIT_S = 30
_SLICE = 500


class Timers:
    """Calls functions at set times. They can be set with no event loop, and `run` fires them."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._heap: list[tuple[int, int, Hashable]] = []
        self._latest: dict[Hashable, tuple[int, Callable[[], None]]] = {}
        self._order = count()
        self._sooner = asyncio.Event()

    def at(self, due_ns: int, key: Hashable, action: Callable[[], None]) -> None:
        """Sets a timer, in place of any with that key. `action` must check that it is needed."""
        old = self._latest.get(key)
        self._latest[key] = (due_ns, action)
        if old is None or old[0] != due_ns:
            if not self._heap or due_ns < self._heap[0][0]:
                self._sooner.set()
            heapq.heappush(self._heap, (due_ns, next(self._order), key))

    def fire_next(self) -> bool:
        """Fires the earliest timer that is due. False if there is none."""
        if not self._heap or self._heap[0][0] > self._clock():
            return False
        due_ns, _, key = heapq.heappop(self._heap)
        if key in self._latest and self._latest[key][0] == due_ns:
            self._latest.pop(key)[1]()
        return True

    async def run(self) -> None:
        while True:
            async for fired, _ in paced(enumerate(iter(self.fire_next, False), 1)):
                if fired % _SLICE == 0:
                    await asyncio.sleep(0)
            self._sooner.clear()
            wait_s = (self._heap[0][0] - self._clock()) / 1e9 if self._heap else _MAX_WAIT_S
            with suppress(TimeoutError):
                async with asyncio.timeout(min(max(wait_s, _MIN_WAIT_S), _MAX_WAIT_S)):
                    await self._sooner.wait()
