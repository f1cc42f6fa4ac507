"""Several cells on one store, through kills, evacuations and shutdowns, in virtual time."""

import asyncio
import random
import signal
from contextlib import asynccontextmanager

import pytest

from rep.agent.worlds import simulated_world
from rep.backends.protocol import BackendError
from rep.base.clock import monotonic_s
from rep.base.errors import RepError
from rep.cluster.core import open_cluster
from rep.cluster.faults import start_faults
from rep.config.files import typed
from rep.model import gojson
from rep.model.auction import Work
from rep.model.cluster_config import ClusterConfig
from rep.model.profile import Fault
from tests.support import work
from tests.support.logs import CapturedLog
from tests.support.placing import lrp, task, virtual
from tests.support.restarts import Host, ignore_term
from tests.support.simulated import failing, loop_clock
from tests.support.waiting import eventually
from tests.support.work import env, serial, sh, sim


class ClusterHost(Host):
    def __init__(self, **settings):
        super().__init__(joined=False, **settings)
        self.log = CapturedLog()

    @property
    def stored(self):
        """The keys of the cells' own records."""
        self.store.flush()
        return [key for name, rows in self.disk.tables.items() if "/" in name for key in rows]

    async def _run(self, started):
        config, rng = (
            typed({"backend": "sim", **self.settings}, ClusterConfig),
            random.Random(self._runs),
        )
        parts = {"clock": loop_clock, "rng": rng, "store": self.store}
        async with open_cluster(
            config,
            lambda cell: simulated_world(cell, machine=self.machine, **parts),
            sink_for=lambda _: self.log,
            **parts,
        ) as self.cluster:
            started.set_result(None)
            await asyncio.Event().wait()

    async def start(self):
        await asyncio.wait([self.launch(), self._agent], return_when=asyncio.FIRST_COMPLETED)
        return self._agent.result() if self._agent.done() else self.cluster

    async def shut_down(self, *, hurry=False):
        hurrying = asyncio.Event()
        if hurry:
            hurrying.set()
        await self.cluster.shut_down(signal.SIGTERM, hurry=hurrying)
        self.store.flush()


@asynccontextmanager
async def cluster_host(**settings):
    host = ClusterHost(**settings)
    await host.start()
    try:
        yield host
    finally:
        await host.kill()
    assert host.log.find("internal-error") == []


async def until(probe):
    return await eventually(probe, timeout_s=900, interval_s=0.05)


@pytest.mark.parametrize("seed", range(4))
@virtual
async def test_random_kills_lose_repeat_and_leak_nothing(seed):
    rng, guids = random.Random(seed), [f"t{n}" for n in range(30)]
    async with cluster_host(cells=3) as host:
        for n, guid in enumerate(guids):
            first = sim(after=f"{rng.randrange(1, 300)}ms", says=guid)
            action = serial(first, sh("", env=env(SIM_RESULT=guid)))
            host.cluster.bbs.desire_task(task(guid, action=action, result_file="/tmp/r"))
            if n % 10 == 0:
                host.cluster.bbs.desire_lrp(lrp(f"p{n}", 2))
            await host.store.commit()
            await asyncio.sleep(rng.expovariate(10))
            await host.restart(after_s=rng.choice([0, 0.05, 0.3]))
        bbs = host.cluster.bbs
        await until(lambda: all(each.state == "Completed" for each in bbs.tasks.values()))
        assert [(t.failure_reason, t.result) for t in bbs.tasks.values()] == [
            ("", g) for g in guids
        ]
        for guid in guids:
            chunks = host.cluster.output.find(guid).read(verbose=False, follow=True)
            assert ([each async for each in chunks], host.starts(guid)) == ([guid.encode()], [1, 1])
        await asyncio.sleep(60)
        assert [(a.state, a.crash_count) for a in bbs.actual_lrps()] == [("RUNNING", 0)] * 6
        started = {handle for handle, _ in host.started if not handle.startswith("check-")}
        assert started == {*guids, *(actual.instance_guid for actual in bbs.actual_lrps())}
        for guid in list(bbs.desired):
            bbs.remove_lrp(guid)
        await until(lambda: not (host.handles or host.stored))


