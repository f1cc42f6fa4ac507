"""Steps in order. The first error ends them."""

from collections.abc import Sequence
from dataclasses import dataclass

from rep.executor.steps.errors import StoppedError
from rep.executor.steps.step import Ready, Step, ignore_ready
from rep.executor.steps.stop import Stop


@dataclass(frozen=True, slots=True)
class SerialStep:
    steps: Sequence[Step]

    async def perform(self, stop: Stop, ready: Ready) -> None:
        for step in self.steps:
            if stop.requested:
                raise StoppedError
            await step.perform(stop, ready if step is self.steps[-1] else ignore_ready)
