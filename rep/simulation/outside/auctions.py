"""Asks an outside auctioneer for auctions, and keeps virtual time still until each is over."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import groupby

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from rep.base.errors import RepError, describe
from rep.base.nursery import cancel
from rep.base.text import count
from rep.base.virtual import VirtualLoop
from rep.bbs.embedded.auctions import start_request, task_item
from rep.bbs.remote.auctioneer import LRPS, MAX_ITEMS_PER_POST, TASKS, post_auctions
from rep.cluster.core import Cluster
from rep.cluster.faults import machines_of
from rep.model.auction import LRPStartRequest, TaskItem
from rep.model.records import ActualLRPState, TaskState
from rep.model.urls import without_credentials
from rep.simulation.outside.endpoint import Endpoint
from rep.simulation.report import OutsideAuctions

AUCTION_TIMEOUT_S = 120
"""How long one auction may take, in real time."""

_Key = tuple[str, int | None]
"""An LRP's guid and an index, or a task's guid and None."""


class PacedAuctioneer:
    """The `AuctioneerClient` of a simulation with an outside auctioneer.

    An auction is over once its request is answered, and each item in it is on a cell or has been
    reported as unplaced. Failing that, it is over when no socket has stirred for `quiet_s`.
    """

    def __init__(self, endpoint: Endpoint, *, quiet_s: float) -> None:
        self.counts = OutsideAuctions()
        self.endpoint = endpoint
        self._quiet_s = quiet_s
        self._queued: dict[str, set[_Key]] = {LRPS: set(), TASKS: set()}
        self._wake = asyncio.Event()
        self._open: set[_Key] = set()
        """The items of the present auction that may still wait."""
        self._in_auction = False
        self._slow_requests = 0

    @asynccontextmanager
    async def placing(
        self, cluster: Cluster, on_dropped: Callable[[str, int | None], None]
    ) -> AsyncIterator[None]:
        """Has the auctioneer place the cluster's work while the context lasts.

        `on_dropped` is told of each item that an auction has neither placed nor reported.
        """
        self._bbs, self._machines, self._on_dropped = cluster.bbs, machines_of(cluster), on_dropped
        cluster.bbs.on_unplaced = lambda guid, index: self._open.discard((guid, index))
        async with self.endpoint.serving(cluster, self._watch):
            self._running = asyncio.create_task(self._run())
            try:
                yield
            finally:
                await cancel(self._running)

    def check(self) -> None:
        """Raises a `RepError` if the auctioneer has failed, so that the run cannot go on."""
        if self._running.done():
            self._running.result()

    def caveats(self) -> Iterator[str]:
        """Says what real time had a hand in, so that another run may differ."""
        counts = self.counts
        if counts.ended_by_silence:
            yield (
                f"{counts.ended_by_silence:,} of {count(counts.auctions, 'auction')} left work "
                f"neither placed nor reported, and ended after {self._quiet_s:g}s of silence"
            )
        if counts.late_offers:
            yield (
                f"{count(counts.late_offers, 'request')} to /work came when the auction was over "
                "and time had moved on. If the auctioneer needs longer, raise --quiet-time"
            )
        if counts.slow_requests:
            yield f"the real clock timed {count(counts.slow_requests, 'request')} to slow cells"

    def request_lrp_auctions(self, starts: Sequence[LRPStartRequest], trace_id: str = "") -> None:
        self._queue(LRPS, ((each.process_guid, i) for each in starts for i in each.indices))

    def request_task_auctions(self, tasks: Sequence[TaskItem], trace_id: str = "") -> None:
        self._queue(TASKS, ((task.guid, None) for task in tasks))

    async def _run(self) -> None:
        """Holds one auction after another, until cancelled."""
        loop = asyncio.get_running_loop()
        assert isinstance(loop, VirtualLoop)
        connector = aiohttp.TCPConnector(ssl=self.endpoint.client_tls, force_close=True)
        timeout = aiohttp.ClientTimeout()  # None of its own: they would run in virtual time.
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            while True:
                await self._wake.wait()
                await loop.stand_still(0)  # So that all that is due at this instant goes together.
                self._wake.clear()
                for path in self._queued:
                    # Sorted, so that the order in which cells were called leaves no trace.
                    keys = sorted(filter(self._is_waiting, self._queued[path]))
                    self._queued[path].clear()
                    work = [list(same) for _, same in groupby(keys, lambda key: key[0])]
                    for at in range(0, len(work), MAX_ITEMS_PER_POST):
                        await self._auction(loop, session, path, work[at : at + MAX_ITEMS_PER_POST])

    @web.middleware
    async def _watch(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A middleware that notes work which comes late, and requests to slow cells."""
        if request.path.endswith("/work") and not self._in_auction:
            self.counts.late_offers += 1
        machine = self._machines.get(request.match_info.get("cell_id", ""))
        if not (machine and f"slow-{request.path.rpartition('/')[2]}" in machine.faults):
            return await handler(request)
        self.counts.slow_requests += 1
        self._slow_requests += 1
        try:
            return await handler(request)
        finally:
            self._slow_requests -= 1

    def _queue(self, path: str, keys: Iterable[_Key]) -> None:
        self._queued[path].update(keys)
        self._wake.set()

    async def _auction(
        self, loop: VirtualLoop, session: aiohttp.ClientSession, path: str, work: list[list[_Key]]
    ) -> None:
        """Holds one auction. Each list in `work` has the keys of one task or LRP."""
        work = [keys for each in work if (keys := list(filter(self._is_waiting, each)))]
        if not work:
            return
        url, items = self.endpoint.auctioneer_url + path, list(map(self._item, work))
        self._open, self._in_auction = {key for keys in work for key in keys}, True
        self.counts.auctions += 1
        posting = asyncio.create_task(post_auctions(session, url, items))
        try:
            await self._wait_out(loop, posting)
        except (aiohttp.ClientError, OSError, RepError) as error:
            why = without_credentials(f'Post "{url}": {describe(error)}')
            raise RepError(f"the auctioneer has failed: {why}") from error
        finally:
            await cancel(posting)
            self._in_auction = False
        if dropped := sorted(filter(self._is_waiting, self._open)):
            self.counts.ended_by_silence += 1
            for key in dropped:
                self._on_dropped(*key)

    async def _wait_out(self, loop: VirtualLoop, posting: asyncio.Task[None]) -> None:
        deadline_s = time.monotonic() + AUCTION_TIMEOUT_S + self._quiet_s
        while time.monotonic() < deadline_s:
            if await loop.stand_still(0):
                continue
            if posting.done():
                posting.result()
                if self._is_settled():
                    return
            if self._slow_requests:
                # The cell's delay is in virtual time, and the auctioneer's time-out in real time.
                await loop.keep_pace(self._quiet_s)
            elif not await loop.stand_still(self._quiet_s) and posting.done():
                return
        raise RepError(f"the auction is not over after {AUCTION_TIMEOUT_S}s")

    def _is_settled(self) -> bool:
        while self._open:
            if self._is_waiting(key := self._open.pop()):
                self._open.add(key)
                return False
        return True

    def _is_waiting(self, key: _Key) -> bool:
        guid, index = key
        if index is None:
            return (task := self._bbs.tasks.get(guid)) is not None and (
                task.state is TaskState.PENDING
            )
        actual = self._bbs.actuals.get(guid, {}).get(index)
        return actual is not None and actual.state is ActualLRPState.UNCLAIMED

    def _item(self, keys: list[_Key]) -> LRPStartRequest | TaskItem:
        guid, indexes = keys[0][0], [index for _, index in keys if index is not None]
        if indexes:
            return start_request(self._bbs.desired[guid], indexes)
        return task_item(self._bbs.tasks[guid])
