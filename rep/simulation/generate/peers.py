"""A simulated cell's peers in Diego: Locket, the auctioneer, and the BBS's client of cells."""

import asyncio
import random
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

import aiohttp

from rep.bbs.clients import CellUnreachableError
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.errors import BBSError
from rep.bbs.remote.locket import LockCollisionError, Locket, LocketError
from rep.model import gojson
from rep.model.auction import CellState, LRPItem, LRPStartRequest, LRPUpdate, TaskItem, Work
from rep.model.guids import new_guid
from rep.model.presence import CellPresence, Resource
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey, ActualLRPNetInfo, ActualLRPStart
from rep.model.tracing import TRACE_HEADER

OTHER_CELL = "another-cell"
_AUCTION_S = 0.02
_START_ELSEWHERE_S = 3
_NOTICED_AFTER_S = 10
"""A real BBS misses a cell only at its next convergence."""


class SimLocket(Locket):
    """Holds one cell's presence, and tells the BBS when it comes, is released or expires."""

    def __init__(self, bbs: EmbeddedBBS) -> None:
        self.down = False
        self._bbs = bbs
        self._held: Resource | None = None
        self._expiry: asyncio.TimerHandle | None = None

    async def lock(self, resource: Resource, ttl_s: int, *, request_id: str = "") -> None:
        self._require_up()
        if self._held and self._held.owner != resource.owner:
            raise LockCollisionError("rpc error: code = AlreadyExists desc = lock-collision")
        if self._held is None:
            self._bbs.add_cell(gojson.decode(resource.value.encode(), CellPresence))
        if self._expiry:
            self._expiry.cancel()
        self._held = resource
        self._expiry = asyncio.get_running_loop().call_later(ttl_s, self._expire)

    async def release(self, resource: Resource) -> None:
        self._require_up()
        self._held = None
        self._bbs.remove_cell(resource.key)

    async def fetch(self, key: str, *, request_id: str = "") -> Resource:
        return self._held or Resource()

    def _expire(self) -> None:
        if self._held:
            key, self._held = self._held.key, None
            loop = asyncio.get_running_loop()
            self._expiry = loop.call_later(_NOTICED_AFTER_S, self._bbs.remove_cell, key)

    def _require_up(self) -> None:
        if self.down:
            raise LocketError("rpc error: code = Unavailable desc = connection refused")


class Callers:
    """The auctioneer, and the BBS's client of cells. Both use the cell's real routes."""

    bbs: EmbeddedBBS
    """Set once it exists, since it needs these to be made."""

    def __init__(
        self,
        http: aiohttp.ClientSession,
        cell_id: str,
        *,
        rng: random.Random,
        spawn: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        self.silent = False
        """Whether they leave the cell alone, for a scenario that sends every request itself."""
        self.room_elsewhere = False
        """Whether another cell starts the instances that this one cannot take."""
        self._evacuating = False
        self._http = http
        self._cell_id = cell_id
        self._rng = rng
        self._spawn = spawn

    def new_trace_id(self) -> str:
        return f"{self._rng.getrandbits(128):032x}"

    async def send(self, method: str, path: str, body: bytes = b"", trace_id: str = "") -> bytes:
        """Makes one request of the cell. Raises `CellUnreachableError` unless it succeeds."""
        headers = {TRACE_HEADER: trace_id} if trace_id else {}
        try:
            async with self._http.request(method, path, data=body, headers=headers) as reply:
                reply.raise_for_status()
                return await reply.read()
        except aiohttp.ClientError as error:
            raise CellUnreachableError(str(error)) from error

    def request_lrp_auctions(self, starts: Sequence[LRPStartRequest], trace_id: str = "") -> None:
        lrps = [
            LRPItem(
                process_guid=start.process_guid,
                index=index,
                domain=start.domain,
                rootfs=start.rootfs,
                memory_mb=start.memory_mb,
                disk_mb=start.disk_mb,
            )
            for start in starts
            for index in start.indices
        ]
        self._spawn(self._auction(Work(lrps=lrps, cell_id=self._cell_id), trace_id))

    def request_task_auctions(self, tasks: Sequence[TaskItem], trace_id: str = "") -> None:
        self._spawn(self._auction(Work(tasks=list(tasks), cell_id=self._cell_id), trace_id))

    async def state(self, cell_id: str, trace_id: str = "") -> CellState:
        return gojson.decode(await self.send("GET", "/state", trace_id=trace_id), CellState)

    async def perform(self, cell_id: str, work: Work, trace_id: str = "") -> Work:
        return gojson.decode(await self.send("POST", "/work", gojson.encode(work), trace_id), Work)

    async def stop_lrp_instance(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> None:
        path = f"/v1/lrps/{key.process_guid}/instances/{instance.instance_guid}/stop"
        if not self._evacuating:  # A real BBS answers the cell's next report instead.
            await self._order(instance.cell_id, "POST", path)

    async def update_lrp_instance(
        self, key: ActualLRPKey, instance: ActualLRPInstanceKey, update: LRPUpdate
    ) -> None:
        path = f"/v2/lrps/{key.process_guid}/instances/{instance.instance_guid}"
        await self._order(instance.cell_id, "PUT", path, gojson.encode(update))

    async def cancel_task(self, cell_id: str, guid: str) -> None:
        await self._order(cell_id, "POST", f"/v1/tasks/{guid}/cancel")

    async def _order(self, cell_id: str, method: str, path: str, body: bytes = b"") -> None:
        if cell_id == self._cell_id and not self.silent:
            await self.send(method, path, body, self.new_trace_id())

    async def _auction(self, work: Work, trace_id: str) -> None:
        """Offers work to the cell. What it does not take, the BBS asks for again."""
        await asyncio.sleep(_AUCTION_S)
        if not self.silent:
            with suppress(CellUnreachableError):
                self._evacuating = (await self.state(self._cell_id, trace_id)).evacuating
                if not self._evacuating:
                    await self.perform(self._cell_id, work, trace_id)
                    return
        if self.room_elsewhere:
            await asyncio.sleep(_START_ELSEWHERE_S)
            start = ActualLRPStart(net_info=ActualLRPNetInfo(address="10.0.16.6"))
            for item in work.lrps or ():
                instance = ActualLRPInstanceKey(new_guid(self._rng), OTHER_CELL)
                with suppress(BBSError):
                    await self.bbs.start_actual_lrp(item.key, instance, start)
