"""One cell: its parts, and the order in which they start and stop."""

import asyncio
import random
import signal
from collections.abc import Coroutine
from functools import partial
from typing import Any

from rep.backends.protocol import BackendError
from rep.base.clock import ticks
from rep.base.nursery import Nursery
from rep.base.pacing import Turnstile
from rep.base.shared import SharedWork
from rep.bbs.protocol import BBS
from rep.cell.admission import Admission
from rep.cell.allocation import Allocator
from rep.cell.bulker import Bulker
from rep.cell.cleanup import Cleanup
from rep.cell.drivers import VolumeDrivers
from rep.cell.evacuator import Evacuator
from rep.cell.events import EventConsumer
from rep.cell.operation_queue import OperationQueue
from rep.cell.operations import Operations
from rep.cell.request_count import RequestCount
from rep.cell.state import StateReporter
from rep.executor.container import Container
from rep.executor.errors import UnknownContainerError
from rep.executor.executor import Executor
from rep.executor.health import HealthCheck, UnhealthyError
from rep.executor.metrics import MetricsReporter, report_capacity
from rep.executor.reapers import prune_reservations, reap_containers
from rep.executor.volumes.protocol import FindDrivers
from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait
from rep.model.auction import CellState, TaskItem, Work
from rep.model.config import Config
from rep.store.protocol import Store, commit_if_possible

_SIGNAL_NAMES = {signal.SIGINT: "interrupt", signal.SIGTERM: "terminated", signal.SIGHUP: "hangup"}


