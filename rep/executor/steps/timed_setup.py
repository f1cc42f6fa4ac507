"""Runs a container's setup, and logs how long the container took to get through it."""

from dataclasses import dataclass

from rep.base.clock import elapsed_ns
from rep.executor.steps.errors import StepError
from rep.executor.steps.step import Ready, Step
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger


@dataclass(frozen=True, slots=True)
class TimedSetupStep:
    step: Step
    since_s: float
    """When the container's creation began."""
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        try:
            await self.step.perform(stop, ready)
        except StepError:
            self.logger.info("container-setup-failed", {"duration": elapsed_ns(self.since_s)})
            raise
        self.logger.info("container-setup-succeeded", {"duration": elapsed_ns(self.since_s)})
