"""Repeats an LRP's monitor action: until it passes, and from then on until it fails."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass

from rep.base.clock import monotonic_s
from rep.executor.app_log import AppLog
from rep.executor.runtime import Runtime
from rep.executor.steps.errors import EmittableError, StepError
from rep.executor.steps.journal import Entry
from rep.executor.steps.step import Ready, Step, run_check
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model.cause import Cause, CauseKind
from rep.model.duration import format_duration


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorStep:
    new_check: Callable[[], Step]
    take_slot: Callable[[], Awaitable[ExitStack]]
    """Waits for a slot in the cell's pool of checks."""
    runtime: Runtime
    entry: Entry
    start_timeout_s: float
    unhealthy_interval_s: float
    healthy_interval_s: float
    app_log: AppLog
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        if not self.entry.mark.ready:
            self.app_log.remark("Starting health monitoring of container")
            await self._until_healthy(stop)
            self.logger.info("transitioned-to-healthy")
            self.app_log.remark("Container became healthy")
        ready()
        error = None
        while error is None:
            error, _ = await self._check_after(self.healthy_interval_s, stop)
        self.logger.info("transitioned-to-unhealthy")
        self.app_log.complain("Container became unhealthy")
        raise EmittableError(f"Instance became unhealthy: {error}", error.cause) from error

    async def _until_healthy(self, stop: Stop) -> None:
        started_s = monotonic_s() - self.entry.elapsed_s()
        while True:
            error, queued_s = await self._check_after(self.unhealthy_interval_s, stop)
            if error is None:
                return
            # Waiting for a slot does not count: a busy cell is not the instance's fault.
            if queued_s:
                started_s += queued_s
                self.entry.note(since_ns=self.entry.mark.since_ns + round(queued_s * 1e9))
            elapsed_s = monotonic_s() - started_s
            if 0 < self.start_timeout_s <= elapsed_s:
                elapsed = format_duration(round(elapsed_s, 3))
                self.logger.info("timed-out-before-healthy", {"step-error": str(error)})
                self.app_log.complain(f"Failed after {elapsed}: startup health check never passed.")
                reason = f"Instance never healthy after {elapsed}: {error}"
                raise EmittableError(reason, Cause(CauseKind.NEVER_HEALTHY)) from error

    async def _check_after(self, pause_s: float, stop: Stop) -> tuple[StepError | None, float]:
        """Runs a check after a pause. Gives its failure, and how long it waited for its turn."""
        asked_s = monotonic_s() + pause_s
        while True:
            async with stop.interrupts():
                await asyncio.sleep(pause_s)
                slot = await self.take_slot()
            queued_s, outages = max(0, monotonic_s() - asked_s), self.runtime.outages
            with slot:
                error = await run_check(self.new_check(), stop)
            # One that failed while the runtime was away says nothing of the instance.
            if error is None or not self.runtime.had_outage_since(outages):
                return error, queued_s
            pause_s = self.unhealthy_interval_s
