"""Faults that operators of other agents have met, on the simulator, in virtual time."""

import asyncio
from types import SimpleNamespace

import pytest

from rep.base.clock import monotonic_s
from rep.bbs.clients import CellUnreachableError
from tests.support.restarts import ignore_term, restartable
from tests.support.simulated import simulated_cell
from tests.support.work import lrp, sim, task, timeout

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize("setup", ["1ms", "1h"], ids=["running", "starting"])
async def test_an_instance_whose_stop_request_was_lost_is_stopped_all_the_same(setup):
    requests = []

    async def stop_lrp_instance(key, instance):
        requests.append(key)
        if len(requests) == 1:
            raise CellUnreachableError("connection reset")
        host.cell.stop(instance.instance_guid)

    cells = SimpleNamespace(stop_lrp_instance=stop_lrp_instance)
    async with restartable(joined=True, cells=cells) as host:
        converging = asyncio.create_task(host.records.run())
        await host.cell.post(lrp("p", sim(), setup=sim(after=setup)))
        await asyncio.sleep(5)
        host.records.remove_lrp("p")
        await asyncio.sleep(61)
        converging.cancel()
        assert host.cell.state().available_resources == host.cell.state().total_resources
        assert requests
        assert not host.handles


@pytest.mark.parametrize("requests", [1, 2])
async def test_one_request_evacuates_a_cell_whatever_its_instances_are_doing(requests):
    async with restartable(joined=True, evacuation_timeout="60s") as host:
        cell = host.cell
        await cell.post(lrp("starting", sim(), monitor=sim(1)), lrp("deaf", sim()))
        deaf = await cell.lrp_is("deaf", "RUNNING")
        ignore_term(host, deaf.instance_guid)
        started_s = monotonic_s()
        for _ in range(requests):
            cell.cell.evacuate()
            await asyncio.sleep(1)
        await cell.cell.ended.wait()
        await host.terminate()
        assert monotonic_s() - started_s < 60 + 11
        assert not host.handles
        assert len(cell.log.find("running-evacuator.notified-of-evacuation")) == 1
        await host.start()


async def test_an_app_with_nowhere_to_go_serves_until_the_deadline_and_the_log_says_why():
    async with simulated_cell(evacuation_timeout="100s") as cell:
        await cell.post(lrp("web", sim()), task("job", sim(hold=True)))
        guid = (await cell.lrp_is("web", "RUNNING")).instance_guid
        started_s = monotonic_s()
        cell.cell.evacuate()
        await cell.cell.ended.wait()
        assert round(monotonic_s() - started_s) == 100
        assert cell.executor.find(guid).state == "running"
        awaited = cell.log.find("evacuating.awaiting")[-1]["data"]["awaited"]
        assert awaited == ["a replacement for web/0", "the end of task job"]


async def test_a_burst_of_checks_crashes_no_healthy_instance(monkeypatch):
    async with simulated_cell(healthy_monitoring_interval="1s") as cell:
        check = timeout(500, sim(after="400ms"))
        await cell.post(*(lrp("old", sim(), index=n, monitor=check) for n in range(20)))
        old = [await cell.lrp_is("old", "RUNNING", n) for n in range(20)]
        kind = type(await cell.backend.lookup(old[0].instance_guid))
        run = kind.run

        async def starved(self, *args):
            await asyncio.sleep(2)
            return await run(self, *args)

        monkeypatch.setattr(kind, "run", starved)
        definition = {"monitor": check, "start_timeout_ms": 10_000}
        await cell.post(*(lrp("new", sim(), index=n, **definition) for n in range(100)))
        new = [await cell.lrp_is("new", "RUNNING", n) for n in range(100)]
        assert list(cell.bbs.actuals["old"].values()) == old
        assert not any(actual.crash_count for actual in new)
