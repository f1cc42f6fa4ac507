import asyncio
import random

import pytest

from rep.model.auction import Resources, Work
from tests.support.simulated import simulated_cell
from tests.support.work import lrp, sim, task

pytestmark = pytest.mark.looptime


def sized(memory_mb, disk_mb):
    return {"MemoryMB": memory_mb, "DiskMB": disk_mb}


async def test_the_arithmetic_of_a_real_cell():
    async with simulated_cell(memory_mb="16047", disk_mb="113086") as cell:
        assert cell.executor.ledger.total == Resources(16047, 113086, 249)
        await cell.post(*(lrp("app", index=n, item=sized(286, 1024)) for n in range(16)))
        assert cell.state().available_resources == Resources(11471, 96702, 233)
        await cell.post(task("staging", item=sized(1024, 6144)))
        assert cell.state().available_resources == Resources(10447, 90558, 232)


async def test_lrps_go_before_tasks_and_the_largest_first():
    async with simulated_cell(memory_mb=100) as cell:
        sizes = {"small": 10, "huge": 101, "medium": 40, "large": 70}
        lrps = [lrp(name, item=sized(memory_mb, 1)) for name, memory_mb in sizes.items()]
        refused = await cell.post(task("t", item=sized(30, 1)), *lrps)
        assert [each.process_guid for each in refused.lrps] == ["huge", "medium"]
        assert [each.guid for each in refused.tasks] == ["t"]


@pytest.mark.parametrize(
    ("item", "reason"),
    [
        (task(""), "container guid not specified"),
        (task("../up"), "TaskGuid must be 1 to 255 letters"),
        (task("a b"), "TaskGuid must be"),
        (task("a\n"), "TaskGuid must be"),
        (task("é"), "TaskGuid must be"),
        (task("a" * 256), "TaskGuid must be"),
        (lrp("a/b"), "process_guid must be"),
        (lrp("p", index=-1), "index must not be negative"),
        (task("t", item={"MemoryMB": -1}), "MemoryMB must not be negative"),
        (lrp("p", item={"DiskMB": -1}), "DiskMB must not be negative"),
        (task("t", item={"MaxPids": -1}), "MaxPids must not be negative"),
        (task("t", item={"RootFs": "preloaded:x"}), 'unknown stack "x": this cell has cflinuxfs4'),
        (task("t", item={"RootFs": "%zz"}), "not a valid URL"),
        (task("t", item=sized(999, 1)), "available: needs 999 MB of memory, and 872 MB is free"),
        (task("t", item=sized(1, 999)), "available: needs 999 MB of disk, and 744 MB is free"),
        (task("busy", sim(3)), "container guid not available"),
        (lrp("web", sim(3)), "index 0 of web is already on this cell"),
    ],
)
async def test_a_refused_item_has_a_reason_and_changes_nothing(item, reason):
    def everything():
        return repr((cell.executor.ledger.available, cell.bbs.tasks, cell.bbs.desired))

    async with simulated_cell(memory_mb=1000, disk_mb=1000) as cell:
        await cell.post(task("busy", sim(hold=True)), lrp("web"))
        await cell.lrp_is("web", "RUNNING")
        before = everything()
        refused = await cell.post(item)
        await asyncio.sleep(1)
        assert len(refused.tasks or refused.lrps) == 1
        assert reason in cell.standalone.plane.work.verdicts[-1].reason
        assert everything() == before


async def test_a_duplicate_in_one_request_runs_once():
    async with simulated_cell() as cell:
        refused = await cell.post(task("t", sim(1)), task("t", sim(2)), lrp("p"), lrp("p"))
        assert (len(refused.tasks), len(refused.lrps)) == (1, 1)
        assert (await cell.task_is("t", "Completed")).failure_reason.endswith("status 1")


async def test_slots_run_out_too():
    async with simulated_cell(max_containers=1) as cell:
        assert await cell.post(task("a", item=sized(0, 0))) == Work()
        assert (await cell.post(task("b", item=sized(0, 0)))).tasks


@pytest.mark.parametrize("seed", range(5))
async def test_concurrent_work_never_overbooks_while_containers_come_and_go(seed):
    rng = random.Random(seed)
    total = Resources(1000, 1500, 12)
    outcomes = set()

    async def check():
        items = [container.item for container in cell.executor.containers()]
        free = cell.executor.ledger.available
        assert min(free.memory_mb, free.disk_mb, free.containers) >= 0
        assert total == Resources(
            free.memory_mb + sum(item.memory_mb for item in items),
            free.disk_mb + sum(item.disk_mb for item in items),
            free.containers + len(items),
        )
        assert await cell.backend.handles() <= {item.guid for item in items}

    async def auctioneer():
        for _ in range(40):
            guid, size = f"t{rng.randrange(30)}", sized(rng.randrange(300), rng.randrange(400))
            action = sim(rng.randrange(2), after=f"{rng.randrange(1, 300)}ms")
            kind = rng.choice([task, task, lrp])
            outcomes.add(await cell.post(kind(guid, action, item=size)) == Work())
            await check()
            await asyncio.sleep(rng.choice([0, 0.003, 0.05]))
            if rng.random() < 0.2:
                cell.cancel(guid)

    async with simulated_cell(memory_mb=1000, disk_mb=1500, max_containers=12) as cell:
        await asyncio.gather(*(auctioneer() for _ in range(8)))
        await cell.empty()
        assert outcomes == {True, False}
        assert {record.state for record in cell.bbs.tasks.values()} == {"Completed"}
        assert not await cell.backend.handles()
