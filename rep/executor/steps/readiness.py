"""Runs an LRP's `readiness_checks`, which decide whether it is routable and never crash it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rep.base.clock import monotonic_s
from rep.executor.app_log import AppLog
from rep.executor.steps.step import Ready, Step, run_check
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger


class Routing(NamedTuple):
    """How the step tells the container's record whether the instance may get requests."""

    at_first: bool
    """True for an instance that was routable when the cell restarted."""
    set_routable: Callable[[bool], None]
    watch: Callable[[Step], Step] = lambda check: check
    """Wraps the instance's health check, to learn of its failure at once."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadinessStep:
    until_ready: Step
    until_failure: Step
    least_round_s: float
    """The least time for a round of both phases. Without it, a flapping app would never rest."""
    routing: Routing
    app_log: AppLog
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        self.app_log.remark("Starting readiness health monitoring of container")
        ready()
        routable = self.routing.at_first
        while True:
            started_s = monotonic_s()
            if not routable:
                await run_check(self.until_ready, stop)
                self.logger.info("transitioned-to-ready")
                self.routing.set_routable(True)
                self.app_log.remark(
                    "Container passed the readiness health check. "
                    "Container marked ready and added to route pool."
                )
            await run_check(self.until_failure, stop)
            self.logger.info("transitioned-to-not-ready")
            routable = False
            self.routing.set_routable(False)
            self.app_log.complain(
                "Container failed the readiness health check. "
                "Container marked not ready and removed from route pool."
            )
            async with stop.interrupts():
                await asyncio.sleep(started_s + self.least_round_s - monotonic_s())
