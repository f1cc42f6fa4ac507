"""Stops a step that takes too long, waits for it to end, and then fails, however it ended."""

import asyncio
from dataclasses import dataclass

from rep.executor.steps.errors import EmittableError, StepError
from rep.executor.steps.journal import Entry
from rep.executor.steps.step import Ready, Step, outcome
from rep.executor.steps.stop import Stop
from rep.executor.steps.stopwatch import Stopwatch
from rep.lager.logger import Logger
from rep.model.cause import Cause, CauseKind
from rep.model.duration import format_duration


@dataclass(frozen=True, slots=True, kw_only=True)
class TimeoutStep:
    step: Step
    timeout_s: float
    stopwatch: Stopwatch
    entry: Entry
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        left_s = self.timeout_s - self.entry.elapsed_s()
        with stop.child() as own:
            if left_s <= 0 or self.entry.mark.expired:
                error = await self._overdue(own, ready)
            else:
                async with asyncio.TaskGroup() as group:
                    task = group.create_task(outcome(self.step, own, ready))
                    if not await self.stopwatch.ends_within(task, left_s):
                        self._expire()
                        own.request()
                error = task.result()
        if self.entry.mark.expired:
            detail = f"; {error}" if isinstance(error, EmittableError) else ""
            text = f"exceeded {format_duration(self.timeout_s)} timeout{detail}"
            raise EmittableError(text, Cause(CauseKind.TIMED_OUT)) from error
        if error:
            raise error

    async def _overdue(self, own: Stop, ready: Ready) -> StepError | None:
        """Stops a step whose time ran out while the cell was away, unless it has ended."""
        own.request()
        error = await outcome(self.step, own, ready)
        if own.obeyed and not self.entry.mark.expired:
            self._expire()
        return error

    def _expire(self) -> None:
        self.logger.error("timed-out")
        self.entry.note(expired=True)
