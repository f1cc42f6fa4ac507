"""The embedded BBS: puts its parts together, and names what callers may use."""

import asyncio
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from rep.base.clock import Clock, ticks
from rep.bbs.clients import AuctioneerClient, CellClient
from rep.bbs.embedded import lrp_rules
from rep.bbs.embedded.actual_records import ActualRecords
from rep.bbs.embedded.callbacks import CallbackClient
from rep.bbs.embedded.convergence import Convergence
from rep.bbs.embedded.desired_records import DesiredRecords
from rep.bbs.embedded.events import Hub
from rep.bbs.embedded.instances import Instances
from rep.bbs.embedded.lrps import LRPs
from rep.bbs.embedded.order import Order
from rep.bbs.embedded.outbox import Outbox
from rep.bbs.embedded.reports import Reports
from rep.bbs.embedded.task_records import TaskRecords
from rep.bbs.embedded.tasks import Tasks
from rep.bbs.embedded.timers import Timers
from rep.bbs.embedded.updates import Updates
from rep.bbs.errors import InvalidRequestError, RefusedError, ResourceExistsError
from rep.lager.logger import Logger
from rep.lager.render import silent_logger
from rep.model.auction import Item, TaskItem
from rep.model.definitions import DesiredLRP
from rep.model.desire_validation import in_diegos_words, validate_desire
from rep.model.placement import rules_of
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey, Task
from rep.model.validation import InvalidDefinitionError
from rep.model.versions import FIRST_VERSION, NO_PINS, Pins, VersionTag
from rep.store.null import NoStore
from rep.store.protocol import Store

CONVERGE_INTERVAL_S = 30


