"""An event loop whose clock jumps to the next timer whenever nothing else can run.

Threads and network sockets answer in real time, so they must stay out of it, unless a task holds
the clock with `stand_still`. Unix sockets are safe: what one end writes can be read at once.
"""

import asyncio
import selectors
import time
from typing import NamedTuple


class _Hold(NamedTuple):
    """A task's request that the loop wait for its sockets in real time."""

    real_s: float
    keeps_pace: bool
    stirred: asyncio.Future[bool]


class _JumpingSelector(selectors.DefaultSelector):
    """A selector that advances its clock by the timeout instead of waiting for it."""

    now_s = 0.0
    hold: _Hold | None = None

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if (hold := self.hold) and timeout != 0 and not hold.stirred.done():
            began_s, self.hold = time.monotonic(), None
            until_timer_s = timeout if timeout and hold.keeps_pace else hold.real_s
            events = super().select(min(hold.real_s, until_timer_s))
            if hold.keeps_pace:
                self.now_s += min(time.monotonic() - began_s, until_timer_s)
            if not hold.stirred.done():  # Ctrl-C may have cancelled it meanwhile.
                hold.stirred.set_result(bool(events))
            return events
        events = super().select(None if timeout is None else 0)
        if timeout and not events:
            self.now_s += timeout
        return events


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop in simulated time, which starts at zero."""

    def __init__(self) -> None:
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self) -> float:
        return self._jumping.now_s

    async def stand_still(self, real_s: float) -> bool:
        """Lets all run that can, and then waits up to `real_s` for a socket or a thread.

        Returns whether one stirred. The clock does not move. Only one task may call it at a time.
        """
        return await self._hold(real_s, keeps_pace=False)

    async def keep_pace(self, real_s: float) -> bool:
        """Like `stand_still`, but the clock follows the real one, and a timer ends the wait."""
        return await self._hold(real_s, keeps_pace=True)

    def _hold(self, real_s: float, *, keeps_pace: bool) -> asyncio.Future[bool]:
        self._jumping.hold = hold = _Hold(real_s, keeps_pace, self.create_future())
        return hold.stirred
