"""The time of day in a generated log."""

import random

from rep.base.clock import monotonic_s

_EPOCH_S = 1_735_689_600  # 2025-01-01


class TickingClock:
    """A clock that gains a little at each reading, since virtual time stands still."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._offset_ns = (_EPOCH_S + rng.randrange(365 * 86400)) * 10**9

    def __call__(self) -> int:
        self._offset_ns += self._rng.randrange(10_000, 60_000)
        return self.peek()

    def peek(self) -> int:
        """Reads the clock and leaves it as it is, so that an observer changes no timestamp."""
        return self._offset_ns + round(monotonic_s() * 1e9)
