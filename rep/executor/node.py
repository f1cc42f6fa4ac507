"""One container's life: create, run, stop, destroy. A restarted cell joins it part-way."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from rep.backends import protocol as backends
from rep.base.clock import monotonic_s
from rep.base.errors import describe
from rep.base.nursery import Nursery
from rep.executor.app_log import AppLog
from rep.executor.container import Container, RunRequest, State, shorten_reason
from rep.executor.creation import CreateError, create_container
from rep.executor.errors import InvalidTransitionError, UnknownContainerError
from rep.executor.facilities import Facilities
from rep.executor.log_rate import LogRate
from rep.executor.steps.errors import MISSING_CONTAINER, StoppedError
from rep.executor.steps.journal import Mark
from rep.executor.steps.readiness import Routing
from rep.executor.steps.step import Step, ignore_ready, outcome
from rep.executor.steps.stop import Stop
from rep.executor.transformer import Transformer
from rep.lager.logger import Logger
from rep.model.gojson import valid_text
from rep.model.urls import without_credentials
from rep.store.protocol import commit_if_possible

_STOPPED_EARLY = "stopped-before-running"


class Node:
    __slots__ = (
        "_app_log",
        "_facilities",
        "_held",
        "_life",
        "_on_change",
        "_runtime",
        "_started_at_s",
        "_stop",
        "journal",
        "record",
    )

    def __init__(
        self, record: Container, *, facilities: Facilities, on_change: Callable[[Container], None]
    ) -> None:
        self.record = record
        self.journal = facilities.registry.journal(record.guid)
        self._facilities = facilities
        self._on_change = on_change
        self._app_log = AppLog(facilities.output, record.guid)
        self._stop = Stop()
        self._held: AsyncExitStack | None = None
        self._life: asyncio.Task[None] | None = None
        self._runtime: backends.Container | None = None
        self._started_at_s: float | None = None

    def save(self) -> None:
        self._facilities.revision += 1
        if self.journal.writable:
            self._facilities.registry.save(self.record)

    def start(
        self, request: RunRequest, *, cell_memory_mb: int, nursery: Nursery, logger: Logger
    ) -> None:
        record, facilities = self.record, self._facilities
        if record.state is not State.RESERVED:
            raise InvalidTransitionError
        facilities.timings["reserve"].observe(monotonic_s() - record.reserved_at_s)
        record.state = State.INITIALIZING
        record.request = request = request.under(facilities.config)
        record.routable = not (request.checks and request.checks.readiness_checks)
        facilities.registry.save_request(record.guid, request)
        self.save()
        for feature in request.unsupported:
            logger.error("unsupported-feature", data={"feature": feature})
            self._app_log.remark(f"{feature} is not supported, and has no effect")
        self._life = nursery.spawn(self._live(request, cell_memory_mb, logger))

    async def restore(self, marks: dict[str, Mark]) -> None:
        self.journal.restore(marks, self._stop)
        if self.record.stopped or self.record.verdict:
            self._stop.request()
        if self.record.directories:
            self._held = AsyncExitStack()
            for path in self.record.directories:
                hold = self._facilities.transfers.hold_directory(Path(path))
                await self._held.enter_async_context(hold)

    def resume(self, *, cell_memory_mb: int, nursery: Nursery, logger: Logger) -> None:
        if (request := self.record.request) and self.record.state is not State.COMPLETED:
            logger = logger.session("readopt-container", {"guid": self.record.guid})
            logger.session("containerstore-initialize")
            logger.info("readopting", {"state": self.record.state.value})
            self._life = nursery.spawn(self._live(request, cell_memory_mb, logger))

    def stop(self) -> None:
        """Returns at once. The container completes when its steps have ended."""
        if self._runtime and not self.record.stopped and self.record.state is not State.COMPLETED:
            self._remark("stopping instance")
        self.record.stopped = True
        self._interrupt(_STOPPED_EARLY)

    def fail(self, reason: str) -> None:
        """Ends the container for a cause that its steps cannot see."""
        self.record.verdict = self.record.verdict or reason
        self._interrupt(reason)

    async def container(self) -> backends.Container:
        if self._runtime is None:
            if self.record.network is None:
                raise UnknownContainerError
            backend, guid = self._facilities.backend, self.record.guid
            self._runtime = await self._facilities.runtime.patiently(lambda: backend.lookup(guid))
        return self._runtime

    async def read(self, path: str, *, limit_bytes: int) -> bytes:
        try:
            async with self._facilities.reads:
                container = await self.container()
                return await self._facilities.runtime.patiently(
                    lambda: container.read(path, limit_bytes=limit_bytes)
                )
        except backends.BackendError as error:
            self._app_log.remark(f"Fetching the result failed: {error}")
            raise

    async def destroy(self) -> None:
        """Raises `BackendError` if the runtime container may still exist."""
        facilities, guid = self._facilities, self.record.guid
        self.stop()
        if self._life:
            await asyncio.wait([self._life])
        if self._life or self.journal.restored:
            self._remark("destroying container for instance")
            # Until its outcome is durable, the container is the only proof of it.
            await commit_if_possible(facilities.store)
            try:
                async with facilities.deletes:
                    with facilities.timings["destroy"].timing():
                        await facilities.runtime.patiently(lambda: facilities.backend.destroy(guid))
            except backends.BackendError:
                self._remark("failed to destroy container for instance")
                raise
            self._remark("successfully destroyed container for instance")
        if self._held:
            await self._held.aclose()
        self.discard()

    def discard(self) -> None:
        self._life = None  # If it was cancelled, it holds this node by its traceback.
        self._facilities.revision += 1
        if self.journal.writable:  # Else the record is kept, and the next run carries on.
            self._facilities.output.end(self.record.guid)
            self.journal.writable = False
            self._facilities.registry.erase(self.record.guid, self.journal.addresses)

    def _interrupt(self, reason_if_idle: str) -> None:
        self.save()
        self._stop.request()
        if self._life is None:
            self._complete(reason_if_idle)

    async def _live(self, request: RunRequest, cell_memory_mb: int, logger: Logger) -> None:
        config = self._facilities.config
        if rate := LogRate.of(request.log_bytes_per_second, config.max_log_lines_per_second):
            self._app_log = AppLog(self._facilities.output, self.record.guid, rate)
        try:
            if self.record.state is State.INITIALIZING:
                await self._create(request, cell_memory_mb, logger)
            step = self._compile(request, await self.container(), logger)
            del logger  # An instance may run for years, beside 250,000 others.
            if not request.long_running:
                self._become_running()
            ready = self._become_running if request.long_running else ignore_ready
            error = await outcome(step, self._stop, ready)
            lost = self.journal.has_error(MISSING_CONTAINER)
            self._complete(MISSING_CONTAINER if lost else str(error or ""))
        except StoppedError:
            self._complete(_STOPPED_EARLY)
        except CreateError as error:
            self._complete(str(error), retryable=True)
        except backends.ContainerNotFoundError:
            self._complete(MISSING_CONTAINER)
        except Exception as error:
            # A fault of ours must not leave the container holding its resources for ever.
            self._complete(f"internal error: {describe(error)}")
            raise

    async def _create(self, request: RunRequest, cell_memory_mb: int, logger: Logger) -> None:
        if request.cached_dependencies:
            self._held = self._held or AsyncExitStack()
        try:
            async with self._stop.interrupts():
                await self.journal.confirmation()
                self._runtime, directories = await create_container(
                    request,
                    self.record.item,
                    facilities=self._facilities,
                    cell_memory_mb=cell_memory_mb,
                    held=self._held,
                    maybe_exists=self.journal.restored,
                    app_log=self._app_log,
                    logger=logger,
                )
        except (CreateError, StoppedError) as error:
            logger.error("failed-creating-container", error)
            raise
        self._started_at_s = monotonic_s()
        self.record.network = self._runtime.network
        self.record.directories = directories
        self.record.state = State.CREATED
        self.save()
        logger.info("succeeded-creating-container-in-garden")

    def _compile(self, request: RunRequest, runtime: backends.Container, logger: Logger) -> Step:
        transformer = Transformer(
            request,
            runtime,
            facilities=self._facilities,
            journal=self.journal,
            app_log=self._app_log,
        )
        routing = Routing(self.record.routable, self._set_routable)
        if self._started_at_s is None:
            return transformer.compile(logger.session("node-resume"), routing)
        logger.info("running-container-in-garden")
        with logger.session("containerstore-run").span() as store:
            step = transformer.compile(store.session("node-run"), routing)
        logger.info("succeeded-running-container-in-garden")
        return step

    def _become_running(self) -> None:
        if self.record.state is not State.RUNNING:
            self._observe("start")
            self.record.state = State.RUNNING
            self._changed()

    def _set_routable(self, routable: bool) -> None:
        self.record.routable = routable
        self.save()
        if self.record.state is State.RUNNING:  # Until then the BBS has no use for it.
            self._on_change(self.record)

    def _complete(self, reason: str, *, retryable: bool = False) -> None:
        record = self.record
        if record.state is not State.COMPLETED:
            self._observe("run")
            record.state = State.COMPLETED
            reason = without_credentials(valid_text(record.verdict or reason))
            record.failure_reason = shorten_reason(reason)
            record.retryable = retryable
            self._changed()

    def _changed(self) -> None:
        self.save()
        self._on_change(self.record)

    def _observe(self, phase: str) -> None:
        if self._started_at_s is not None:
            self._facilities.timings[phase].observe(monotonic_s() - self._started_at_s)

    def _remark(self, what: str) -> None:
        self._app_log.remark(f"Cell {self._facilities.config.cell_id} {what} {self.record.guid}")
