"""Spreads a change to many instances over turns of the event loop."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rep.base.clock import monotonic_s
from rep.base.pacing import TURN_S
from rep.bbs.embedded.events import Hub

_STEPS_PER_LOOK = 200
"""How many steps are taken between two looks at the clock. A smaller change is never split."""

Steps = Iterator[None]
"""A change that yields after each instance. Other changes may come between two of its steps."""


@dataclass(slots=True)
class _Queue:
    changes: deque[tuple[Steps, str]] = field(default_factory=deque)
    """Each with the trace id of the request that made it."""
    emptied: asyncio.Event = field(default_factory=asyncio.Event)


class Backlog:
    """Makes each LRP's changes in order: at once for up to `TURN_S`, and the rest in `run`.

    Nothing here is stored. The desired LRP is, and a restart works out the rest from that.
    Virtual time stands still while code runs, so there every change is made at once.
    """

    def __init__(self, hub: Hub, *, after_turn: Callable[[str], None]) -> None:
        """`after_turn` is called with the trace id after each turn in the background."""
        self._hub = hub
        self._after_turn = after_turn
        self._queues: OrderedDict[str, _Queue] = OrderedDict()
        self._wake = asyncio.Event()

    def __contains__(self, guid: str) -> bool:
        return guid in self._queues

    def add(self, guid: str, steps: Steps) -> None:
        if queue := self._queues.get(guid):
            queue.changes.append((steps, self._hub.trace_id))
            return
        # Many large requests at once must not take a whole turn each.
        turn_s = TURN_S / 20 if self._queues else TURN_S
        self._queues[guid] = _Queue(deque([(steps, self._hub.trace_id)]))
        self._take_turn(guid, turn_s)

    async def caught_up(self, guid: str) -> None:
        """Waits until the LRP's changes are all made."""
        if queue := self._queues.get(guid):
            await queue.emptied.wait()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            while self._queues:
                guid, queue = next(iter(self._queues.items()))
                self._queues.move_to_end(guid)
                with self._hub.tracing(trace_id := queue.changes[0][1]):
                    self._take_turn(guid, TURN_S)
                    self._after_turn(trace_id)
                await asyncio.sleep(0)
            self._wake.clear()

    def _take_turn(self, guid: str, turn_s: float) -> None:
        queue, ends_s, taken = self._queues[guid], None, 0
        trace_id = queue.changes[0][1]
        try:
            while queue.changes and queue.changes[0][1] == trace_id:
                for _ in queue.changes[0][0]:
                    taken += 1
                    if taken % _STEPS_PER_LOOK == 0:
                        ends_s = ends_s or monotonic_s() + turn_s
                        if monotonic_s() >= ends_s:
                            return
                queue.changes.popleft()
        finally:
            if queue.changes:
                self._wake.set()
            else:
                del self._queues[guid]
                queue.emptied.set()
