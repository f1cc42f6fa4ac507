"""Stops a step that takes too long, waits for it, and fails whatever it returned."""

import asyncio
from dataclasses import dataclass

from rep.executor.steps.errors import EmittableError
from rep.executor.steps.step import Ready, Step, outcome
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model.duration import format_duration


@dataclass(frozen=True, slots=True)
class TimeoutStep:
    step: Step
    timeout_s: float
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        with stop.child() as own:
            async with asyncio.TaskGroup() as group:
                task = group.create_task(outcome(self.step, own, ready))
                _, late = await asyncio.wait([task], timeout=self.timeout_s)
                if late:
                    self.logger.error("timed-out")
                    own.request()
        error = task.result()
        if late:
            detail = f"; {error}" if isinstance(error, EmittableError) else ""
            text = f"exceeded {format_duration(self.timeout_s)} timeout{detail}"
            raise EmittableError(text) from error
        if error:
            raise error
