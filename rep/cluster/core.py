"""Cells, the embedded BBS and an auctioneer: what `rep up` runs, less the sockets."""

import asyncio
import random
import signal
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from rep.agent.assembly import open_cell, presence_of
from rep.agent.embedded import EmbeddedPlane
from rep.agent.faults import Faults
from rep.agent.logs import root_logger
from rep.agent.worlds import World
from rep.auctioneer.auctioneer import Auctioneer
from rep.base.clock import Clock, ticks
from rep.base.errors import RepError
from rep.base.nursery import Nursery, for_all
from rep.bbs.clients import AuctioneerClient
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.callbacks import CallbackClient
from rep.bbs.remote.auctioneer import RemoteAuctioneer
from rep.cell.cell import Cell
from rep.cluster.members import LocalCells, Member
from rep.cluster.versions import Versions
from rep.executor.volumes.claims import VolumeClaims
from rep.lager.logger import Level, Logger, Sink
from rep.lager.render import silent_logger
from rep.model.auction import AuctionAttempt
from rep.model.cluster_config import BUILT_IN, NO_AUCTIONEER, ClusterConfig
from rep.model.config import Config
from rep.model.records import ActualLRPState
from rep.store.protocol import Store

CLUSTER_LOG = "cluster"
"""Names the sink of the BBS and the auctioneer. No cell has this id."""
_STORE_WATCH_S = 1


