"""Logs a declarative check as a process, because in Diego a program in the container runs it."""

from dataclasses import dataclass

from rep.executor.steps.errors import StoppedError
from rep.executor.steps.probes import FailedCheckError
from rep.executor.steps.step import Ready, Step
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger

_TERMINATED = 143


@dataclass(frozen=True, slots=True, kw_only=True)
class LoggedCheckStep:
    step: Step
    process: str
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        self.logger.info("running")
        logger = self.logger.with_data({"process": self.process})
        try:
            await self.step.perform(stop, ready)
        except StoppedError:
            logger.info("process-exit", {"exitStatus": _TERMINATED, "cancelled": True})
            raise
        except FailedCheckError as error:
            status = error.status.value
            logger.info("process-exit", {"exitStatus": status, "cancelled": False})
            data = {"error": "", "status-code": status}
            logger.error("run-step-failed-with-nonzero-status-code", data=data)
            raise
        logger.info("process-exit", {"exitStatus": 0, "cancelled": False})
