import asyncio

import pytest

from rep.model.auction import Work
from rep.model.validation import InvalidDefinitionError
from tests.support.simulated import simulated_cell
from tests.support.work import lrp, sim, task

pytestmark = pytest.mark.looptime


async def test_the_item_decides_guid_domain_rootfs_and_sizes():
    other = {"task_guid": "x", "domain": "x", "rootfs": "docker:///x", "memory_mb": 1}
    async with simulated_cell() as cell:
        record = await cell.run(task("t", sim(), **other))
        found = (record.task_guid, record.domain, record.rootfs, record.memory_mb)
        assert found == ("t", "tests", "preloaded:cflinuxfs4", 64)


async def test_a_definitions_rootfs_stands_in_for_a_missing_one():
    async with simulated_cell() as cell:
        record = await cell.run(task("t", sim(), item={"RootFs": ""}, rootfs="docker:///x"))
        assert record.rootfs == "docker:///x"


async def test_bare_items_get_the_configured_defaults():
    defaults = {"default_task": {"action": sim(7)}, "default_lrp": {"action": sim(8, after="1s")}}
    async with simulated_cell(**defaults) as cell:
        assert (await cell.run(task("t"))).failure_reason.endswith("status 7")
        await cell.post(lrp("p", index=3))
        assert (await cell.lrp_is("p", "CRASHED", 3)).crash_reason.endswith("status 8")
        assert list(cell.bbs.actuals["p"]) == [3]


async def test_a_task_runs_again_even_while_its_last_container_is_being_destroyed():
    async with simulated_cell() as cell:
        await cell.post(task("t", sim(hold=True)))
        await cell.until(lambda: cell.log.find("run-step.running"))
        cell.cancel("t")
        record = await cell.run(task("t", sim(says="second")))
        assert (record.failed, await cell.output("t")) == (False, "second")


async def test_a_cancel_never_reaches_a_task_that_is_posted_after_it():
    async with simulated_cell() as cell:
        cell.cancel("t")
        assert not (await cell.run(task("t", sim()))).failed


async def test_a_stopped_instance_can_be_posted_again_at_once():
    async with simulated_cell() as cell:
        await cell.post(lrp("p"))
        first = await cell.lrp_is("p", "RUNNING")
        cell.stop(first.instance_guid)
        assert await cell.post(lrp("p")) == Work()
        assert (await cell.lrp_is("p", "RUNNING")).instance_guid != first.instance_guid


async def test_a_crashed_instance_stays_crashed_until_it_is_posted_again():
    async with simulated_cell() as cell:
        for count in (1, 2):
            await cell.post(lrp("p", sim(1, after="1s", says="last words")))
            await asyncio.sleep(120)
            actual = cell.bbs.actuals["p"][0]
            assert (actual.state, actual.crash_count) == ("CRASHED", count)
        assert await cell.output("p") == "last words"


async def test_the_instances_of_a_process_share_one_definition():
    async with simulated_cell() as cell:
        await cell.post(lrp("p", index=0), lrp("p", sim(says="mine"), index=1))
        await cell.post(lrp("p", index=2))
        for index in range(3):
            actual = await cell.lrp_is("p", "RUNNING", index)
            assert await cell.output(actual.instance_guid) == "mine"
        with pytest.raises(InvalidDefinitionError, match=r"LRPs\[1\].definition: differs"):
            await cell.post(lrp("q", sim(1)), lrp("q", sim(2), index=1))
