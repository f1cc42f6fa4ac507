"""Runs steps in order. The first error ends them."""

from collections.abc import Coroutine, Sequence
from typing import Any

from msgspec import Struct

from rep.executor.steps.step import Ready, Step, ignore_ready
from rep.executor.steps.stop import Stop


class SerialStep(Struct, frozen=True):
    steps: Sequence[Step]
    begun: int = 0
    """How many an earlier run began. A stop cannot skip those: one may still have a process."""

    def perform(self, stop: Stop, ready: Ready) -> Coroutine[Any, Any, None]:
        if len(self.steps) != 1:
            return self._perform_each(stop, ready)
        # A lone step needs no coroutine around it, which an instance would hold for life.
        if not self.begun:
            stop.check()
        return self.steps[0].perform(stop, ready)

    async def _perform_each(self, stop: Stop, ready: Ready) -> None:
        for i, step in enumerate(self.steps):
            if i >= self.begun:
                stop.check()
            await step.perform(stop, ready if step is self.steps[-1] else ignore_ready)
