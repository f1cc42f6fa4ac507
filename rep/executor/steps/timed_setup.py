"""Runs a container's setup, and reports how long the container took to get through it."""

from dataclasses import dataclass

from rep.base.clock import elapsed_ns, monotonic_s
from rep.executor.steps.errors import StepError
from rep.executor.steps.step import Ready, Step
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.output.meter import Meter

SETUP_FAILED = "ContainerSetupFailedDuration"


@dataclass(frozen=True, slots=True)
class TimedSetupStep:
    step: Step
    since_s: float
    """When the container's creation began."""
    meter: Meter
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        try:
            await self.step.perform(stop, ready)
        except StepError:
            self.logger.info("container-setup-failed", {"duration": elapsed_ns(self.since_s)})
            self.meter.duration(SETUP_FAILED, monotonic_s() - self.since_s)
            raise
        self.logger.info("container-setup-succeeded", {"duration": elapsed_ns(self.since_s)})
        self.meter.duration("ContainerSetupSucceededDuration", monotonic_s() - self.since_s)
