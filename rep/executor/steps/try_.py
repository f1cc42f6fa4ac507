"""Runs a step, and logs its error in place of failing."""

from dataclasses import dataclass

from rep.executor.steps.step import Ready, Step, outcome
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger


@dataclass(frozen=True, slots=True)
class TryStep:
    step: Step
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        if error := await outcome(self.step, stop, ready):
            self.logger.info("failed", {"error": str(error)})