class Cell:
    """An executor, and all that connects it to an auctioneer and a BBS.

    `rep.agent.assembly.open_cell` makes one.
    """

    def __init__(
        self,
        config: Config,
        executor: Executor,
        *,
        bbs: BBS,
        admission: Admission,
        store: Store,
        find_drivers: FindDrivers,
        shared_checks: SharedWork | None,
        turnstile: Turnstile | None,
        rng: random.Random,
        rep_url: str,
        logger: Logger,
    ) -> None:
        self.config = config
        self.executor = executor
        self.bbs = bbs
        self.store = store
        self.logger = logger
        self.evacuating = asyncio.Event()
        """Set once the cell is to hand its work to other cells, and exit."""
        self.ended = asyncio.Event()
        """Set when the cell wants to exit: it has evacuated, or one of its loops has failed."""
        self.failure: BaseException | None = None
        self.signalled: signal.Signals | None = None
        """The signal that is shutting the cell down, once there is one."""
        self._admission = admission
        self._turnstile = turnstile
        self._loops = Nursery(on_error=self.abort)
        self._runners = Nursery(on_error=self.abort)
        """The loops that `shut_down` stops one by one."""
        self._jobs = Nursery(on_error=logger.internal_error)
        """Operations on single containers. If one fails, the cell goes on."""
        self._allocator = Allocator(
            executor=executor,
            admission=admission,
            store=store,
            config=config,
            rng=rng,
            closed=self._why_closed,
        )
        queue = OperationQueue(self._jobs, turnstile)
        operations = Operations(
            executor=executor, bbs=bbs, store=store, config=config, evacuating=self.evacuating
        )

        # The parts take their sessions in Diego's order, so that they get Diego's numbers.
        session = logger.session
        self.health = HealthCheck(
            executor, config, rng=rng, shared=shared_checks, logger=session("garden-healthcheck")
        )
        session("maintainer")  # Only takes its number.
        self._drivers = VolumeDrivers(find_drivers, executor, config, session("sync-drivers"))
        self._purge_logger = session("purge-mounts")
        self._capacity_logger = session("metrics-reporter")
        self._metrics_logger = session("container-metrics-reporter")
        self.metrics = MetricsReporter(executor, self._metrics_logger)
        self._pruner_logger = session("registry-pruner")
        self._reaper_logger = session("container-reaper")
        self._cleanup = Cleanup(executor, operations.store_outcome, session("evacuation-cleanup"))
        self.bulker = Bulker(
            operations,
            queue,
            config=config,
            meter=executor.runtime.meter,
            logger=session("running-bulker"),
        )
        self._events = EventConsumer(executor, operations, queue, root=logger)
        self._evacuator = Evacuator(executor, config, session("running-evacuator"))
        self._requests_logger = session("request-metrics-notifier")
        self.requests = RequestCount(config.cell_id, self._requests_logger)
        self._states = StateReporter(executor, self._drivers, config=config, rep_url=rep_url)

    async def start(self) -> None:
        """Passes a first health check, and then carries on with any restored containers."""
        config, executor = self.config, self.executor
        await self._drivers.prepare()
        self.spawn_loop(self._drivers.run())
        await self._let_start()
        await self._drivers.purge_mounts(self._purge_logger)
        if not (later := config.first_healthcheck_in_background):
            await self.health.pass_first()
        self._cleanup.start()
        every, expiry_s = partial(ticks, turnstile=self._turnstile), config.reserved_expiration_time
        for loop in (
            self._watch_health_from_first() if later else self.health.run(),
            executor.runtime.watch(self.health.recheck, self.logger),
            self.metrics.run(every(config.container_metrics_report_interval)),
            report_capacity(
                executor, self.metrics, every(config.report_interval), self._capacity_logger
            ),
            prune_reservations(executor, expiry_s, every(expiry_s / 2), self._pruner_logger),
            reap_containers(executor, every(config.container_reap_interval), self._reaper_logger),
        ):
            self.spawn_loop(loop)
        self.bulker.start(self._runners)
        await self._let_start()
        self._evacuator.start(self._runners, evacuating=self.evacuating, ended=self.ended)
        self._events.start()
        if not self._requests_logger.muted:  # Its only product is its lines.
            self.spawn_loop(self.requests.report(config.report_interval))
        executor.resume(self.logger)
        await asyncio.sleep(0)  # Lets the loops say that they have started.

    def spawn_loop(self, loop: Coroutine[Any, Any, None]) -> None:
        """Runs `loop` for as long as the cell. If it fails, the cell ends."""
        self._loops.spawn(loop)

    async def shut_down(self, cause: signal.Signals, *, hurry: asyncio.Event) -> None:
        """Stops the cell's parts, and removes every container unless `keeps_containers`.

        As in Diego, a real BBS is not told of the work that this stops. Raises `CleanupError`.
        """
        self.signalled, name = cause, _SIGNAL_NAMES[cause]
        # Nothing new may be queued: a reservation that started now would only be killed.
        self.executor.subscribe(None)
        self.bulker.suspend()
        await self._loops.close()
        await self._evacuator.stop(name)
        await self._events.stop(name, report_outcomes=not self.keeps_containers)
        await self.bulker.stop(name)
        timed_out = self.evacuating.is_set() and self.ended.is_set()
        why = "its cell's evacuation timed out" if timed_out else "its cell was shut down"
        await self._cleanup.stop(
            cause,
            keep_containers=self.keeps_containers,
            evacuating=self.evacuating.is_set(),
            hurry=hurry,
            interrupted=partial(self._admission.interrupted, reason=f"stopped because {why}"),
        )

    @property
    def keeps_containers(self) -> bool:
        """Whether a shutdown leaves them running: if so configured, or after an internal fault."""
        wanted = self.config.keep_containers_on_exit and not self.evacuating.is_set()
        return wanted or self.failure is not None

    async def commit(self) -> None:
        """Makes all changes durable. Call it before a reply that promises one, such as a stop."""
        await commit_if_possible(self.store)

    def evacuate(self) -> None:
        """Stops taking work and hands the instances back to the BBS. The cell ends once empty."""
        if not (self.evacuating.is_set() or self.signalled):
            self.evacuating.set()
            self.bulker.evacuate()

    def abort(self, error: BaseException) -> None:
        """Ends the cell, because something that it cannot do without has failed."""
        self.logger.internal_error(error)
        self.failure = error
        self.ended.set()

    async def detach(self) -> None:
        """Ends the cell's own tasks, and leaves any container as it is."""
        for nursery in (self._loops, self._runners, self._jobs):
            await nursery.close()
        await self.executor.detach()
        if self.signalled:
            self._log_stopped_loops(_SIGNAL_NAMES[self.signalled])

    def state(self, logger: Logger) -> CellState:
        return self._states.state(evacuating=self.evacuating.is_set(), logger=logger)

    def encoded_state(self) -> bytes:
        """The JSON of what `state` gave last."""
        return self._states.encoded()

    async def perform(self, work: Work, logger: Logger, *, trace_id: str = "") -> Work:
        """Reserves what fits, and gives the rest. Raises `InvalidDefinitionError`."""
        work = await self._admission.prepare(work, self.executor)
        return await self._allocator.allocate(work, logger, trace_id=trace_id)

    def refuse(self, work: Work, reason: str) -> Work:
        """Hands all the work back, as an evacuating cell does."""
        return self._allocator.refuse_all(work, reason)

    def cancel_task(self, guid: str, logger: Logger) -> None:
        """Deletes a task's container in the background. An unknown guid is only logged."""
        self._admission.cancel_task(guid)
        # Chosen now: by the time the deletion runs, the guid may have been posted again.
        # For an unknown guid, a stand-in record makes the deletion log Diego's lines.
        container = self.executor.find(guid) or Container(item=TaskItem(guid=guid), reserved_at_s=0)
        container.deleting = True
        self.executor.save(container)
        self._jobs.spawn(self._delete_task(container, logger))

    async def _watch_health_from_first(self) -> None:
        """Runs the health checks of a cell that has started without one. The first must pass."""
        try:
            await self.health.pass_first()
        except UnhealthyError as error:
            self.failure = error
            self.ended.set()
        else:
            await self.health.run()

    async def _let_start(self) -> None:
        """Gives the loop that was just spawned its first turn, if the log has them in order."""
        if self.logger.has(Trait.PARTS_START_IN_TURN):
            await asyncio.sleep(0)

    def _log_stopped_loops(self, signal_name: str) -> None:
        """Names the loops that the signal stopped. Diego stops them last, and in this order."""
        data = {"signal": signal_name}
        self._reaper_logger.info("signalled", data)
        self._pruner_logger.info("signalled", data)
        self.health.log_stop(signal_name)
        self._metrics_logger.info("signalled", data)
        self.logger.session("close-hub").info("signalled", data)
        self._capacity_logger.info("signalled")
        self._drivers.log_stop(signal_name)

    def _why_closed(self) -> str:
        """Why the cell takes no work just now, or an empty string."""
        if self.signalled:
            return "the cell is shutting down"
        if self.evacuating.is_set():
            return "the cell is evacuating"
        return self.store.problem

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
