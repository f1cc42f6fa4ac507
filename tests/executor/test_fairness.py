"""One workload takes neither the cell's memory nor its health checks from the others."""

import asyncio
import tracemalloc

import pytest

from rep.base.clock import monotonic_s
from rep.base.pool import WorkPool
from tests.support.simulated import simulated_cell
from tests.support.work import env, lrp, parallel, sh, sim, task

pytestmark = pytest.mark.looptime


async def test_memory_follows_the_size_of_a_definition():
    async def peak_bytes(variables):
        many = env(**{f"V{number}": 1 for number in range(variables)})
        async with simulated_cell(log_level="error") as cell:
            tracemalloc.start()
            try:
                assert not (await cell.run(task("t", parallel(*[sh("")] * 200), env=many))).failed
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    # A copy for each action would take 100 kB or more, 200 times.
    assert await peak_bytes(4000) - await peak_bytes(1) < 4 * 2**20


async def test_the_variables_that_list_the_ports_are_not_copied_for_each_action():
    async def peak_bytes(ports):
        async with simulated_cell(log_level="error") as cell:
            tracemalloc.start()
            try:
                action = parallel(*[sim(hold=True)] * 200)
                await cell.post(lrp("web", action, ports=list(range(1, ports + 1))))
                await cell.lrp_is("web", "RUNNING")
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    # A copy for each action would take 17 kB, 200 times.
    assert await peak_bytes(500) - await peak_bytes(1) < 1.5 * 2**20


async def test_hung_monitors_keep_no_other_instance_from_starting_or_being_found_dead():
    async with simulated_cell(memory_mb="16384") as cell:
        await cell.post(*(lrp(f"hung-{i}", sim(), monitor=sim(hold=True)) for i in range(100)))
        await asyncio.sleep(5)
        posted_s = monotonic_s()
        await cell.post(lrp("web", sim(), monitor=sim()))
        actual = await cell.lrp_is("web", "RUNNING")
        assert monotonic_s() - posted_s < 3

        cell.executor.find(actual.instance_guid).request.env["SIM_FAIL_FOR"] = "1h"
        assert "became unhealthy" in (await cell.lrp_is("web", "CRASHED")).crash_reason


async def test_owners_take_turns_however_much_one_asks():
    pool, order = WorkPool(1, longest_s=1), []

    async def work(owner):
        async with pool.slot(owner):
            order.append(owner)
            await asyncio.sleep(60)

    async with asyncio.TaskGroup() as group:
        for owner in "a" * 20 + "b":
            group.create_task(work(owner))
    assert order.index("b") == 2
    assert monotonic_s() == 80
