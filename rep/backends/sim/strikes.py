"""Decides which requests a fault strikes."""

import random
from collections.abc import Callable

from rep.model.profile import Fault


class Strikes:
    """Counts the requests that one fault strikes on one cell, within its `count` and `share`.

    Its choices depend only on the seed, the cell's id, the kind and the order of the requests.
    """

    def __init__(self, fault: Fault, cell_id: str, *, on_spent: Callable[[], None]) -> None:
        """`on_spent` is called at the last strike of the fault's `count`."""
        self.fault = fault
        self.seed = fault.seed or 0
        self.rng = random.Random(f"{self.seed}/{cell_id}/{fault.kind}")
        self.struck = 0
        self._on_spent = on_spent

    def hits_next(self) -> bool:
        """Whether the fault strikes the request that has just come."""
        count, share = self.fault.count, self.fault.share
        if self.struck == count or (share and self.rng.random() >= share):
            return False
        self.struck += 1
        if self.struck == count:
            self._on_spent()
        return True