@pytest.mark.parametrize("hurry", [False, True])
@virtual
async def test_a_shutdown_lets_an_evacuated_cell_finish_removing_its_containers(hurry):
    async with cluster_host(cells=1, evacuation_timeout="10s") as host:
        host.cluster.bbs.desire_task(task("t"))
        await asyncio.sleep(1)
        ignore_term(host, "t")
        host.cluster.members["cell-0"].cell.evacuate()
        await asyncio.sleep(12)
        asked_s = monotonic_s()
        await host.shut_down(hurry=hurry)
        assert (host.handles, round(monotonic_s() - asked_s)) == (set(), 0 if hurry else 8)


@virtual
async def test_a_shutdown_removes_the_containers_of_a_cell_that_is_coming_back():
    async with cluster_host(cells=1) as host:
        cluster = host.cluster
        cluster.bbs.desire_task(task("t"))
        await asyncio.sleep(1)
        cluster.members["cell-0"].cell.evacuate()
        cluster.spawn_loop(cluster.bring_back("cell-0"))
        await asyncio.sleep(0.001)
        await host.shut_down()
        assert not host.handles


@virtual
async def test_a_cell_that_could_not_come_back_adopts_its_containers_when_it_can():
    async with cluster_host(cells=1) as host:
        cluster = host.cluster
        cluster.bbs.desire_task(task("t", action=sim(after="1m")))
        await asyncio.sleep(1)
        cluster.members["cell-0"].cell.evacuate()
        host.machine.set_outage("the engine is away")
        with pytest.raises(RepError, match="away"):
            await cluster.bring_back("cell-0")
        host.machine.set_outage("")
        await cluster.bring_back("cell-0")
        await until(lambda: cluster.bbs.tasks["t"].state == "Completed")
        assert cluster.bbs.tasks["t"].failure_reason == ""


@virtual
async def test_what_an_evacuated_cell_left_in_the_store_is_settled_when_it_comes_back():
    async with cluster_host(cells=1, evacuation_timeout="10s") as host:
        cluster = host.cluster
        cluster.bbs.desire_task(task("t"))
        await asyncio.sleep(1)
        cell = cluster.members["cell-0"].cell
        failing(cell.executor.runtime.backend, "destroy", BackendError("busy"), times=1)
        cell.evacuate()
        await until(lambda: cluster.members["cell-0"].status == "away")
        await cluster.bring_back("cell-0")
        await until(lambda: not (host.handles or host.stored))


@virtual
async def test_a_cell_that_vanishes_leaves_nothing_in_the_store():
    async with cluster_host(cells=1) as host:
        host.cluster.bbs.desire_task(task("t", action=serial(sim(), sim(hold=True))))
        await asyncio.sleep(5)
        faults = start_faults(host.cluster, random.Random(0))
        await faults.inject("cell-0", typed({"kind": "vanish", "for": "5s"}, Fault)).over.wait()
        assert host.stored == []


@virtual
async def test_with_no_auctioneer_desired_work_outlives_a_post_that_a_full_disk_refused():
    async with cluster_host(cells=2, auctioneer="none") as host:
        bbs = host.cluster.bbs
        bbs.desire_task(task("t"))
        bbs.desire_lrp(lrp("p"))
        items = gojson.convert(work.work(work.task("t"), work.lrp("p")), Work)
        host.store.full = True
        assert (await host.cluster.cells.perform("cell-0", items)).tasks
        assert [bbs.tasks["t"].state, *(a.state for a in bbs.actual_lrps())] == [
            "Pending",
            "UNCLAIMED",
        ]
        host.store.full = False
        assert await host.cluster.cells.perform("cell-1", items) == Work()


@virtual
async def test_with_no_auctioneer_work_on_a_cell_that_has_gone_can_be_posted_elsewhere():
    async def post(cell_id):
        items = work.work(work.task("t", sim(hold=True)), work.lrp("p"))
        cluster = host.cluster
        return await cluster.cells.perform(cell_id, gojson.convert(items, Work))

    async with cluster_host(cells=2, auctioneer="none") as host:
        await post("cell-1")
        await asyncio.sleep(5)
        host.settings["cells"] = 1
        bbs = (await host.restart()).bbs
        assert bbs.tasks["t"].failure_reason == "cell disappeared before completion"
        assert await post("cell-0") == Work()