class EmbeddedBBS:
    """Diego's BBS, inside this process: the records of tasks and LRPs, and their rules.

    With no `auctioneer`, as under `rep serve`, it is *bare*: it moves and restarts nothing.
    Clients' operations are synchronous, and raise `RefusedError`. None waits for the store.
    One that changes many instances returns before it has reached them all: see `caught_up`.
    """

    errors = 0
    """How many calls have gone unanswered: within one process, none."""

    def __init__(
        self,
        *,
        clock: Clock,
        rng: random.Random,
        store: Store | None = None,
        logger: Logger | None = None,
        auctioneer: AuctioneerClient | None = None,
        cells: CellClient | None = None,
        callbacks: CallbackClient | None = None,
    ) -> None:
        store = store or NoStore()
        logger = logger or silent_logger()
        self._hub = hub = Hub(logger)
        self._timers = Timers(clock)
        self._to_cells, self._to_owners = Outbox(logger), Outbox(logger)
        self._task_records = TaskRecords(store, hub)
        desired, actuals = DesiredRecords(store, hub, clock), ActualRecords(store, hub)
        self._order = order = Order(
            desired, actuals, self._task_records, hub=hub, clock=clock, timers=self._timers
        )
        self._tasks = tasks = Tasks(
            self._task_records,
            order=order,
            clock=clock,
            logger=logger,
            auctioneer=auctioneer,
            cells=cells,
            to_cells=self._to_cells,
            callbacks=callbacks,
            to_owners=self._to_owners,
        )
        self._instances = instances = Instances(
            desired,
            actuals,
            order=order,
            store=store,
            hub=hub,
            clock=clock,
            rng=rng,
            logger=logger,
            timers=self._timers,
            auctioneer=auctioneer,
            cells=cells,
            to_cells=self._to_cells,
        )
        order.release_lrp, order.release_task = instances.release, tasks.release
        updates = Updates(desired, actuals, instances.backlog, cells=cells, to_cells=self._to_cells)
        lrps = LRPs(instances, updates, check=self.check)
        self._reports = reports = Reports(instances, updates, hub)
        self._convergence = Convergence(instances, updates, tasks, self._task_records, logger)
        for guid in list(desired.lrps):
            instances.note_vacancy(guid)

        # The records, to read only.
        self.bare = instances.bare
        self.tasks = self._task_records.all
        self.tasks_by_cell = self._task_records.by_cell
        self.desired = desired.lrps
        self.desires = desired.desires
        self.last_good = desired.last_good
        self.has_served = instances.trials.has_served
        self.standby_at = instances.standby_at
        self.awaited = order.awaited
        self.holds_instance = order.holds
        self.holds_task = order.holds_task
        self.watch = desired.watch
        self.wants = desired.wants
        self.actuals = actuals.ordinary
        self.instance_counts = actuals.counts
        self.stop_counts = instances.stops.counts
        self.cells = self._convergence.cells
        self.actual_lrps = actuals.find
        self.outdated = instances.rolls.outdated
        self.domains = desired.domains
        self.listen = hub.listen
        self.subscribe = hub.subscribe
        self.tracing = hub.tracing

        # For clients.
        self.cancel_task = tasks.cancel
        self.resolving_task = tasks.resolving
        self.delete_task = tasks.delete
        self.desire_lrp = lrps.desire
        self.desire_instance = lrps.desire_instance
        self.update_lrp = lrps.update
        self.redefine_lrp = lrps.redefine
        self.restart_lrp = lrps.restart
        self.remove_lrp = lrps.remove
        self.retire_actual_lrp = lrps.retire
        self.replace_instance = lrps.replace_instance
        self.caught_up = instances.backlog.caught_up
        self.upsert_domain = desired.upsert_domain

        # For the cluster and its auctioneer.
        self.add_cell = self._convergence.add_cell
        self.remove_cell = self._convergence.remove_cell
        self.converge = self._convergence.converge
        self.auction_unplaced = self._convergence.auction_unplaced
        self.fail_task = tasks.fail
        self.drain_while = instances.stops.drain_while
        self.adopt_task = tasks.adopt
        self.on_unplaced: Callable[[str, int | None], None] | None = None
        """Told the guid, and an instance's index, of each report of work that found no cell.

        A repeated report makes no event, so listening to those is not enough.
        """

        # For cells: the `BBS` protocol.
        self.tasks_on = tasks.on_cell
        self.task = tasks.get
        self.start_task = tasks.start
        self.complete_task = tasks.complete
        self.desired_lrp = lrps.get
        self.fallback_lrp = lrps.fallback
        self.actual_lrps_on = reports.on_cell
        self.claim_actual_lrp = reports.claim
        self.start_actual_lrp = reports.start
        self.crash_actual_lrp = self.evacuate_crashed_actual_lrp = reports.crash
        self.remove_actual_lrp = self.evacuate_stopped_actual_lrp = reports.remove
        self.remove_evacuating_actual_lrp = reports.remove
        self.evacuate_claimed_actual_lrp = reports.evacuate_claimed
        self.evacuate_running_actual_lrp = reports.evacuate_running

    def caller(self, logger: Logger, trace_id: str = "") -> Self:
        return self

    async def run(self) -> None:
        """Resumes, converges, keeps deadlines and makes the outgoing calls, until cancelled."""
        try:
            self._convergence.resume()
            async with asyncio.TaskGroup() as group:
                for part in (
                    self._timers,
                    self._instances.backlog,
                    self._to_cells,
                    self._to_owners,
                ):
                    group.create_task(part.run())
                async for _ in ticks(CONVERGE_INTERVAL_S):
                    self.converge()
        finally:
            self._hub.end_subscriptions()

    def check(self, definition: Task | DesiredLRP) -> None:
        """Validates a definition, and raises the `InvalidRequestError` that desiring it would."""
        try:
            validate_desire(definition)
            rules_of(definition)
        except InvalidDefinitionError as error:
            raise InvalidRequestError(str(error), diegos_text=in_diegos_words(error)) from error

    def tag(self, guid: str, *, is_task: bool) -> VersionTag:
        """The version of a task or an LRP that exists."""
        return (
            self._task_records.tags.get(guid, FIRST_VERSION) if is_task else self.desires[guid].tag
        )

    def pin(self, guid: str, pins: Pins, *, is_task: bool) -> None:
        """Changes what the present version pins, and restarts nothing."""
        tag = replace(self.tag(guid, is_task=is_task), pins=pins)
        if is_task:
            self._task_records.set_tag(guid, tag)
        else:
            self._instances.desired.amend(replace(self.desires[guid], tag=tag))

    def pins(self, guid: str, index: int | None = None) -> Pins:
        if index is None:
            return self.tag(guid, is_task=True).pins
        version = self.standby_at(guid, index) or self.desires.get(guid)
        return version.tag.pins if version else NO_PINS

    def desire_task(
        self, task: Task, trace_id: str = "", *, strict: bool = False, tag: VersionTag | None = None
    ) -> None:
        """Adds a task, to be placed and run.

        Unless `strict`, a bare BBS does not validate it, and lets it replace one with its guid.
        """
        if strict or not self.bare:
            self.check(task)
            if task.task_guid in self.tasks:
                raise ResourceExistsError
        self._tasks.desire(task, trace_id, tag)

    def adopt_lrp(self, desired: DesiredLRP, placed: Mapping[int, ActualLRPInstanceKey]) -> None:
        """Adds an LRP whose indexes in `placed` have a cell already, and so get no auction."""
        instances = self._instances
        for index, instance in placed.items():
            key = ActualLRPKey(desired.process_guid, index, desired.domain)
            record = instances.transitions.new_record(key)
            instances.actuals.put(lrp_rules.claim(record, instance, instances.clock()), 0)
        self.desire_lrp(desired)

    def fail_actual_lrp(self, key: ActualLRPKey, error: str) -> None:
        if self.on_unplaced:
            self.on_unplaced(key.process_guid, key.index)
        self._reports.fail(key, error)

    async def reject_task(self, guid: str, reason: str) -> None:
        if self.on_unplaced:
            self.on_unplaced(guid, None)
        await self._tasks.reject(guid, reason)

    def withdraw(self, item: Item, reason: str) -> None:
        """Undoes the admission of a `/work` item that the cell could not keep."""
        if isinstance(item, TaskItem):
            with suppress(RefusedError):
                self._tasks.fail(item.guid, reason)
            return
        actual = self._instances.actuals.get(item.process_guid, item.index)
        if actual and actual.instance_guid in ("", item.instance_guid):
            self._instances.gone(item.key, actual.instance_key)

    def clear(self) -> None:
        """Forgets all work, and stops none of it."""
        for guid in list(self.tasks):
            self._task_records.delete(guid)
        for guid in list(self.desired):
            self._instances.rolls.end(guid)
            self._instances.trials.forget(guid)
            self._instances.desired.forget(guid)
        for actual in self.actual_lrps():
            self._instances.gone(actual.key, actual.instance_key)
