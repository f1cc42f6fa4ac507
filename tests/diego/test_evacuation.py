import asyncio

import pytest

from tests.diego.harness.cell import containers
from tests.diego.harness.events import is_routable
from tests.diego.harness.scenario import history
from tests.diego.harness.workloads import answers, held, release, web_app
from tests.support.waiting import eventually

replays = pytest.mark.replays


async def is_evacuating(plane, guid):
    entry = "RUNNING EVACUATING on cell-1 routable"
    await eventually(lambda: entry in history(plane, guid), interval_s=0.2)


async def test_an_lrp_moves_with_no_moment_at_which_no_instance_runs(plane, start_cell):
    # Polling this often, a cell that let go too soon would do so while the other still starts.
    first = await start_cell(evacuation_polling_interval="1s")
    await plane.cfdot.desire(web_app("web", starts_after_s=5))
    old = await plane.cfdot.instance("web", "RUNNING")
    second = await start_cell("cell-2")

    async def some_instance_answers():
        """As a router would find it: by the BBS's events."""
        if await answers(old):
            return True
        running = [each for each in plane.events.of("web") if each["state"] == "RUNNING"]
        return any([await answers(each) for each in running if is_routable(each)])

    async def some_instance_is_listed():
        return any(each["state"] == "RUNNING" for each in await plane.cfdot("actual-lrps"))

    async def throughout(holds):
        while first.running:
            assert await holds()
            await asyncio.sleep(0.02)
        assert await holds()

    async with asyncio.timeout(120), asyncio.TaskGroup() as observers:
        observers.create_task(throughout(some_instance_answers))
        observers.create_task(throughout(some_instance_is_listed))
        await first.evacuate()

    assert await first.exited() == 0
    (new,) = await plane.cfdot("actual-lrps")
    assert (new["cell_id"], new["presence"], new["crash_count"]) == (second.id, "ORDINARY", 0)
    assert await answers(new)
    assert not await containers(old["instance_guid"])
    assert [each["cell_id"] for each in await plane.cfdot("cells")] == [second.id]


@replays("evacuation")
async def test_lrps_are_handed_over_and_a_task_finishes(plane, cell, scenario, start_cell):
    scenario.definitions["task-finishing"] = held(scenario.definitions["task-finishing"])
    await scenario.desire(plane)
    await plane.cfdot.instance("lrp-running", "RUNNING")
    await plane.cfdot.instance("lrp-starting", "CLAIMED")
    await plane.cfdot.task("task-finishing", "Running")
    await start_cell("cell-2")
    await cell.evacuate()
    await is_evacuating(plane, "lrp-running")
    await release("task-finishing")
    assert await cell.exited() == 0
    await scenario.ends_as_expected(plane)


@replays("evacuation-timeout")
async def test_with_nowhere_to_go_the_cell_exits_at_the_timeout(plane, start_cell, scenario):
    # Longer than the recorded 5 s, so that the crash falls within it on a busy machine too.
    cell = await start_cell(evacuation_timeout="15s")
    scenario.definitions["lrp-crashing"] = held(scenario.definitions["lrp-crashing"])
    await scenario.desire(plane)
    stranded = await plane.cfdot.instance("lrp-stranded", "RUNNING")
    crashing = await plane.cfdot.instance("lrp-crashing", "RUNNING")
    await plane.cfdot.task("task-stranded", "Running")
    await cell.evacuate()
    await is_evacuating(plane, "lrp-crashing")
    await release(crashing["instance_guid"])
    assert await cell.exited() == 0
    assert not await containers(stranded["instance_guid"])
    await scenario.ends_as_expected(plane)
