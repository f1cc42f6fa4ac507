"""Runs Envoy beside an instance's action, and turns routers away before the action is stopped."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from rep.executor.proxy.certificates import Certificates
from rep.executor.steps.errors import EmittableError, StepError, StoppedError, raise_joined
from rep.executor.steps.journal import Entry
from rep.executor.steps.step import Ready, Step, outcome, when_all_ready
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model.cause import Cause, CauseKind

SOURCE = "PROXY"


@dataclass(frozen=True, slots=True, kw_only=True)
class ProxyStep:
    """Envoy is never signalled, so its open connections last until the container is destroyed."""

    action: Step
    """The app: its action, its sidecars and its checks."""
    envoy: Step
    adopted: bool
    """Whether an earlier run started Envoy."""
    bootstrap: Callable[[], Mapping[str, bytes]]
    certificates: Certificates
    reload_s: float
    """How long Envoy is given to take up new certificates."""
    retirement: Entry
    """Its time starts once the certificates have lost the guid."""
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        if self.adopted:
            self.certificates.outdated.set()
        elif stop.requested:
            await self.action.perform(stop, ready)
            return
        else:
            await self.certificates.write(self.bootstrap())
        with stop.child() as ending:
            await self._run(ending, ready)

    async def _run(self, ending: Stop, ready: Ready) -> None:
        """Runs both until `ending` is requested, which the end of either does too."""
        app = Stop()  # Not a child of `ending`: the app is told later.
        one_ready = when_all_ready(2, lambda: None if ending.requested else ready())

        async def run(step: Step, stop: Stop) -> StepError | None:
            error = await outcome(step, stop, one_ready)
            ending.request()
            return error

        async with asyncio.TaskGroup() as group:
            action = group.create_task(run(self.action, app))
            envoy = group.create_task(run(self.envoy, Stop()))
            errors = [await self._supply_until(ending)]
            ending.request()
            if envoy.done():
                exited = Cause(CauseKind.EXITED, 0)
                error = envoy.result() or EmittableError(f"{SOURCE}: Exited with status 0", exited)
                self.logger.info("failed", {"error": str(error)})
                errors.append(error)
            else:
                await asyncio.wait([envoy], timeout=await self._retire())
                self.logger.info("detaching-from-substep")
            app.request()
            errors.append(await action)
            envoy.cancel()
        raise_joined(errors)

    async def _supply_until(self, ending: Stop) -> StepError | None:
        """Keeps the certificates current. Gives the failure to do so, if that comes first."""
        if self.retirement.mark.since_ns:  # An earlier run had begun the stop.
            return None
        try:
            await self.certificates.keep_current(ending)
        except StoppedError:
            pass
        except StepError as error:
            return error
        return None

    async def _retire(self) -> float:
        """Takes the guid out of the certificates, and gives how long is left to wait."""
        if not self.retirement.mark.since_ns:
            with suppress(StepError):  # It is logged, and must not keep the app from stopping.
                await self.certificates.retire()
        left_s = self.reload_s - self.retirement.elapsed_s()
        await self.retirement.commit()
        return max(0, left_s)
