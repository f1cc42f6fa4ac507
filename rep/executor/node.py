"""One container's life: create, run, stop, destroy. A restarted cell joins it part-way."""

import asyncio
from collections.abc import Callable

from rep.backends import protocol as backends
from rep.base.clock import monotonic_s
from rep.base.errors import describe
from rep.base.nursery import Nursery
from rep.executor.app_log import AppLog
from rep.executor.container import Container, RunRequest, State, shorten_reason
from rep.executor.creation import Creator
from rep.executor.errors import (
    CreateError,
    FinalCreateError,
    InvalidTransitionError,
    UnknownContainerError,
)
from rep.executor.log_rate import LogRate
from rep.executor.naming import Naming
from rep.executor.registry import Registry
from rep.executor.runtime import Runtime
from rep.executor.steps.errors import LostContainerError, StepError, StoppedError
from rep.executor.steps.readiness import Routing
from rep.executor.steps.step import Step, ignore_ready
from rep.executor.steps.stop import Stop
from rep.executor.transformer import Transformer
from rep.lager.logger import Logger
from rep.model.auction import LRPItem
from rep.model.cause import Cause, CauseKind
from rep.model.config import Config
from rep.model.duration import format_duration
from rep.model.gojson import valid_text
from rep.model.records import InternalRoute
from rep.model.urls import without_credentials

_STOPPED_EARLY = "stopped-before-running"


