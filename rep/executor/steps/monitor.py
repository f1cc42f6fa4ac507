"""Repeats an LRP's monitor action: until it passes, and from then on until it fails."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from rep.base.clock import monotonic_s
from rep.executor.app_log import AppLog
from rep.executor.steps.errors import EmittableError, StepError
from rep.executor.steps.step import Ready, Step, verdict
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model.duration import format_duration


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorStep:
    new_check: Callable[[], Step]
    limiter: asyncio.Semaphore
    start_timeout_s: float
    unhealthy_interval_s: float
    healthy_interval_s: float
    app_log: AppLog
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        self.app_log.remark("Starting health monitoring of container")
        await self._until_healthy(stop)
        self.logger.info("transitioned-to-healthy")
        self.app_log.remark("Container became healthy")
        ready()
        error = None
        while error is None:
            error, _ = await self._check_after(self.healthy_interval_s, stop)
        self.logger.info("transitioned-to-unhealthy")
        self.app_log.remark("Container became unhealthy")
        raise EmittableError(f"Instance became unhealthy: {error}") from error

    async def _until_healthy(self, stop: Stop) -> None:
        started_s = monotonic_s()
        while True:
            error, queued_s = await self._check_after(self.unhealthy_interval_s, stop)
            if error is None:
                return
            # A busy cell is not the instance's fault.
            started_s += queued_s
            elapsed_s = monotonic_s() - started_s
            if 0 < self.start_timeout_s <= elapsed_s:
                elapsed = format_duration(round(elapsed_s, 3))
                self.logger.info("timed-out-before-healthy", {"step-error": str(error)})
                self.app_log.remark(f"Failed after {elapsed}: startup health check never passed.")
                raise EmittableError(f"Instance never healthy after {elapsed}: {error}") from error

    async def _check_after(self, pause_s: float, stop: Stop) -> tuple[StepError | None, float]:
        """A check's outcome, and how long it waited for its turn."""
        async with stop.interrupts():
            await asyncio.sleep(pause_s)
            asked_s = monotonic_s()
            await self.limiter.acquire()
        queued_s = monotonic_s() - asked_s
        try:
            return await verdict(self.new_check(), stop), queued_s
        finally:
            self.limiter.release()
