"""Runs steps concurrently. The first to fail stops the others."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from rep.base.pacing import in_waves
from rep.executor.steps.errors import StepError, raise_joined
from rep.executor.steps.step import Ready, Step, outcome, when_all_ready
from rep.executor.steps.stop import Stop


@dataclass(frozen=True, slots=True)
class CodependentStep:
    steps: Sequence[Step]
    exit_is_failure: bool = True
    """Whether a step that succeeds also stops the others. Not so in a container's top group."""

    async def perform(self, stop: Stop, ready: Ready) -> None:
        one_ready = when_all_ready(len(self.steps), ready)
        errors: list[StepError] = []

        async def watch(step: Step, shared: Stop) -> None:
            error = await outcome(step, shared, one_ready)
            if error is None and self.exit_is_failure:
                error = StepError("Codependent step exited")
            if error is not None:
                errors.append(error)
                shared.request()

        with stop.child() as shared:
            async with asyncio.TaskGroup() as group:
                async for step in in_waves(self.steps):
                    group.create_task(watch(step, shared))
        raise_joined(errors)
