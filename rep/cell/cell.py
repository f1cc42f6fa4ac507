"""One cell: its parts, and the order in which they start and stop."""

import asyncio
import signal
import traceback
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from rep.backends.protocol import BackendError
from rep.base.nursery import Nursery
from rep.bbs.protocol import BBS
from rep.cell.admission import Admission
from rep.cell.allocation import Allocator
from rep.cell.bulker import Bulker
from rep.cell.cleanup import clean_up
from rep.cell.drivers import FindDrivers, sync_drivers
from rep.cell.evacuator import run_evacuator
from rep.cell.operation_queue import OperationQueue
from rep.cell.operations import Operations
from rep.cell.state import StateReporter
from rep.executor.container import Container
from rep.executor.errors import UnknownContainerError
from rep.executor.executor import Executor
from rep.executor.facilities import Facilities
from rep.executor.health import HealthCheck
from rep.executor.metrics import MetricsReporter, report_capacity
from rep.executor.reapers import prune_reservations, reap_containers
from rep.executor.registry import Restored
from rep.lager.logger import Logger
from rep.model.auction import CellState, Resources, TaskItem, Work
from rep.store.protocol import commit_if_possible

_SIGNAL_NAMES = {signal.SIGINT: "interrupt", signal.SIGTERM: "terminated", signal.SIGHUP: "hangup"}
_LAST_REPORTS_S = 3

# In Diego's order, so that they get Diego's numbers.
_SESSIONS = (
    "maintainer",
    "sync-drivers",
    "metrics-reporter",
    "container-metrics-reporter",
    "registry-pruner",
    "container-reaper",
    "evacuation-cleanup",
    "running-bulker",
    "event-consumer",
    "operation-stream",
    "running-evacuator",
)