class Cluster:
    """The cells of `rep up`, with their BBS and auctioneer. `open_cluster` makes one."""

    def __init__(
        self,
        config: ClusterConfig,
        members: Iterable[Member],
        *,
        store: Store,
        clock: Clock,
        rng: random.Random,
        logger: Logger,
        callbacks: CallbackClient | None,
        auctioneer_tls: ssl.SSLContext | None,
        auctioneer_client: AuctioneerClient | None = None,
    ) -> None:
        self.config, self.store, self.clock, self.logger = config, store, clock, logger
        self.members = {member.config.cell_id: member for member in members}
        self.cells = LocalCells(self.members)
        self.volume_claims = VolumeClaims(self._stop_container)
        self.ended = asyncio.Event()
        """Set when a part that the cluster cannot do without has failed."""
        self.failure: BaseException | None = None
        self.closing = False
        self.faults: Faults | None = None
        """Set by `start_faults`, if the cells are simulated."""
        self.cell_listeners: list[Callable[[Member], None]] = []
        """Told whenever a cell's status, problem, fate or deadline may have changed."""
        self.auctioneer: Auctioneer | None = None
        """The built-in auctioneer, unless the cluster has a remote one or none."""
        self._remote: RemoteAuctioneer | None = None
        if auctioneer_client is None and config.auctioneer == BUILT_IN:
            self.auctioneer = Auctioneer(
                self.cells,
                config.placement,
                clock=clock,
                rng=rng,
                logger=logger.session("auctioneer"),
                address_of=None if config.backend == "sim" else lambda _: "127.0.0.1",
            )
        elif auctioneer_client is None and config.auctioneer != NO_AUCTIONEER:
            log = logger.session("auctioneer-client")
            self._remote = RemoteAuctioneer(
                config.auctioneer, ssl=auctioneer_tls, logger=log, clock=clock
            )
        self.bbs = EmbeddedBBS(
            clock=clock,
            rng=rng,
            store=store,
            logger=logger.session("bbs"),
            auctioneer=auctioneer_client or self.auctioneer or self._remote,
            cells=self.cells,
            callbacks=callbacks,
        )
        self.versions = Versions(self.bbs, store)
        if self.auctioneer:
            self.auctioneer.attach(self.bbs)
        self._plane = EmbeddedPlane(config, self.bbs, store=store, clock=clock)
        self.output, self.work = self._plane.output, self._plane.work
        self._loops = Nursery(on_error=self._abort)
        self._moves = Nursery(on_error=self._abort)
        """Starts and stops single cells. A shutdown waits: one cut short leaves containers."""
        self._hurry = asyncio.Event()

    def present(self) -> list[Cell]:
        """The cells that are not away."""
        return [member.cell for member in self.members.values() if member.cell]

    def last_auction(self, guid: str, *, is_task: bool) -> AuctionAttempt | None:
        """The latest request to an outside auctioneer that named a task or an LRP."""
        return self._remote.last_attempt(guid, is_task=is_task) if self._remote else None

    def spawn_loop(self, loop: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs `loop` until the cluster shuts down. If it fails, the cluster ends."""
        return self._loops.spawn(loop)

    def set_log_level(self, cell_id: str, level: Level) -> None:
        self.members[cell_id].logger.level = level

    def note_change(self, member: Member) -> None:
        """Tells the listeners to look at a cell again."""
        for listener in self.cell_listeners:
            listener(member)

    async def watch_store(self) -> None:
        """Notes when the store stops or starts taking writes, which concerns every cell."""
        problem = ""
        async for _ in ticks(_STORE_WATCH_S):
            if problem != self.store.problem:
                problem = self.store.problem
                for member in self.members.values():
                    self.note_change(member)

    def evacuate(self, member: Member) -> None:
        if member.cell:
            member.cell.evacuate()
            self._note_evacuation(member)

    async def take_away(self, cell_id: str) -> None:
        """Ends a cell as if its machine had died, with its containers. Its presence stays."""
        member = self.members[cell_id]
        async with member.lock:
            if cell := member.cell:
                member.fate, member.deadline_ns = "suspect", 0
                await self._detach(member)
                cell.executor.forget_all()
                self.volume_claims.release_cell(cell_id)
                cell.metrics.samples.clear()

    def drop_presence(self, cell_id: str) -> None:
        """Has the BBS give up on the cell's work, unless the cell is back already."""
        if self.members[cell_id].cell is None:
            self.bbs.remove_cell(cell_id)
            self._room_appeared()

    async def bring_back(self, cell_id: str) -> None:
        """Starts a cell that is away, or restarts one that is evacuating. Else does nothing."""
        failures: list[RepError] = []

        async def move() -> None:
            try:
                await self._bring_back(self.members[cell_id])
            except RepError as error:
                failures.append(error)

        await asyncio.wait([self._moves.spawn(move())])  # It goes on if the caller is cancelled.
        if failures:
            raise failures[0]

    async def shut_down(self, cause: signal.Signals, *, hurry: asyncio.Event) -> None:
        """Removes the containers, and keeps the records. After a failure it keeps both."""
        self.closing = True
        for member in self.members.values():
            if cell := member.cell:
                member.closing = True
                if not (cell.keeps_containers or self.failure):
                    member.fate = "stopping"
                self.note_change(member)
        await self._loops.close()

        async def pass_hurry_on() -> None:
            await hurry.wait()
            self._hurry.set()

        async def shut_down(member: Member) -> None:
            async with member.lock:
                if (cell := member.cell) and not cell.signalled:
                    cell.failure = cell.failure or self.failure
                    await cell.shut_down(cause, hurry=hurry)

        self._moves.spawn(pass_hurry_on())
        await for_all(self.members.values(), shut_down)
        if not (self.failure or self.bbs.bare or self.config.keep_containers_on_exit):
            # Like those that ran, crashed instances start afresh with the cluster.
            for actual in self.bbs.actual_lrps():
                if actual.state is ActualLRPState.CRASHED:
                    self.bbs.retire_actual_lrp(actual.key)

    async def _start(self) -> None:
        if self.auctioneer:
            await self.auctioneer.load_plugins()
        await for_all(self.members.values(), self._attach)
        self.volume_claims.complete.set()
        self._plane.start(self.spawn_loop, self.present())
        if auctioneer := self.auctioneer or self._remote:
            self.spawn_loop(auctioneer.run())
        if self._plane.has_work:
            self.bbs.converge()  # Every cell is here, so one that is not has been configured away.

    async def _close(self) -> None:
        self.closing = True
        await self._loops.close()
        await self._moves.close()
        await for_all(self.members.values(), self._detach)

    async def _bring_back(self, member: Member) -> None:
        async with member.lock:
            cell = member.cell
            if self.closing or (cell and not cell.evacuating.is_set()):
                return
            if cell:
                await self._detach(member)
            try:
                member.renew()
                await self._attach(member)
            except RepError:
                member.deadline_ns = 0
                self.note_change(member)
                raise

    async def _attach(self, member: Member) -> None:
        """Starts a member's cell."""
        config = member.config
        plane = self._plane.for_cell(config.cell_id, partial(self._register, member))
        await member.stack.enter_async_context(
            open_cell(
                config,
                member.world,
                plane,
                rep_url=member.rep_url,
                logger=member.logger,
                volume_claims=self.volume_claims,
            )
        )

    def _register(self, member: Member, cell: Cell) -> None:
        """Makes a cell that has just started known to the BBS and the auctioneer."""
        config, url = member.config, member.rep_url
        member.cell, member.fate = cell, ""
        member.deadline_ns, member.timed_out = 0, False
        cell.executor.runtime.on_health_change = partial(self.note_change, member)
        member.presence = presence_of(config, cell.executor.ledger.total, url, url)
        member.logger.info("started", {"cell-id": config.cell_id})
        if self.auctioneer:
            cell.executor.on_release = self.auctioneer.container_gone
        self.bbs.add_cell(member.presence)
        cell.spawn_loop(self._announce_evacuation(member, cell))
        watching = self._moves.spawn(self._shut_down_when_ended(member, cell))
        member.stack.callback(lambda: cell.ended.is_set() or watching.cancel())
        self._announce(member)

    async def _detach(self, member: Member) -> None:
        """Ends a member's cell, and leaves its containers as they are."""
        was_there, member.cell = member.cell, None
        if was_there:
            self.note_change(member)
        await member.stack.aclose()
        if was_there:
            if was_there.signalled:
                member.logger.info("exited")
            self._room_appeared()

    async def _announce_evacuation(self, member: Member, cell: Cell) -> None:
        await cell.evacuating.wait()
        self._note_evacuation(member)

    def _note_evacuation(self, member: Member) -> None:
        if member.cell and member.cell.evacuating.is_set() and not member.deadline_ns:
            member.deadline_ns = self.clock() + round(member.config.evacuation_timeout * 1e9)
            self._announce(member)

    async def _shut_down_when_ended(self, member: Member, cell: Cell) -> None:
        """Removes a cell from the cluster once it has evacuated. Raises if it has failed."""
        await cell.ended.wait()
        if cell.failure:
            raise cell.failure
        async with member.lock:
            if member.cell is not cell or self.closing:
                return
            member.fate, member.timed_out = "stopping", bool(cell.executor.containers())
            self.note_change(member)
            try:
                await cell.shut_down(signal.SIGTERM, hurry=self._hurry)
            except RepError as error:
                member.logger.error("exited-with-failure", error)
            member.deadline_ns = 0
            await self._detach(member)
            self.drop_presence(member.config.cell_id)

    def _stop_container(self, cell_id: str, guid: str) -> None:
        if (cell := self.members[cell_id].cell) and cell.executor.find(guid):
            cell.executor.stop(guid, silent_logger())  # Its lines belong under a request.

    def _announce(self, member: Member) -> None:
        self._room_appeared()
        self.note_change(member)

    def _room_appeared(self) -> None:
        if self.auctioneer:
            self.auctioneer.room_appeared()

    def _abort(self, error: BaseException) -> None:
        self.logger.internal_error(error)
        self.failure = self.failure or error
        self.ended.set()


@asynccontextmanager
async def open_cluster(
    config: ClusterConfig,
    world_for: Callable[[Config], World],
    *,
    sink_for: Callable[[str], Sink],
    store: Store,
    clock: Clock,
    rng: random.Random,
    cell_configs: Iterable[Config] | None = None,
    url: str = "",
    callbacks: CallbackClient | None = None,
    auctioneer_tls: ssl.SSLContext | None = None,
    auctioneer_client: AuctioneerClient | None = None,
) -> AsyncIterator[Cluster]:
    """Gives a started cluster. Leaving only detaches: `shut_down` removes the containers.

    `sink_for` takes a cell id or `CLUSTER_LOG`. Each cell's `rep_url` is under `url`.
    An `auctioneer_client` takes the place of the configured auctioneer, and the caller runs it.
    """
    members = (
        Member(
            config=each,
            new_world=partial(world_for, each),
            new_logger=partial(root_logger, each, sink_for(each.cell_id), clock=clock),
            rep_url=f"{url}/cells/{each.cell_id}",
        )
        for each in cell_configs or config.cell_configs()
    )
    cluster = Cluster(
        config,
        members,
        store=store,
        clock=clock,
        rng=rng,
        logger=root_logger(config, sink_for(CLUSTER_LOG), clock=clock),
        callbacks=callbacks,
        auctioneer_tls=auctioneer_tls,
        auctioneer_client=auctioneer_client,
    )
    try:
        await cluster._start()
        yield cluster
    finally:
        await cluster._close()
