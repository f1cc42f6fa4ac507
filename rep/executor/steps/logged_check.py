"""Logs a declarative check as a process, because in Diego a program in the container runs it."""

from dataclasses import dataclass

from rep.executor.steps.errors import StepError, StoppedError
from rep.executor.steps.step import Ready, Step
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger

TCP_FAILED, HTTP_FAILED = 4, 6
"""The statuses of Diego's program for a refused connection, and for a status other than 200."""
_TERMINATED = 143


@dataclass(frozen=True, slots=True, kw_only=True)
class LoggedCheckStep:
    step: Step
    process: str
    failure_status: int
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        self.logger.info("running")
        logger = self.logger.with_data({"process": self.process})
        try:
            await self.step.perform(stop, ready)
        except StoppedError:
            logger.info("process-exit", {"exitStatus": _TERMINATED, "cancelled": True})
            raise
        except StepError:
            status = self.failure_status
            logger.info("process-exit", {"exitStatus": status, "cancelled": False})
            data = {"error": "", "status-code": status}
            logger.error("run-step-failed-with-nonzero-status-code", data=data)
            raise
        logger.info("process-exit", {"exitStatus": 0, "cancelled": False})
