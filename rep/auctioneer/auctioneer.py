"""The auctioneer of `rep up`: decides when there is an auction, and of what."""

import asyncio
import random
import traceback
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from rep.auctioneer import queries
from rep.auctioneer.auction import Auction
from rep.auctioneer.balancer import Balancer
from rep.auctioneer.cluster_view import ClusterView
from rep.auctioneer.commit import Commit
from rep.auctioneer.global_services import rescale
from rep.auctioneer.history import History
from rep.auctioneer.jobs import TASK, Job, Key
from rep.auctioneer.plugins.registry import Registry
from rep.auctioneer.rule_index import RuleIndex
from rep.base.clock import Clock, ticks
from rep.base.pacing import paced_batches
from rep.base.retry import backoff
from rep.bbs.clients import CellClient
from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import CONVERGE_INTERVAL_S, EmbeddedBBS
from rep.lager.logger import Logger
from rep.model.auction import LRPStartRequest, TaskItem
from rep.model.definitions import DesiredLRP
from rep.model.explanation import Explanation, PluginInfo
from rep.model.guids import new_guid
from rep.model.placement_settings import PlacementSettings
from rep.model.records import Task, TaskState

_LEAST_PAUSE_S = 0.05
_PAUSE_PER_CONTAINER_S = 2e-6
_PAUSE_PER_JOB_S = 50e-6
"""Retries are spaced by the size of the last auction, so they take a bounded share of the time."""
_FIRST_RECHECK_S = 0.25
_WAIT_FOR_AUCTION_S = 2


