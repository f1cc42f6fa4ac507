"""Repeats one declarative check: until it passes, or until it fails."""

import asyncio
import itertools
import math
from dataclasses import dataclass, replace

from rep.backends.probing import CheckStatus, Failure
from rep.backends.protocol import (
    BackendError,
    BackendUnavailableError,
    Container,
    ContainerNotFoundError,
    Probe,
)
from rep.base.clock import monotonic_s
from rep.base.pool import WorkPool
from rep.base.retry import retry
from rep.executor.steps.errors import StepError
from rep.executor.steps.step import Ready
from rep.executor.steps.stop import Stop
from rep.model.duration import format_duration
from rep.output.meter import NO_METER, Meter

_RETRY_S = 1.0
_EAGER_TICK_S = 0.05
_EAGER_GROWTH = 1.25


class FailedCheckError(StepError):
    """A check has failed for good. `status` is what Diego's program would have exited with."""

    def __init__(self, text: str, failure: str) -> None:
        super().__init__(text)
        self.status = failure.status if isinstance(failure, Failure) else CheckStatus.UNKNOWN


@dataclass(frozen=True, slots=True)
class Prober:
    """Probes one container, within the cell's pool of checks."""

    container: Container
    pool: WorkPool
    workload: str

    async def probe(self, probe: Probe) -> tuple[str | None, float]:
        """Probes once. Gives the failure, if any, and how long the app took."""

        async def attempt() -> tuple[str | None, float]:
            with await self.pool.acquire(self.workload):
                started_s = monotonic_s()
                failure = await self.container.probe(probe)
            return failure, min(monotonic_s() - started_s, probe.timeout_s)

        # Neither says anything of the app, and a lost container is the reaper's to report.
        not_the_apps = (BackendUnavailableError, ContainerNotFoundError)
        try:
            return await retry(attempt, on=not_the_apps, pauses=itertools.repeat(_RETRY_S))
        except BackendError as error:
            return f"failed to run the check: {error}", 0


@dataclass(frozen=True, slots=True, kw_only=True)
class UntilPassStep:
    """Probes every `tick_s` until a probe passes. Fails once `timeout_s` is used up."""

    prober: Prober
    probe: Probe
    tick_s: float
    timeout_s: float = 0
    """0 means no limit. Only probes and pauses use it up, not the wait for a slot in the pool."""
    spent_s: float = 0
    """What earlier runs used of the time-out. One whole probe is always left."""
    eager: bool = False
    """Whether to start with short ticks, which grow to `tick_s`."""

    async def perform(self, stop: Stop, ready: Ready) -> None:
        left_s, attempts, cause = self.timeout_s or math.inf, 0, ""
        if self.spent_s:
            left_s = max(left_s - self.spent_s, self.probe.timeout_s)
        tick_s = min(_EAGER_TICK_S, self.tick_s) if self.eager else self.tick_s
        async with stop.interrupts():
            while left_s > 0:
                attempts += 1
                probe = replace(self.probe, timeout_s=min(self.probe.timeout_s, left_s))
                failure, took_s = await self.prober.probe(probe)
                if failure is None:
                    return
                if took_s < left_s or not cause:  # One that the deadline cut short says little.
                    cause = failure
                await asyncio.sleep(min(tick_s, left_s) - took_s)
                left_s = round(left_s - max(tick_s, took_s), 6)
                tick_s = min(tick_s * _EAGER_GROWTH, self.tick_s)
        raise FailedCheckError(
            f"Timed out after {format_duration(self.timeout_s)} ({attempts} attempts) "
            f"waiting for startup check to succeed: {cause}",
            cause,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class UntilFailStep:
    """Probes every `interval_s`, and fails with the first probe that does."""

    prober: Prober
    probe: Probe
    interval_s: float
    meter: Meter = NO_METER
    """Counts the failure, as one of a liveness check."""

    async def perform(self, stop: Stop, ready: Ready) -> None:
        async with stop.interrupts():
            while True:
                failure, _ = await self.prober.probe(self.probe)
                if failure is not None:
                    kind = "TCP" if self.probe.path is None else "HTTP"
                    self.meter.count(f"{kind}LivenessChecksFailedCount")
                    raise FailedCheckError(f"Liveness check unsuccessful: {failure}", failure)
                await asyncio.sleep(self.interval_s)