class Cell:
    def __init__(
        self,
        total: Resources,
        *,
        facilities: Facilities,
        bbs: BBS,
        admission: Admission,
        rep_url: str,
        logger: Logger,
    ) -> None:
        self.config = config = facilities.config
        self.logger = logger
        self.evacuating = asyncio.Event()
        self.ended = asyncio.Event()
        """Set when the cell wants to exit: it has evacuated, or one of its loops has failed."""
        self.failure: BaseException | None = None
        self.signalled: signal.Signals | None = None
        """Set once the cell is shutting down."""
        self.facilities = facilities
        self.bbs = bbs
        self._backend = facilities.backend
        self._admission = admission
        self._loops = Nursery(on_error=self.abort)
        self._jobs = Nursery(on_error=self._on_error)
        self._lives = Nursery(on_error=self._on_error)
        self.executor = executor = Executor(total, facilities=facilities, nursery=self._lives)
        self._states = StateReporter(executor, config=config, rep_url=rep_url)
        self._allocator = Allocator(
            executor=executor,
            admission=admission,
            store=facilities.store,
            config=config,
            rng=facilities.rng,
            closed=self._why_closed,
        )
        self._queue = OperationQueue(self._jobs)
        self._operations = Operations(
            executor=executor,
            bbs=bbs,
            store=facilities.store,
            config=config,
            evacuating=self.evacuating,
        )
        self.health = HealthCheck(executor, facilities, logger.session("garden-healthcheck"))
        self._sessions = {name: logger.session(name) for name in _SESSIONS}
        self.bulker = Bulker(
            self._operations, self._queue, config=config, logger=self._sessions["running-bulker"]
        )
        self.metrics = MetricsReporter(
            executor, self._backend, self._sessions["container-metrics-reporter"]
        )

    async def start(self, find_drivers: FindDrivers, restored: list[Restored]) -> None:
        await self.executor.restore(restored)
        paths = [path for path in self.config.volman_driver_paths.split(":") if path]
        self.spawn_loop(
            sync_drivers(find_drivers, paths=paths, logger=self._sessions["sync-drivers"])
        )
        await self.health.pass_first()
        self._sessions["evacuation-cleanup"].info("started")
        for loop in self._background():
            self.spawn_loop(loop)
        with (
            self._sessions["event-consumer"].span(last="started"),
            self._sessions["operation-stream"].span("subscribing", "succeeded-subscribing"),
        ):
            self.executor.subscribe(self._on_event)
        self.executor.resume(self.logger)
        await asyncio.sleep(0)  # Lets the loops say that they have started.

    def spawn_loop(self, loop: Coroutine[Any, Any, None]) -> None:
        """Runs `loop` for as long as the cell. If it fails, the cell ends."""
        self._loops.spawn(loop)

    async def shut_down(self, cause: signal.Signals, *, hurry: asyncio.Event) -> None:
        """Removes every container, unless it keeps them. As in Diego, the BBS hears nothing."""
        self.signalled = cause
        self.executor.subscribe(None)
        await self._loops.close()
        if not self.keeps_containers:
            await self._report_outcomes()
        await self._jobs.close()
        named = {"signal": _SIGNAL_NAMES[cause]}
        if not self.ended.is_set():
            self._sessions["running-evacuator"].info("signaled", named)
        self._sessions["running-evacuator"].info("finished")
        for name in ("event-consumer", "running-bulker"):
            self._sessions[name].info("received-signal", named)
            self._sessions[name].info("finished")
        logger = self._sessions["evacuation-cleanup"]
        logger.info("signalled", {"signal": cause.value})
        try:
            if self.keeps_containers:
                logger.info("keeping-containers", {"count": len(self.executor.containers())})
            else:
                await clean_up(
                    self.executor,
                    self._backend,
                    self.facilities.runtime,
                    seal=self._operations.seal,
                    hurry=hurry,
                    logger=logger,
                )
        finally:
            logger.info("complete")

    @property
    def keeps_containers(self) -> bool:
        """For the next run. A fault of the cell's own is no reason to stop a workload."""
        wanted = self.config.keep_containers_on_exit and not self.evacuating.is_set()
        return wanted or self.failure is not None

    async def commit(self) -> None:
        """Comes before a reply that promises something, such as a stop."""
        await commit_if_possible(self.facilities.store)

    def evacuate(self) -> None:
        if not (self.evacuating.is_set() or self.signalled):
            self.evacuating.set()
            self.bulker.evacuate()

    def abort(self, error: BaseException) -> None:
        """Ends the cell, because something that it cannot do without has failed."""
        self._on_error(error)
        self.failure = error
        self.ended.set()

    async def detach(self) -> None:
        """Ends the cell's own tasks, and leaves any container as it is."""
        for nursery in (self._loops, self._jobs, self._lives):
            await nursery.close()

    def state(self, logger: Logger) -> CellState:
        return self._states.state(evacuating=self.evacuating.is_set(), logger=logger)

    def encoded_state(self, logger: Logger) -> bytes:
        return self._states.encoded(evacuating=self.evacuating.is_set(), logger=logger)

    async def perform(self, work: Work, logger: Logger, *, trace_id: str = "") -> Work:
        """Gives the work that was refused. Raises `InvalidDefinitionError`."""
        work = await self._admission.prepare(work, self.executor)
        return await self._allocator.allocate(work, logger, trace_id=trace_id)

    def cancel_task(self, guid: str, logger: Logger) -> None:
        self._admission.cancel_task(guid)
        # Chosen now: by the time the deletion runs, the guid may have been posted again.
        container = self.executor.find(guid) or Container(item=TaskItem(guid=guid), reserved_at_s=0)
        container.deleting = True
        self.executor.save(container)
        self._jobs.spawn(self._delete_task(container, logger))

    def _why_closed(self) -> str:
        if self.signalled:
            return "the cell is shutting down"
        if self.evacuating.is_set():
            return "the cell is evacuating"
        return self.facilities.store.problem

    async def _delete_task(self, container: Container, logger: Logger) -> None:
        logger.info("deleting-container")
        try:
            await self.executor.delete(container, logger)
        except UnknownContainerError:
            logger.info("container-not-found")
        except BackendError as error:
            logger.error("failed-deleting-container", error)
        else:
            logger.info("succeeded-deleting-container")

    def _background(self) -> list[Coroutine[Any, Any, None]]:
        config, executor, sessions = self.config, self.executor, self._sessions
        return [
            self.health.run(),
            self.facilities.runtime.watch(self.health.recheck, self.logger),
            self.metrics.run(config.container_metrics_report_interval),
            report_capacity(
                executor, interval_s=config.report_interval, logger=sessions["metrics-reporter"]
            ),
            prune_reservations(
                executor,
                expiry_s=config.reserved_expiration_time,
                logger=sessions["registry-pruner"],
            ),
            reap_containers(
                executor,
                self._backend,
                interval_s=config.container_reap_interval,
                logger=sessions["container-reaper"],
            ),
            self.bulker.run(),
            self._evacuate(),
        ]

    async def _report_outcomes(self) -> None:
        """Those of tasks that have ended already, while their results can still be read."""
        owed = [container for container in self.executor.containers() if container.owes_outcome]
        for container in owed:
            self._on_event(container)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPORTS_S):
                for container in owed:
                    await self._queue.idle(container.guid)

    async def _evacuate(self) -> None:
        logger = self._sessions["running-evacuator"]
        await run_evacuator(
            self.executor, evacuating=self.evacuating, config=self.config, logger=logger
        )
        self.ended.set()

    def _on_event(self, container: Container) -> None:
        self._queue.push(
            container.guid, self._operations.for_container(container.guid, self.logger)
        )

    def _on_error(self, error: BaseException) -> None:
        trace = "".join(traceback.format_exception(error, limit=-3, chain=False))
        self.logger.error("internal-error", error, {"trace": trace})
