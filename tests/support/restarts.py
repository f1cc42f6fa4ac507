"""A simulated cell that can be killed at any instant and started again, in virtual time."""

import asyncio
import random
import signal
from collections import Counter
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from types import SimpleNamespace

from rep.agent.assembly import open_cell
from rep.agent.embedded import EmbeddedPlane
from rep.agent.worlds import simulated_world
from rep.backends.protocol import Signal
from rep.backends.sim import SimWorld
from rep.base.clock import monotonic_s
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.errors import BBSError
from rep.model.versions import NO_PINS
from rep.store.null import NoStore
from rep.store.protocol import StoreError
from tests.support.logs import CapturedLog
from tests.support.memory_store import MemoryStore
from tests.support.simulated import Simulated, loop_clock, make_config, simulated_cell

FULL = "database or disk is full"
_COMMIT_S = 0.004
_LINGER_S = 0.25


class LossyStore:
    """Like the store on disk: a commit takes time, and a kill loses what was only staged."""

    def __init__(self, disk):
        self.problem = ""
        self.full = False
        self.dead = False
        self._disk = disk
        self._staged = []
        self._loaded = set()

    def table(self, name, kind):
        table = self._disk.table(name, kind)
        return SimpleNamespace(
            load=lambda: self._load(name, table),
            put=lambda key, value: self._stage(table.put, key, value),
            delete=lambda key: self._stage(table.delete, key),
        )

    async def commit(self):
        await asyncio.sleep(_COMMIT_S)
        if self.full:
            raise StoreError(FULL)
        self.flush()
        await asyncio.sleep(_COMMIT_S)

    async def settle(self):
        while True:
            with suppress(StoreError):
                return await self.commit()
            await asyncio.sleep(1)

    def flush(self):
        if not (self.dead or self.full):
            for change, *arguments in self._staged:
                change(*arguments)
            self._staged.clear()

    def _load(self, name, table):
        """Like the disk's, it gives the rows only once."""
        rows = {} if name in self._loaded else table.load()
        self._loaded.add(name)
        return rows

    def _stage(self, *change):
        if not self._staged:
            asyncio.get_running_loop().call_later(_LINGER_S, self.flush)
        self._staged.append(change)


class DistantBBS:
    """A BBS across a network: calls take time, and it can be away or lose a reply."""

    errors = 0

    def __init__(self, records):
        self.away = False
        self.delay_s = 0.003
        self.lose_reply_to = set()
        self.calls = []
        self._records = records

    def caller(self, logger, trace_id=""):
        return self

    def pins(self, guid, index=None):
        return NO_PINS

    def fallback_lrp(self, process_guid, index):
        return None

    def __getattr__(self, name):
        async def call(*args, **kwargs):
            await asyncio.sleep(self.delay_s)
            if self.away:
                raise BBSError("connection refused")
            self.calls.append(name)
            reply = await getattr(self._records, name)(*args, **kwargs)
            await asyncio.sleep(0.003)
            if name in self.lose_reply_to:
                self.lose_reply_to.remove(name)
                raise BBSError("connection reset")
            return reply

        return call


class Host:
    """What outlives the agent: its machine, its disk and, if `joined`, the BBS."""

    def __init__(self, *, joined, cells=None, **settings):
        self.started = Counter()
        self.machine = SimWorld(on_start=lambda *process: self.started.update([process]))
        self.disk = MemoryStore()
        self.cell = None
        self.store = None
        self.settings = settings
        self.records = None
        if joined:
            self.records = EmbeddedBBS(clock=loop_clock, rng=random.Random(0), cells=cells)
        self.link = DistantBBS(self.records)
        self._runs = 0
        self._agent = None

    @property
    def handles(self):
        return {handle for each in self.machine.containers.values() for handle in each}

    def container(self, handle):
        (found,) = (each[handle] for each in self.machine.containers.values() if handle in each)
        return found

    def starts(self, handle):
        return [count for (each, _), count in self.started.items() if each == handle]

    def launch(self):
        self._runs += 1
        self.cell, self.store = None, LossyStore(self.disk)
        started = asyncio.get_running_loop().create_future()
        self._agent = asyncio.create_task(self._run(started))
        return started

    async def start(self):
        await asyncio.wait([self.launch(), self._agent], return_when=asyncio.FIRST_COMPLETED)
        return self.cell or self._agent.result()

    async def kill(self):
        self.store.dead = True
        self._agent.cancel()
        with suppress(asyncio.CancelledError):
            await self._agent
        assert not (self.cell and self.cell.log.find("internal-error"))

    async def terminate(self):
        await self.cell.cell.shut_down(signal.SIGTERM, hurry=asyncio.Event())
        self.store.flush()
        await self.kill()

    async def restart(self, *, after_s=0):
        await self.kill()
        await asyncio.sleep(after_s)
        return await self.start()

    async def _run(self, started):
        options = {"machine": self.machine, "store": self.store}
        opening = self._joined if self.records else simulated_cell
        async with opening(seed=self._runs, **options, **self.settings) as self.cell:
            started.set_result(None)
            await asyncio.Event().wait()

    @asynccontextmanager
    async def _joined(self, *, seed, machine, store, **settings):
        config, log = make_config(backend="sim", **settings), CapturedLog()
        world = simulated_world(
            config, clock=loop_clock, rng=random.Random(seed), machine=machine, store=store
        )
        # Its admission stands in for the client who desires the work before it is auctioned.
        embedded = EmbeddedPlane(config, self.records, store=NoStore(), clock=loop_clock)
        plane = replace(embedded.for_cell(), bbs=self.link, register=lambda _: nullcontext(True))
        async with open_cell(config, world, plane, rep_url="", logger=log.logger) as cell:
            yield Simulated(SimpleNamespace(cell=cell, plane=embedded, backend=world.backend), log)


@asynccontextmanager
async def restartable(*, joined=False, **settings):
    host = Host(joined=joined, **settings)
    await host.start()
    try:
        yield host
    finally:
        await host.kill()
    host.cell.log.assert_conforms()


def ignore_term(host, guid):
    """Gives the signals that the container's only process gets."""
    (process,) = host.container(guid).processes.values()
    signals = []

    class Stubborn(type(process)):
        __slots__ = ()

        async def signal(self, signal):
            signals.append((signal, round(monotonic_s())))
            if signal is Signal.KILL:
                await super().signal(signal)

    process.__class__ = Stubborn
    return signals
