"""Runs one process. A stop is TERM, a grace period, then KILL."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from rep.backends.protocol import (
    BackendError,
    Container,
    ContainerNotFoundError,
    Output,
    Process,
    ProcessSpec,
    Signal,
)
from rep.executor.app_log import AppLog
from rep.executor.steps.errors import EmittableError, StepError, StoppedError
from rep.executor.steps.step import Ready
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model.duration import format_duration

MISSING_CONTAINER = "missing garden container"
_EXIT_TIMEOUT_S = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class RunStep:
    container: Container
    spec: ProcessSpec
    process_guid: str
    output: Output
    app_log: AppLog | None
    """None when the output is suppressed."""
    log_source: str
    is_check: bool
    grace_s: float
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        self.logger.info("running")
        if stop.requested:
            self.logger.info("cancelled-before-creating-process")
            raise StoppedError
        # Not interrupted: a process that was only half started could not be stopped.
        try:
            process = await self.container.run(self.spec, self.output)
        except BackendError as error:
            self.logger.error("failed-creating-process", error)
            self._remark(f"failed-creating-process: {error}")
            raise _failure(error) from error
        ready()
        logger = self.logger.with_data({"process": self.process_guid})
        try:
            status, signal = await self._wait(process, stop, logger)
        except BackendError as error:
            logger.error("running-error", error)
            raise _failure(error) from error
        logger.info("process-exit", {"exitStatus": status, "cancelled": signal is not None})
        if self.is_check:
            with suppress(BackendError):
                await process.forget()
        await self._conclude(status, signal)

    async def _wait(
        self, process: Process, stop: Stop, logger: Logger
    ) -> tuple[int, Signal | None]:
        with suppress(StoppedError):
            async with stop.interrupts():
                return await process.wait(), None
        for signal, name, patience_s in (
            (Signal.TERM, "terminate", self.grace_s),
            (Signal.KILL, "kill", _EXIT_TIMEOUT_S),
        ):
            try:
                await process.signal(signal)
            except BackendError as error:
                logger.error(f"signalling-{name}-failed", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(patience_s):
                    return await process.wait(), signal
        logger.error("process-did-not-exit", data={"timeout": round(_EXIT_TIMEOUT_S * 1e9)})
        raise StepError("process did not exit")

    async def _conclude(self, status: int, signal: Signal | None) -> None:
        killed = ""
        if signal is Signal.KILL:
            killed = f" (exceeded {format_duration(self.grace_s)} graceful shutdown interval)"
        oom = ""
        if status and signal is None:
            with suppress(BackendError):
                oom = " (out of memory)" if await self.container.out_of_memory() else ""
        if not self.is_check:
            self._remark(f"Exit status {status}{killed}{oom}")
        if killed:
            raise StoppedError("exceeded graceful shutdown interval")
        if signal:
            raise StoppedError
        if status:
            exited = "" if self.is_check else f"{self.log_source}: Exited with status {status}"
            raise EmittableError(exited + oom)

    def _remark(self, line: str) -> None:
        if self.app_log:
            self.app_log.remark(line)


def _failure(error: BackendError) -> StepError:
    # The same reason as the reaper's, whichever of the two notices first.
    return StepError(MISSING_CONTAINER if isinstance(error, ContainerNotFoundError) else str(error))
