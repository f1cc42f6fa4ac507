"""Runs steps concurrently. A failure leaves the others running."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from rep.base.pacing import in_waves
from rep.executor.steps.errors import raise_joined
from rep.executor.steps.step import Ready, Step, outcome, when_all_ready
from rep.executor.steps.stop import Stop


@dataclass(frozen=True, slots=True)
class ParallelStep:
    steps: Sequence[Step]

    async def perform(self, stop: Stop, ready: Ready) -> None:
        one_ready = when_all_ready(len(self.steps), ready)
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(outcome(step, stop, one_ready))
                async for step in in_waves(self.steps)
            ]
        raise_joined(task.result() for task in tasks)
