"""Runs steps in order. The first error ends them."""

from collections.abc import Sequence
from dataclasses import dataclass

from rep.executor.steps.step import Ready, Step, ignore_ready
from rep.executor.steps.stop import Stop


@dataclass(frozen=True, slots=True)
class SerialStep:
    steps: Sequence[Step]
    begun: int = 0
    """How many an earlier run began. A stop cannot skip those: one may still have a process."""

    async def perform(self, stop: Stop, ready: Ready) -> None:
        for i, step in enumerate(self.steps):
            if i >= self.begun:
                stop.check()
            await step.perform(stop, ready if step is self.steps[-1] else ignore_ready)
