"""An auctioneer, the embedded BBS and simulated cells, wired with no socket."""

import asyncio
import functools
import random
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import msgspec

from rep.agent.assembly import ControlPlane, open_cell
from rep.agent.worlds import simulated_world
from rep.auctioneer.auctioneer import Auctioneer
from rep.base.nursery import Nursery
from rep.base.virtual import VirtualLoop
from rep.bbs.clients import CellUnreachableError
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.cell.admission import Admission
from rep.executor.errors import UnknownContainerError
from rep.model import gojson
from rep.model.definitions import DesiredLRP
from rep.model.placement_settings import PlacementSettings
from rep.model.presence import CellCapacity, CellPresence
from rep.model.records import Task
from rep.output.envelope import NoSink
from tests.support.logs import CapturedLog
from tests.support.simulated import loop_clock, make_config
from tests.support.work import ROOTFS, sim


def virtual(test):
    """Runs an async test on the loop of `rep simulate`, which waits for plug-ins in real time."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(test(*args, **kwargs))

    return run


def _definition(into, rules, fields):
    base = {"domain": "tests", "rootfs": ROOTFS, "memory_mb": 64, "disk_mb": 64}
    base["action"] = sim(hold=True)
    if rules:
        base["network"] = {"properties": {f"placement.{k}": v for k, v in rules.items()}}
    return gojson.convert(base | fields, into, known_keys_only=True)


def lrp(guid, instances=1, rules=None, **fields):
    fields |= {"process_guid": guid, "instances": instances}
    fields["metric_tags"] = {"source_id": {"static": guid}}
    if rules and "host_ports" in rules:
        pairs = (item.split("/")[0] for item in rules["host_ports"].split(","))
        fields.setdefault("ports", [int(pair.split(":")[-1]) for pair in pairs])
    return _definition(DesiredLRP, rules, fields)


def task(guid, rules=None, **fields):
    return _definition(Task, rules, {"task_guid": guid, **fields})


class Cells:
    """A `CellClient` that calls the cells directly. Those in `silent` do not answer."""

    def __init__(self):
        self.all = {}
        self.silent = set()
        self.state_calls = 0

    def _reach(self, cell_id):
        if cell_id in self.silent or cell_id not in self.all:
            raise CellUnreachableError("no answer")
        return self.all[cell_id]

    async def state(self, cell_id):
        self.state_calls += 1
        cell = self._reach(cell_id)
        return cell.state(cell.logger)

    async def perform(self, cell_id, work, trace_id=""):
        cell = self._reach(cell_id)
        return await cell.perform(work, cell.logger, trace_id=trace_id)

    async def stop_lrp_instance(self, key, instance):
        cell = self._reach(instance.cell_id)
        try:
            cell.executor.stop(instance.instance_guid, cell.logger)
        except UnknownContainerError as error:
            raise CellUnreachableError(str(error)) from error

    async def update_lrp_instance(self, key, instance, update):
        pass

    async def cancel_task(self, cell_id, guid):
        cell = self._reach(cell_id)
        cell.cancel_task(guid, cell.logger)


class Placing:
    """A test's cluster, with shortcuts to add cells, desire work and see where it went."""

    def __init__(self, stack, settings, seed, address_of):
        self._stack = stack
        self._rng = random.Random(seed)
        self.log, self._cell_log = CapturedLog(), CapturedLog()
        self.cells = Cells()
        self.auctioneer = Auctioneer(
            self.cells,
            settings,
            clock=loop_clock,
            rng=self._rng,
            logger=self.log.logger,
            address_of=address_of,
        )
        self.bbs = EmbeddedBBS(
            clock=loop_clock, rng=self._rng, auctioneer=self.auctioneer, cells=self.cells
        )
        self.auctioneer.attach(self.bbs)
        self.explain = self.auctioneer.explain

    async def add_cell(self, cell_id, *labels, memory_mb=1024, disk_mb=1024, **settings):
        config = make_config(
            backend="sim",
            cell_id=cell_id,
            memory_mb=str(memory_mb),
            disk_mb=str(disk_mb),
            optional_placement_tags=labels,
            **{"max_containers": 10, "zone": "z1", **settings},
        )
        plane = ControlPlane(
            bbs=self.bbs, admission=Admission(), output=NoSink(), register=lambda _: nullcontext()
        )
        world = simulated_world(config, clock=loop_clock, rng=self._rng)
        opening = open_cell(config, world, plane, rep_url="", logger=self._cell_log.logger)
        cell = self.cells.all[cell_id] = await self._stack.enter_async_context(opening)
        cell.executor.on_release = self.auctioneer.container_gone
        presence = CellPresence(
            cell_id=cell_id,
            rep_address="",
            zone=config.zone,
            capacity=CellCapacity(memory_mb, disk_mb, config.max_containers),
            rootfs_provider_list=(),
            rep_url="",
        )
        self.bbs.add_cell(presence)
        self.auctioneer.room_appeared()
        return cell

    async def desire(self, *definitions, wait_s=3):
        """Desires all the work in one auction, and waits for it to start."""
        for each in definitions:
            (self.bbs.desire_task if isinstance(each, Task) else self.bbs.desire_lrp)(each)
        await asyncio.sleep(wait_s)

    def running(self, guid):
        """Returns the cell of each running instance, in order of index."""
        actuals = sorted(self.bbs.actuals.get(guid, {}).items())
        return [actual.cell_id for _, actual in actuals if actual.state == "RUNNING"]

    def error(self, guid, index=0):
        return self.bbs.actuals[guid][index].placement_error

    def containers(self):
        return sum(len(cell.executor.containers()) for cell in self.cells.all.values())


@asynccontextmanager
async def placing(*cell_ids, seed=0, address_of=None, **settings):
    """Runs a cluster of those cells with those placement settings, and fails on any error in it."""
    settings = msgspec.convert(settings, PlacementSettings, dec_hook=lambda kind, v: kind(v))
    errors = []
    async with AsyncExitStack() as stack:
        cluster = Placing(stack, settings, seed, address_of)
        for cell_id in cell_ids:
            await cluster.add_cell(cell_id)
        await cluster.auctioneer.load_plugins()
        nursery = Nursery(on_error=errors.append)
        stack.push_async_callback(nursery.close)
        nursery.spawn(cluster.bbs.run())
        nursery.spawn(cluster.auctioneer.run())
        yield cluster
    assert errors == []
    assert cluster.log.find("internal-error") == []
