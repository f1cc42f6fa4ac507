"""Runs one process. A stop is a signal, usually TERM, a grace period, then KILL."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Protocol

from msgspec import Struct

from rep.backends.protocol import (
    BackendError,
    ContainerNotFoundError,
    Cursor,
    Output,
    Process,
    ProcessSpec,
    Signal,
    Stream,
)
from rep.base.clock import elapsed_ns, monotonic_s
from rep.executor.app_log import AppLog
from rep.executor.runtime import Runtime
from rep.executor.steps.errors import EmittableError, LostContainerError, StepError, StoppedError
from rep.executor.steps.journal import Entry
from rep.executor.steps.step import Ready
from rep.executor.steps.stop import Stop
from rep.executor.steps.stopwatch import Stopwatch
from rep.lager.logger import Logger
from rep.model.cause import Cause, CauseKind
from rep.model.duration import format_duration

_EXIT_TIMEOUT_S = 1.0
_KILLS = 5

SourcedOutput = Callable[[str, Stream, bytes], None]
"""Takes a process's `log_source`, the stream, and the bytes that it wrote."""


class ProcessRunner(Protocol):
    """What a run step needs of a backend's `Container`."""

    async def run(
        self, spec: ProcessSpec, output: Output, cursor: Cursor | None = None
    ) -> Process: ...

    async def out_of_memory(self) -> bool: ...


class RunStep(Struct, frozen=True, kw_only=True):
    container: ProcessRunner
    runtime: Runtime
    entry: Entry
    spec: ProcessSpec
    process_guid: str
    output: SourcedOutput
    app_log: AppLog | None
    """None when the output is suppressed."""
    log_source: str
    stopwatches: Sequence[Stopwatch]
    """Those of the time-outs around the step."""
    stop_signal: int
    grace_s: float
    logger: Logger

    async def perform(self, stop: Stop, ready: Ready) -> None:
        attaching = self.entry.mark.begun
        process = await self._begin(stop)
        ready()
        del ready  # An instance spends its life in this frame, which therefore holds little.
        ended, stopping = attaching and process.ended, bool(self.entry.mark.kill_at_ns)
        try:
            if not (ended or stopping):
                try:
                    async with stop.interrupts():
                        await process.until_ended()
                except StoppedError:
                    stopping = True
            signal = await self._stop(process, stop, ended=ended) if stopping else None
            with _paused(self.stopwatches):  # The cell may be behind with its output.
                status = await process.wait()
        except BackendError as error:
            self._process_logger().error("running-error", error)
            raise _failure(error) from error
        await self._conclude(process, status, signal)

    async def _begin(self, stop: Stop) -> Process:
        self.logger.info("running")
        attaching, started_s = self.entry.mark.begun, monotonic_s()
        try:
            await (self.entry.resume() if attaching else self.entry.begin(stop))
            return await self._start()
        except StoppedError:
            self.logger.info("cancelled-before-creating-process")
            stop.obey()
            raise
        except BackendError as error:
            self.logger.error("failed-creating-process", error, {"duration": elapsed_ns(started_s)})
            self._remark(f"failed-creating-process: {error}", Stream.STDERR)
            raise _failure(error) from error

    async def _start(self) -> Process:
        """Starts the process, or attaches to it. Not interruptible: a stop needs a process."""
        cursor = Cursor(self.entry.mark.cursor)

        def output(stream: Stream, data: bytes) -> None:
            # Staged together, so the stored output always ends at the stored cursor.
            self.output(self.log_source, stream, data)
            self.entry.note(cursor=cursor.marks)

        with _paused(self.stopwatches if self.spec.is_check else ()):
            return await self.runtime.retry(lambda: self.container.run(self.spec, output, cursor))

    async def _stop(self, process: Process, stop: Stop, *, ended: bool) -> Signal:
        """Signals the process until it ends, and gives how it was stopped.

        `ended` says that it had ended before this run attached to it.
        """
        stop.obey()
        grace_s = self.entry.grace_left_s(self.grace_s)
        if ended:
            return Signal.KILL if await process.wait() == 137 and not grace_s else Signal.TERM
        if not self.entry.mark.terminated:
            await self.entry.commit()
            await self._signal(process, self.stop_signal, "terminate")
            self.entry.note(terminated=True)
            await self.entry.commit()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                await process.until_ended()
                return Signal.TERM
        overdue = self._process_logger().session("graceful-shutdown-timeout-exceeded")
        self.runtime.meter.count("ContainerExitedOnTimeoutCount")
        # More than once, because only a signal tells a slow runtime from one that is away.
        for _ in range(_KILLS):
            overdue.info("signalling-kill")
            if await self._signal(process, Signal.KILL, "kill"):
                overdue.info("signalling-kill-success")
            with suppress(TimeoutError):
                async with asyncio.timeout(_EXIT_TIMEOUT_S):
                    await process.until_ended()
                    return Signal.KILL
        waited_ns = round(_KILLS * _EXIT_TIMEOUT_S * 1e9)
        self._process_logger().error("process-did-not-exit", data={"timeout": waited_ns})
        raise StepError("process did not exit")

    async def _signal(self, process: Process, signal: int, name: str) -> bool:
        """Sends a signal, and gives whether the runtime took it."""
        try:
            await self.runtime.retry(lambda: process.signal(signal))
        except BackendError as error:
            self._process_logger().error(f"signalling-{name}-failed", error)
            return False
        return True

    async def _conclude(self, process: Process, status: int, signal: Signal | None) -> None:
        """Remarks on the exit status, and raises unless the process succeeded by itself."""
        data: dict[str, object] = {"exitStatus": status, "cancelled": signal is not None}
        self._process_logger().info("process-exit", data)
        if self.spec.is_check:
            with suppress(BackendError):
                await process.forget()
        killed = ""
        if signal is Signal.KILL:
            killed = f" (exceeded {format_duration(self.grace_s)} graceful shutdown interval)"
        oom = ""
        if status and signal is None:
            with suppress(BackendError):
                if await self.runtime.retry(self.container.out_of_memory):
                    oom = " (out of memory)"
        if not self.spec.is_check:
            stream = Stream.STDERR if killed or oom else Stream.STDOUT
            self._remark(f"Exit status {status}{killed}{oom}", stream)
        if killed:
            raise StoppedError("exceeded graceful shutdown interval")
        if signal:
            raise StoppedError
        if status:
            text = oom if self.spec.is_check else f"Exit status {status}{oom}"
            data = {"error": text, "status-code": status}
            self._process_logger().error("run-step-failed-with-nonzero-status-code", data=data)
            exited = "" if self.spec.is_check else f"{self.log_source}: Exited with status {status}"
            kind = CauseKind.OUT_OF_MEMORY if oom else CauseKind.EXITED
            raise EmittableError(exited + oom, Cause(kind, status) if exited or oom else None)

    def _process_logger(self) -> Logger:
        return self.logger.with_data({"process": self.process_guid})

    def _remark(self, line: str, stream: Stream) -> None:
        if self.app_log:
            self.app_log.under(self.log_source).remark(line, stream)


def _paused(stopwatches: Sequence[Stopwatch]) -> AbstractContextManager[object]:
    if not stopwatches:
        return nullcontext()
    pauses = ExitStack()
    for stopwatch in stopwatches:
        pauses.enter_context(stopwatch.paused())
    return pauses


def _failure(error: BackendError) -> StepError:
    lost = isinstance(error, ContainerNotFoundError)
    return LostContainerError() if lost else StepError(str(error), error.cause)