class Node:
    """Takes one container through its states. Diego's executor has the same name for it."""

    __slots__ = (
        "_app_log",
        "_config",
        "_container",
        "_creator",
        "_naming",
        "_on_change",
        "_registry",
        "_runtime",
        "_started_at_s",
        "_stop",
        "_task",
        "_transformer",
        "journal",
        "record",
    )

    def __init__(
        self,
        record: Container,
        *,
        config: Config,
        registry: Registry,
        runtime: Runtime,
        creator: Creator,
        transformer: Transformer,
        app_log: AppLog,
        on_change: Callable[[Container, bool], None],
    ) -> None:
        """`on_change` gets the record after each change, and whether the BBS should hear of it."""
        self.record = record
        self.journal = registry.journal(record.guid)
        self._config = config
        self._registry = registry
        self._runtime = runtime
        self._creator = creator
        self._transformer = transformer
        self._app_log = app_log
        self._on_change = on_change
        self._stop = Stop()
        self._task: asyncio.Task[None] | None = None
        self._container: backends.Container | None = None
        self._naming: Naming | None = None
        self._started_at_s: float | None = None

    def save(self, *, announce: bool = False) -> None:
        """Stores the record. With `announce`, the cell also acts on the change."""
        if self.journal.writable:
            self._registry.save(self.record)
        self._on_change(self.record, announce)

    def start(self, request: RunRequest, nursery: Nursery, logger: Logger) -> None:
        """Begins to create and run a reserved container, in the background."""
        record = self.record
        if record.state is not State.RESERVED:
            raise InvalidTransitionError
        self._runtime.timings["reserve"].observe(monotonic_s() - record.reserved_at_s)
        record.state = State.INITIALIZING
        record.request = request = request.under(self._config)
        record.routable = not (request.checks and request.checks.readiness_checks)
        self.save()
        for feature in request.unsupported:
            logger.error("unsupported-feature", data={"feature": feature})
            self._app_log.complain(f"{feature} is not supported, and has no effect")
        self._note_unserved_routes()
        self._task = nursery.spawn(self._create_and_run(request, nursery, logger))

    async def restore(self) -> None:
        """Takes up a container of the cell's last run. Nothing runs until `resume`."""
        self.journal.restore(self._stop)
        if self.record.stopped or self.record.imposed_reason:
            self._stop.request()
        await self._creator.restore(self.record)

    def resume(self, nursery: Nursery, logger: Logger) -> None:
        """Carries on with a restored container, unless it is only reserved or has completed."""
        if (request := self.record.request) and self.record.state is not State.COMPLETED:
            logger = logger.session("readopt-container", {"guid": self.record.guid})
            logger.session("containerstore-initialize")
            logger.info("readopting", {"state": self.record.state.value})
            self._task = nursery.spawn(self._create_and_run(request, nursery, logger))

    def set_routes(self, routes: tuple[InternalRoute, ...]) -> None:
        """Replaces the instance's internal routes. The caller saves the record."""
        if routes != self.record.internal_routes:
            self.record.internal_routes = routes
            self._note_unserved_routes()
            if self._naming:
                self._naming.refresh()

    def stop(self) -> None:
        """Asks the steps to end, and returns at once. The container completes when they have."""
        record = self.record
        if self._container and not record.stopped and record.state is not State.COMPLETED:
            self._app_log.remark(self._about("stopping instance"))
        record.stopped = True
        self._interrupt(_STOPPED_EARLY)

    def fail(self, reason: str) -> None:
        """Ends the container for a reason that its steps cannot see, such as its disk quota."""
        self.record.imposed_reason = self.record.imposed_reason or reason
        self._interrupt(reason)

    def remark(self, what: str) -> None:
        self._app_log.remark(self._about(what))

    async def container(self) -> backends.Container:
        """The backend's container. Raises `UnknownContainerError` if none was created."""
        if self._container is None:
            if self.record.network is None:
                raise UnknownContainerError
            self._container = await self._runtime.lookup(self.record.guid)
        return self._container

    async def read(self, path: str, *, limit_bytes: int) -> bytes:
        try:
            return await self._runtime.read(await self.container(), path, limit_bytes=limit_bytes)
        except backends.BackendError as error:
            if not self.record.failed:  # A task that has failed owes no result.
                self._app_log.complain(f"Fetching the result failed: {error}")
            raise

    async def destroy(self, logger: Logger) -> None:
        """Stops and removes the container. After a `BackendError` it may still exist."""
        self.stop()
        if self._task:
            await asyncio.wait([self._task])
        if self._task or self.journal.restored:
            self._app_log.remark(self._about("destroying container for instance"))
            # Until its outcome is durable, the container is the only proof of it.
            await self._registry.commit()
            started_s = monotonic_s()
            try:
                await self._runtime.destroy(self.record.guid)
            except backends.BackendError:
                self._app_log.complain(self._about("failed to destroy container for instance"))
                raise
            if self.record.retryable:  # Its creation failed.
                missing = {"error": f"unknown handle: {self.record.guid}"}
                logger.error("container-not-found-in-garden", data=missing)
            took = {"destroy-took": format_duration(monotonic_s() - started_s)}
            logger.info("destroyed-container-in-garden", took)
            self._app_log.remark(self._about("successfully destroyed container for instance"))
            await self._creator.release(self.record, logger)
        self.discard()

    def discard(self) -> None:
        """Erases the stored record, unless it is kept for the cell's next run."""
        self._task = None  # A cancelled task would keep this node alive through its traceback.
        if self.journal.writable:
            self._app_log.end()
            self.journal.writable = False
            self._registry.erase(self.record.guid)

    def _interrupt(self, reason_if_idle: str) -> None:
        """Stops the steps. A container that has none running completes with the given reason."""
        self.save()
        if self._naming and not self._runtime.shutting_down:
            self._naming.withdraw(then=self._stop.request)
        else:
            self._stop.request()
        if self._task is None:
            self._complete(reason_if_idle)

    async def _create_and_run(self, request: RunRequest, nursery: Nursery, logger: Logger) -> None:
        """Creates the container if need be, runs its steps, and records how they ended."""
        try:
            step = await self._prepare(request, nursery, logger)
            ready = self._on_ready if request.long_running else ignore_ready
            try:
                performing = step.perform(self._stop, ready)
                del logger, step  # An instance may run for years, beside 250,000 others.
                await performing
            except StepError as error:
                self._conclude(error)
            else:
                self._conclude(None)
        except StoppedError:
            self._complete(_STOPPED_EARLY)
        except CreateError as error:
            self._complete(str(error), retryable=not isinstance(error, FinalCreateError))
        except backends.ContainerNotFoundError:
            self._conclude(LostContainerError())
        except Exception as error:
            # A fault of ours must not leave the container holding its resources for ever.
            self._complete(f"internal error: {describe(error)}")
            raise

    async def _prepare(self, request: RunRequest, nursery: Nursery, logger: Logger) -> Step:
        """Creates the container if need be, and gives the tree of steps to run in it."""
        lines_per_second = self._config.max_log_lines_per_second
        self._app_log.rate = LogRate.of(request.log_bytes_per_second, lines_per_second)
        began_s = monotonic_s()
        if self.record.state is State.INITIALIZING:
            await self._create(request, logger)
        container = await self.container()
        self._begin_naming(container, nursery)
        step = self._compile(container, began_s, logger)
        if not request.long_running:
            self._become_running()
        return step

    async def _create(self, request: RunRequest, logger: Logger) -> None:
        record = self.record
        try:
            async with self._stop.interrupts():
                await self.journal.confirmation()
                self._container = await self._creator.create(
                    record,
                    request,
                    may_exist=self.journal.restored,
                    app_log=self._app_log,
                    logger=logger,
                )
        except (CreateError, StoppedError) as error:
            logger.error("failed-creating-container", error)
            raise
        self._started_at_s = monotonic_s()
        record.network = self._container.network
        record.created_at_ns = self._app_log.clock()
        record.state = State.CREATED
        self.save()
        logger.info("succeeded-creating-container-in-garden")

    def _begin_naming(self, container: backends.Container, nursery: Nursery) -> None:
        if self._runtime.has_names and isinstance(item := self.record.item, LRPItem):
            self._naming = Naming(
                item.process_guid,
                self.record,
                container,
                runtime=self._runtime,
                nursery=nursery,
                app_log=self._app_log,
                set_routable=self._set_routable,
                restored=self._started_at_s is None,
            )
            self._naming.refresh()

    def _note_unserved_routes(self) -> None:
        runtime = self._runtime
        if self.record.internal_routes and runtime.wants_names and not runtime.has_names:
            self._app_log.complain("This backend has no names, so internal routes have no effect")

    def _compile(self, container: backends.Container, began_s: float, logger: Logger) -> Step:
        """Builds the tree of steps, under the log sessions of a first start or of a restart."""
        routing = Routing(self.record.routable, self._set_routable)

        def tree(logger: Logger, setup_since_s: float | None = None) -> Step:
            return self._transformer.compile(
                self.record,
                container,
                journal=self.journal,
                app_log=self._app_log,
                routing=self._naming.routing if self._naming else routing,
                setup_since_s=setup_since_s,
                logger=logger.flattened(),
            )

        if self._started_at_s is None:  # An earlier run created it.
            return tree(logger.session("node-resume"))
        logger.info("running-container-in-garden")
        with logger.session("containerstore-run").span() as store:
            step = tree(store.session("node-run"), began_s)
        logger.info("succeeded-running-container-in-garden")
        return step

    def _on_ready(self) -> None:
        if self._naming:
            self._naming.on_healthy(then=self._become_running)
        else:
            self._become_running()

    def _become_running(self) -> None:
        if self.record.state is not State.RUNNING:
            self._observe("start")
            self.record.state = State.RUNNING
            self.save(announce=True)

    def _set_routable(self, routable: bool) -> None:
        self.record.routable = routable
        # Until it runs, the BBS has no use for this.
        self.save(announce=self.record.state is State.RUNNING)

    def _conclude(self, error: StepError | None) -> None:
        """Completes the container with the outcome of its steps."""
        self._runtime.meter.count("ContainerCompletedCount")
        if self.journal.lost_container:
            error = LostContainerError()
        if error:
            self._complete(str(error), error.cause)
        elif self.record.request and self.record.request.long_running:
            self._complete("", Cause(CauseKind.EXITED, 0))  # For an LRP, that too is a crash.
        else:
            self._complete("")

    def _complete(
        self, reason: str, cause: Cause | None = None, *, retryable: bool = False
    ) -> None:
        """Records the container's end, once. An empty `reason` means success."""
        record = self.record
        if record.state is State.COMPLETED:
            return
        if record.imposed_reason:
            reason, cause = record.imposed_reason, None
        self._observe("run")
        record.state = State.COMPLETED
        record.failure_reason = shorten_reason(without_credentials(valid_text(reason)))
        record.failure_cause = cause
        record.retryable = retryable
        self.save(announce=True)

    def _observe(self, phase: str) -> None:
        """Adds the time since the container was created to a phase's histogram."""
        if self._started_at_s is not None:
            self._runtime.timings[phase].observe(monotonic_s() - self._started_at_s)

    def _about(self, what: str) -> str:
        """A remark on this container, in Diego's words."""
        return f"Cell {self._config.cell_id} {what} {self.record.guid}"
