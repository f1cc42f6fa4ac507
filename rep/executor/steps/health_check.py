"""Runs an LRP's `checks`: ready once they all pass, and failed once one no longer does."""

from dataclasses import dataclass

from rep.base.clock import monotonic_s
from rep.executor.app_log import AppLog
from rep.executor.steps.errors import EmittableError
from rep.executor.steps.journal import Entry
from rep.executor.steps.step import Ready, Step, run_check
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model.cause import Cause, CauseKind
from rep.model.duration import format_duration


@dataclass(frozen=True, slots=True, kw_only=True)
class HealthCheckStep:
    startup: Step
    liveness: Step
    entry: Entry
    app_log: AppLog
    log_source: str
    """That of a check's error."""
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        if not self.entry.mark.ready:
            await self._until_healthy(stop)
        ready()
        error = await run_check(self.liveness, stop)
        self.logger.info("transitioned-to-unhealthy")
        self.app_log.under(self.log_source).complain(str(error))
        self.app_log.complain("Container became unhealthy")
        raise EmittableError(f"Instance became unhealthy: {error}") from error

    async def _until_healthy(self, stop: Stop) -> None:
        self.app_log.remark("Starting health monitoring of container")
        started_s = monotonic_s() - self.entry.elapsed_s()
        if error := await run_check(self.startup, stop):
            elapsed = format_duration(round(monotonic_s() - started_s, 3))
            self.app_log.under(self.log_source).complain(str(error))
            self.app_log.complain(f"Failed after {elapsed}: startup health check never passed.")
            self.logger.info("timed-out-before-healthy", {"step-error": str(error)})
            reason = f"Instance never healthy after {elapsed}: {error}"
            raise EmittableError(reason, Cause(CauseKind.NEVER_HEALTHY)) from error
        self.logger.info("transitioned-to-healthy")
        self.app_log.remark("Container became healthy")
