"""Losing the BBS or Locket stops no workload, and loses no outcome."""

import asyncio
import signal
import time

import pytest

from tests.diego.harness.cell import containers
from tests.diego.harness.workloads import answers, held, release, task, web_app
from tests.support.waiting import eventually

pytestmark = pytest.mark.converging

BBS_OUTAGE_S = 60
LOCKET_OUTAGE_S = 30
"""Twice the life of a presence."""


@pytest.mark.replays("bbs-down")
async def test_a_task_that_ends_while_the_bbs_is_down_keeps_its_result(plane, cell, scenario):
    # The stock cell loses it.
    scenario.outcomes["task-bbs-down"].update(failed=False, failure_reason="", result="done\n")
    scenario.histories.clear()  # The event streams end with the BBS.
    scenario.definitions["task-bbs-down"] = held(scenario.definitions["task-bbs-down"])
    await scenario.desire(plane)
    bystander = await plane.cfdot.instance("lrp-bystander", "RUNNING")
    await eventually(lambda: containers("task-bbs-down"), interval_s=0.3)

    await plane.bbs.stop()
    await release("task-bbs-down")
    await asyncio.sleep(BBS_OUTAGE_S)
    assert "failed-completing-task" in cell.logs[0].read_text()
    await plane.bbs.start()

    await scenario.ends_as_expected(plane)
    after = await plane.cfdot.instance("lrp-bystander", "RUNNING")
    assert after["instance_guid"] == bystander["instance_guid"]
    assert await containers(bystander["instance_guid"])


async def test_a_locket_outage_stops_no_workload(plane, start_cell):
    cell = await start_cell()
    await plane.cfdot.desire(web_app("web"))
    await plane.cfdot.desire(held(task("locket-down", "sleep 1; echo done > /tmp/result")))
    instance = await plane.cfdot.instance("web", "RUNNING")
    await plane.cfdot.task("locket-down", "Running")
    presences = await plane.cfdot("presences")

    await plane.locket.stop(signal.SIGKILL)
    ends = time.monotonic() + LOCKET_OUTAGE_S
    while time.monotonic() < ends:
        assert await answers(instance)
        await asyncio.sleep(0.5)
    # Locket would otherwise revive the old presence by itself, and prove nothing of the cell.
    assert plane.database.execute(f"DELETE FROM locks WHERE path = '{cell.id}'") == "DELETE 1"
    await plane.locket.start()
    assert await eventually(lambda: plane.cfdot("presences"), interval_s=0.3) == presences
    for program in (plane.bbs, plane.auctioneer):  # Each exits when it loses its lock.
        await program.exited()
        await program.start()

    await release("locket-down")
    assert (await plane.cfdot.task("locket-down", "Completed"))["result"] == "done\n"
    await plane.cfdot.desire(task("afterwards", "echo placed > /tmp/result"))
    assert (await plane.cfdot.task("afterwards", "Completed"))["result"] == "placed\n"
    (listed,) = await plane.cfdot("actual-lrps")
    assert (listed["instance_guid"], listed["presence"]) == (instance["instance_guid"], "ORDINARY")
    assert await answers(listed)
