"""One container's life: create, run, stop, destroy."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack

from rep.backends import protocol as backends
from rep.base.errors import describe
from rep.base.nursery import Nursery
from rep.executor.app_log import AppLog
from rep.executor.container import Container, RunRequest, State, shorten_reason
from rep.executor.creation import CreateError, Creation
from rep.executor.errors import InvalidTransitionError, UnknownContainerError
from rep.executor.facilities import Facilities
from rep.executor.log_rate import LogRate
from rep.executor.steps.errors import StoppedError
from rep.executor.steps.step import Step, ignore_ready, outcome
from rep.executor.steps.stop import Stop
from rep.executor.transformer import Transformer
from rep.lager.logger import Logger
from rep.model.gojson import valid_text
from rep.model.urls import without_credentials

_STOPPED_EARLY = "stopped-before-running"


class Node:
    def __init__(
        self, record: Container, *, facilities: Facilities, on_change: Callable[[Container], None]
    ) -> None:
        self.record = record
        self.gone = asyncio.Event()
        self.delete_lock = asyncio.Lock()
        self._facilities = facilities
        self._on_change = on_change
        self._app_log = AppLog(facilities.output, record.guid)
        self._stop = Stop()
        self._held = AsyncExitStack()
        self._life: asyncio.Task[None] | None = None
        self._runtime: backends.Container | None = None
        self._verdict = ""

    def start(
        self, request: RunRequest, *, cell_memory_mb: int, nursery: Nursery, logger: Logger
    ) -> None:
        if self.record.state is not State.RESERVED:
            raise InvalidTransitionError
        self.record.state = State.INITIALIZING
        config = self._facilities.config
        self.record.request = request = request.under(config)
        self.record.routable = not (request.checks and request.checks.readiness_checks)
        rate = LogRate.of(request.log_bytes_per_second, config.max_log_lines_per_second)
        self._app_log = AppLog(self._facilities.output, self.record.guid, rate)
        for feature in request.unsupported:
            logger.error("unsupported-feature", data={"feature": feature})
            self._app_log.remark(f"{feature} is not supported, and has no effect")
        self._life = nursery.spawn(self._live(request, cell_memory_mb, logger))

    def stop(self) -> None:
        """Returns at once. The container completes when its steps have ended."""
        if self._runtime and not self.record.stopped and self.record.state is not State.COMPLETED:
            self._remark("stopping instance")
        self.record.stopped = True
        self._interrupt(_STOPPED_EARLY)

    def fail(self, reason: str) -> None:
        """Ends the container for a cause that its steps cannot see."""
        self._verdict = self._verdict or reason
        self._interrupt(reason)

    async def read(self, path: str, *, limit_bytes: int) -> bytes:
        if self._runtime is None:
            raise UnknownContainerError
        try:
            async with self._facilities.reads:
                return await self._runtime.read(path, limit_bytes=limit_bytes)
        except backends.BackendError as error:
            self._app_log.remark(f"Fetching the result failed: {error}")
            raise

    async def destroy(self) -> None:
        """Raises `BackendError` if the runtime container may still exist."""
        self.stop()
        if self._life:
            await asyncio.wait([self._life])
            self._remark("destroying container for instance")
            try:
                async with self._facilities.deletes:
                    await self._facilities.backend.destroy(self.record.guid)
            except backends.BackendError:
                self._remark("failed to destroy container for instance")
                raise
            self._remark("successfully destroyed container for instance")
            await self._held.aclose()
        self._facilities.output.end(self.record.guid)

    def _interrupt(self, reason_if_idle: str) -> None:
        self._stop.request()
        if self._life is None:
            self._complete(reason_if_idle)

    async def _live(self, request: RunRequest, cell_memory_mb: int, logger: Logger) -> None:
        try:
            runtime = await self._create(request, cell_memory_mb, logger)
            step = self._compile(request, runtime, logger)
            if not request.long_running:
                self._become_running()
            ready = self._become_running if request.long_running else ignore_ready
            error = await outcome(step, self._stop, ready)
            self._complete(str(error or ""))
        except StoppedError:
            self._complete(_STOPPED_EARLY)
        except CreateError as error:
            self._complete(str(error), retryable=True)
        except Exception as error:
            # A fault of ours must not leave the container holding its resources for ever.
            self._complete(f"internal error: {describe(error)}")
            raise

    async def _create(
        self, request: RunRequest, cell_memory_mb: int, logger: Logger
    ) -> backends.Container:
        try:
            async with self._stop.interrupts(), self._facilities.creates:
                logger.info("creating-container")
                with logger.session("containerstore-create").span() as store:
                    creation = Creation(
                        request,
                        facilities=self._facilities,
                        app_log=self._app_log,
                        logger=store.session("node-create"),
                    )
                    try:
                        runtime = await creation.create(
                            self.record.item, cell_memory_mb=cell_memory_mb, held=self._held
                        )
                    except CreateError as error:
                        store.error("failed-to-create-container", error)
                        raise
        except (CreateError, StoppedError) as error:
            logger.error("failed-creating-container", error)
            raise
        self._runtime = runtime
        self.record.network = runtime.network
        self.record.state = State.CREATED
        logger.info("succeeded-creating-container-in-garden")
        return runtime

    def _compile(self, request: RunRequest, runtime: backends.Container, logger: Logger) -> Step:
        logger.info("running-container-in-garden")
        with logger.session("containerstore-run").span() as store:
            transformer = Transformer(
                request, runtime, facilities=self._facilities, app_log=self._app_log
            )
            step = transformer.compile(store.session("node-run"), self._set_routable)
        logger.info("succeeded-running-container-in-garden")
        return step

    def _become_running(self) -> None:
        self.record.state = State.RUNNING
        self._on_change(self.record)

    def _set_routable(self, routable: bool) -> None:
        self.record.routable = routable
        if self.record.state is State.RUNNING:  # Until then the BBS has no use for it.
            self._on_change(self.record)

    def _complete(self, reason: str, *, retryable: bool = False) -> None:
        if self.record.state is not State.COMPLETED:
            self.record.state = State.COMPLETED
            reason = without_credentials(valid_text(self._verdict or reason))
            self.record.failure_reason = shorten_reason(reason)
            self.record.retryable = retryable
            self._on_change(self.record)

    def _remark(self, what: str) -> None:
        self._app_log.remark(f"Cell {self._facilities.config.cell_id} {what} {self.record.guid}")