class Auctioneer:
    """Queues requests to place work, holds one auction at a time, and retries what failed.

    It is the `AuctioneerClient` of the BBS, the database of desired and running work. Make the BBS
    with it, and then pass the BBS to `attach`. Cells for which `address_of` gives one address share
    its host ports.
    """

    def __init__(
        self,
        cells: CellClient,
        settings: PlacementSettings,
        *,
        clock: Clock,
        rng: random.Random,
        logger: Logger,
        address_of: Callable[[str], str] | None = None,
    ) -> None:
        self._plugins = plugins = Registry(settings)
        self._make_view = partial(
            ClusterView,
            cells=cells,
            plugins=plugins,
            settings=settings,
            address_of=address_of or str,
            clock=clock,
            rng=rng,
            logger=logger,
        )
        self._history = History()
        self._queue: dict[Key, None] = {}
        """The work for the next auction. Bounded, since each key is that of a BBS record."""
        self._trace_id = ""
        self._undecided: dict[Key, None] = {}
        """Work to look at again soon: see `Commit.undecided`."""
        self._globals: dict[str, None] = {}
        """The guids of the global services."""
        self._recount = False
        """Whether the next auction must rescale the global services."""
        self._wake, self._room_freed, self._has_undecided = (
            asyncio.Event(),
            asyncio.Event(),
            asyncio.Event(),
        )
        self._next_over = asyncio.Event()
        """Set when the next auction ends, as `_current_over` is for the one under way."""
        self._current_over: asyncio.Event | None = None
        self._pause_s = _LEAST_PAUSE_S

    def attach(self, bbs: EmbeddedBBS) -> None:
        """Connects to the BBS and follows its events. Call it before `run`."""
        self._view = view = self._make_view(bbs=bbs, rule_index=RuleIndex(bbs))
        balancing = view.settings.balancer
        self._balancer = balancing and Balancer(view, balancing)
        self._globals = {g: None for g, rules in view.rule_index.lrps.items() if rules.is_global}
        bbs.listen(self._note)

    async def run(self) -> None:
        """Holds auctions until cancelled."""
        try:
            if not self._plugins.loaded:
                await self.load_plugins()
            async with asyncio.TaskGroup() as group:
                group.create_task(self._retry())
                group.create_task(self._recheck())
                group.create_task(self._watch_cells())
                if self._balancer:
                    group.create_task(self._balance(self._balancer))
                while True:
                    await self._wake.wait()
                    self._wake.clear()
                    self._current_over, self._next_over = self._next_over, asyncio.Event()
                    await self._logging_errors(self._hold_auction())
                    self._current_over.set()
                    self._current_over = None
        finally:
            await self._plugins.close()

    def request_lrp_auctions(self, starts: Sequence[LRPStartRequest], trace_id: str = "") -> None:
        self._request(((s.process_guid, i) for s in starts for i in s.indices), trace_id)

    def request_task_auctions(self, tasks: Sequence[TaskItem], trace_id: str = "") -> None:
        self._request(((task.guid, TASK) for task in tasks), trace_id)

    def room_appeared(self) -> None:
        """Retries waiting work and rescales global services: a cell came, went or is evacuating."""
        self._recount = bool(self._globals)
        self.container_gone()

    def container_gone(self) -> None:
        """Retries waiting work, since a container has freed its room."""
        if self._history.waiting or self._undecided or self._recount or self._current_over:
            self._room_freed.set()

    def reason(self, guid: str) -> str:
        """Says why the task, or some instance of the LRP, has no cell. Empty if it has one."""
        for index in self._history.waiting_indexes.get(guid, ()):
            if not (outcome := self._history.waiting[guid, index]).may_be_a_race:
                return outcome.error
        nowhere = guid in self._globals and not self._view.bbs.desired[guid].instances
        return "no cell matches this global service" if nowhere else ""

    async def explain(self, guid: str, index: int | None = None) -> Explanation:
        """Says why a task or an instance is where it is, or why it is unplaced.

        Work that was just desired gets its auction first. Raises `ResourceNotFoundError`.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_FOR_AUCTION_S):
                await self._caught_up()
        return await queries.explain(self._view, self._history, guid, index)

    async def plan(self, definitions: Sequence[DesiredLRP | Task]) -> list[Explanation]:
        """Says where work would go, without placing it. Raises `InvalidRequestError`."""
        return await queries.plan(self._view, definitions)

    async def stranded(self, cell_id: str) -> dict[Key, str]:
        """Says which of a cell's instances no other cell would take, and why."""
        return await queries.stranded(self._view, cell_id)

    @property
    def plugins(self) -> list[PluginInfo]:
        return self._plugins.listing()

    async def load_plugins(self) -> list[PluginInfo]:
        """Reloads the plug-in directory. On a `PluginError`, those in use stay as they were."""
        view = self._view
        data = {"request-id": new_guid(view.rng)}
        await self._plugins.load(view.logger.session("load-plugins", data))
        self.room_appeared()
        return self.plugins

    def _request(self, keys: Iterable[Key], trace_id: str = "") -> None:
        self._queue.update(dict.fromkeys(keys))
        self._trace_id = self._trace_id or trace_id
        self._wake.set()

    async def _caught_up(self) -> None:
        """Waits until all that has been requested so far has had its auction."""
        if over := self._next_over if self._wake.is_set() else self._current_over:
            await over.wait()

    async def _hold_auction(self) -> None:
        view, keys, self._queue = self._view, self._queue, {}
        trace_id, self._trace_id = self._trace_id, ""
        recount, self._recount = self._recount, False
        if not (recount or any(map(view.is_unplaced, keys))):
            return
        snapshot = await view.snapshot(trace_id)
        logger = view.session("auction", snapshot)
        if self._globals:
            rescale(view, snapshot, list(self._globals), logger)
        # Requests made meanwhile wait for the next: this snapshot may miss room made for them.
        jobs: list[Job] = []
        async for batch in paced_batches(keys):
            jobs += view.jobs(filter(view.is_unplaced, batch), snapshot)
        pause_s = snapshot.size * _PAUSE_PER_CONTAINER_S + len(jobs) * _PAUSE_PER_JOB_S
        self._pause_s = max(_LEAST_PAUSE_S, pause_s)
        if not jobs:
            return
        auction = Auction(snapshot, jobs, plugins=self._plugins, logger=logger)
        await auction.run(
            (self._balancer.preferences if self._balancer else {}) | self._history.preferences()
        )
        commit = Commit(auction, view, self._history, logger)
        await commit.run()
        if commit.undecided:
            self._undecided.update(dict.fromkeys(commit.undecided))
            self._has_undecided.set()
        if snapshot.reserved:
            logger.info("placed", {"count": len(snapshot.reserved), "of": len(jobs)})
            if any(map(view.rule_index.needs_other_work, self._history.waiting_indexes)):
                self._room_freed.set()

    async def _retry(self) -> None:
        """Auctions the waiting work again whenever room is freed."""
        while True:
            await self._room_freed.wait()
            await self._caught_up()  # What fails in it was judged before the room appeared.
            self._room_freed.clear()
            self._request([*self._history.waiting, *self._undecided])
            await self._caught_up()
            await asyncio.sleep(self._pause_s)

    async def _recheck(self) -> None:
        """Auctions the undecided work again, less and less often."""
        while True:
            await self._has_undecided.wait()
            pauses = backoff(_FIRST_RECHECK_S, CONVERGE_INTERVAL_S)
            while self._has_undecided.is_set():
                await asyncio.sleep(max(next(pauses), self._pause_s))
                self._has_undecided.clear()
                undecided, self._undecided = self._undecided, {}
                self._request(undecided)
                await self._caught_up()

    async def _watch_cells(self) -> None:
        self._ask_recount()
        async for _ in ticks(CONVERGE_INTERVAL_S):
            self._ask_recount()

    def _ask_recount(self) -> None:
        self._recount = bool(self._globals)
        self._request(())

    async def _balance(self, balancer: Balancer) -> None:
        async for _ in ticks(balancer.settings.interval):
            await self._logging_errors(balancer.take_turn())

    async def _logging_errors(self, step: Awaitable[None]) -> None:
        """Runs a step and logs any error. The BBS asks again for what a failed auction dropped."""
        try:
            await step
        except Exception as error:
            trace = "".join(traceback.format_exception(error, limit=-3))
            self._view.logger.error("internal-error", error, {"trace": trace})

    def _note(self, event: events.Event) -> None:
        """Keeps the rule index and the history in step with the BBS."""
        waiting = self._history.waiting
        match event:
            case events.ActualLRPInstanceChanged():
                if waiting:
                    self._note_progress((event.after.process_guid, event.after.index))
            case events.ActualLRPInstanceRemoved(actual) if waiting:
                self._note_progress((actual.process_guid, actual.index))
            case events.ActualLRPInstanceCreated():
                pass
            case events.TaskChanged(before, task):
                if task.network is not before.network:
                    self._view.rule_index.set_task(task.task_guid, task)
                if waiting:
                    self._note_progress((task.task_guid, TASK), task.state is TaskState.COMPLETED)
            case events.TaskCreated(task):
                self._view.rule_index.set_task(task.task_guid, task)
            case events.TaskRemoved(task):
                self._view.rule_index.set_task(task.task_guid, None)
                self._history.latest.pop(task.task_guid, None)
            case events.DesiredLRPCreated(lrp) | events.DesiredLRPChanged(_, lrp):
                self._note_desire(lrp.process_guid, lrp)
            case events.DesiredLRPRemoved(lrp):
                self._note_desire(lrp.process_guid, None)
                self._history.latest.pop(lrp.process_guid, None)

    def _note_progress(self, key: Key, is_final: bool = False) -> None:
        """Stops waiting for work that needs no cell any more. If final, its failure is kept."""
        if self._view.is_unplaced(key):
            return
        outcome = self._history.stop_waiting(key)
        if outcome and is_final:
            self._history.remember(outcome)
        if self._view.settings.starting_container_count_maximum:
            self._room_freed.set()

    def _note_desire(self, guid: str, lrp: DesiredLRP | None) -> None:
        self._globals.pop(guid, None)
        if self._view.rule_index.set_lrp(guid, lrp).is_global:
            self._globals[guid] = None
            self._ask_recount()
