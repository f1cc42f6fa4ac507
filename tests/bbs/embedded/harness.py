"""An embedded BBS, with the test playing its clock, its auctioneer and its cells."""

import asyncio
import itertools
import random
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

from rep.bbs.clients import CellUnreachableError
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model import gojson
from rep.model.definitions import DesiredLRP
from rep.model.presence import CellCapacity, CellPresence
from rep.model.records import (
    ActualLRPInstanceKey,
    ActualLRPKey,
    ActualLRPNetInfo,
    ActualLRPStart,
    Task,
)
from tests.support.logs import CapturedLog
from tests.support.memory_store import MemoryStore
from tests.support.work import ROOTFS, sh

START = ActualLRPStart(net_info=ActualLRPNetInfo(address="10.0.0.1"), metric_tags={"app": "web"})
MINUTE_NS = 60 * 10**9


class FakeClock:
    now_ns = 1

    def __call__(self):
        return self.now_ns


def lrp_json(guid="web", instances=1, **fields):
    return {
        "process_guid": guid,
        "domain": "d",
        "rootfs": ROOTFS,
        "instances": instances,
        "action": sh("serve"),
        "metric_tags": {"app": {"static": "web"}},
        **fields,
    }


def task_json(guid="t", **fields):
    return {"task_guid": guid, "domain": "d", "rootfs": ROOTFS, "action": sh("true"), **fields}


def lrp(*args, **fields):
    return gojson.convert(lrp_json(*args, **fields), DesiredLRP)


def task(*args, **fields):
    return gojson.convert(task_json(*args, **fields), Task)


def key(index=0, guid="web"):
    return ActualLRPKey(guid, index, "d")


def presence(cell_id):
    return CellPresence(
        cell_id=cell_id,
        rep_address=f"http://{cell_id}",
        zone="z1",
        capacity=CellCapacity(1024, 1024, 10),
        rootfs_provider_list=(),
        rep_url=f"http://{cell_id}",
    )


class Stage:
    def __init__(self, store=None, *, cells="ab", now_ns=10**18, **options):
        self.now_ns = now_ns
        self.store = store or MemoryStore()
        self.log = CapturedLog()
        self.auctions = []
        self.stopped = []
        self.updated = []
        self.cancelled = []
        self.events = []
        self.cells_answer = True
        self._numbers = itertools.count(now_ns)
        self.bbs = EmbeddedBBS(
            clock=lambda: self.now_ns,
            rng=random.Random(now_ns),
            store=self.store,
            logger=self.log.logger,
            auctioneer=self,
            cells=self,
            **options,
        )
        self.bbs.listen(self.events.append)
        for cell_id in cells:
            self.bbs.add_cell(presence(cell_id))

    def restarted(self, **options):
        return Stage(self.store, now_ns=self.now_ns + 10**6, **options)

    def request_lrp_auctions(self, starts, trace_id=""):
        self.auctions += [(start.process_guid, i) for start in starts for i in start.indices]

    def request_task_auctions(self, tasks, trace_id=""):
        self.auctions += [item.guid for item in tasks]

    async def stop_lrp_instance(self, key, instance):
        if not self.cells_answer:
            raise CellUnreachableError("away")
        self.stopped.append(instance)

    async def update_lrp_instance(self, key, instance, update):
        self.updated.append((instance, update))

    async def cancel_task(self, cell_id, guid):
        self.cancelled.append((cell_id, guid))

    async def state(self, cell_id):
        if not self.cells_answer:
            raise CellUnreachableError("away")
        return SimpleNamespace(lrps=[])

    @asynccontextmanager
    async def running(self):
        runner = asyncio.create_task(self.bbs.run())
        try:
            await self.idle()
            yield self
        finally:
            runner.cancel()
            with suppress(asyncio.CancelledError):
                await runner

    async def idle(self):
        """Everything here answers at once, so a few turns of the loop drain the outboxes."""
        for _ in range(50):
            await asyncio.sleep(0)

    async def after(self, seconds):
        self.now_ns += round(seconds * 10**9)
        self.bbs.converge()
        await self.idle()

    def take(self, name):
        taken = list(getattr(self, name))
        getattr(self, name).clear()
        return taken

    async def claim(self, index=0, cell_id="a", guid="web"):
        instance = ActualLRPInstanceKey(f"i{next(self._numbers)}", cell_id)
        await self.bbs.claim_actual_lrp(key(index, guid), instance)
        return instance

    async def start(self, index=0, cell_id="a", guid="web"):
        instance = await self.claim(index, cell_id, guid)
        await self.bbs.start_actual_lrp(key(index, guid), instance, START)
        return instance

    async def deploy(self, instances=1, **fields):
        self.bbs.desire_lrp(lrp(instances=instances, **fields))
        started = [await self.start(index) for index in range(instances)]
        self.auctions.clear()
        self.events.clear()
        return started

    def states(self, guid="web"):
        """Each as `index STATE cell PRESENCE`, less what is empty or ordinary."""
        return sorted(
            " ".join(filter(None, (str(a.index), a.state, a.cell_id, a.presence))).removesuffix(
                " ORDINARY"
            )
            for a in self.bbs.actual_lrps(process_guid=guid)
        )
