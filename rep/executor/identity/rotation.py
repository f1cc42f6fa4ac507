"""The step that gives a container its credentials, and replaces them while its steps run."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rep.base.clock import Clock
from rep.executor.identity.protocol import Credentials, IdentityError, Subject, Validity
from rep.executor.steps.errors import StepError, StoppedError
from rep.executor.steps.step import Ready, Step, outcome
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.output.meter import NO_METER, Meter

_LONGEST_SLEEP_S = 60
"""Certificates expire by the wall clock, which jumps when a machine wakes from sleep."""
_SHORTEST_SLEEP_S = 0.5
_RETRIES = 8
"""How often a renewal that fails is tried again before the certificate expires, at least."""


@dataclass(slots=True, kw_only=True)
class RotationStep:
    """Runs a container's whole tree of steps, with a valid certificate in `directory`."""

    tree: Step
    credentials: Credentials
    directory: Path
    subject: Subject
    on_renewal: Callable[[], None]
    clock: Clock
    logger: Logger
    meter: Meter = NO_METER
    _failure: IdentityError | None = None

    async def perform(self, stop: Stop, ready: Ready) -> None:
        self.logger.info("starting")
        with stop.child() as shared:
            validity = await self._first(shared)
            # Even after a failure the tree runs, to stop any processes of the cell's last run.
            async with asyncio.TaskGroup() as group:
                group.create_task(self._rotate(validity, shared))
                error = await outcome(self.tree, shared, ready)
                shared.request()
        if self._failure:
            raise StepError(f"cred-manager-runner exited: {self._failure}")
        if error:
            raise error

    async def _first(self, stop: Stop) -> Validity | None:
        """Keeps the pair that an earlier run left, or else issues one. None means to stop."""
        try:
            async with stop.interrupts():
                held = await self.credentials.held(self.directory)
                return held or await self._issue()
        except IdentityError as error:
            self._log(error)
            self._give_up(error, stop)
        except StoppedError:
            pass
        return None

    async def _rotate(self, validity: Validity | None, stop: Stop) -> None:
        try:
            with suppress(StoppedError):
                async with stop.interrupts():
                    while validity:
                        await self._sleep_until(validity.renewal_s)
                        validity = await self._renew(validity)
                        self.on_renewal()
                        await asyncio.sleep(_SHORTEST_SLEEP_S)
        except IdentityError as error:
            self._give_up(error, stop)
        if not self._failure:
            self.logger.info("on-signal", {"signal": "interrupt"})
        self.logger.info("complete")

    async def _renew(self, old: Validity) -> Validity:
        """Replaces the pair. A failure is only final once the old certificate has expired."""
        pause_s = min(_LONGEST_SLEEP_S, (old.end_s - old.renewal_s) / _RETRIES)
        self.logger.debug("regenerating-cert-and-key")
        while True:
            try:
                return await self._issue()
            except IdentityError as error:
                self._log(error)
                if self._seconds_to(old.end_s) <= 0:
                    raise
            await asyncio.sleep(max(pause_s, _SHORTEST_SLEEP_S))

    async def _issue(self) -> Validity:
        with self.meter.attempt("CredCreation"):
            return await self.credentials.issue(self.directory, self.subject)

    async def _sleep_until(self, time_s: float) -> None:
        while (left_s := self._seconds_to(time_s)) > 0.01:  # noqa: ASYNC110 - the clock may jump.
            await asyncio.sleep(min(left_s, _LONGEST_SLEEP_S))

    def _seconds_to(self, time_s: float) -> float:
        return time_s - self.clock() / 1e9

    def _log(self, error: IdentityError) -> None:
        self.logger.error("failed-to-generate-instance-identity-credentials", error)

    def _give_up(self, error: IdentityError, stop: Stop) -> None:
        self._failure = error
        stop.request()
