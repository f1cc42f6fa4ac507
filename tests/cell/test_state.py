import asyncio

import pytest

from rep.cell.state import StateReporter
from rep.lager.render import silent_logger
from tests.support.simulated import simulated_cell
from tests.support.work import lrp, sim, task


@pytest.mark.looptime
async def test_the_kept_state_is_never_stale():
    seen, logger = set(), silent_logger()

    async def compare(cell):
        for turn in range(6000):
            fresh = StateReporter(
                cell.executor,
                cell.cell._drivers,
                config=cell.cell.config,
                rep_url="http://cell.test",
            )
            fresh.state(evacuating=cell.cell.evacuating.is_set(), logger=logger)
            cell.cell.state(logger)
            assert cell.cell.encoded_state() == fresh.encoded()
            seen.add(fresh.encoded())
            await asyncio.sleep(0 if turn % 20 else 0.02)

    async with simulated_cell() as cell, asyncio.TaskGroup() as group:
        destroy = cell.backend.destroy

        async def destroy_slowly(handle):
            await asyncio.sleep(0.1)
            await destroy(handle)

        cell.backend.destroy = destroy_slowly
        group.create_task(compare(cell))
        await cell.post(task("ok"), task("fails", sim(1)), task("held", sim(hold=True)))
        await cell.post(lrp("crashes", sim(1, after="1s")), lrp("stays"))
        await cell.lrp_is("crashes", "CRASHED")
        cell.cancel("held")
        await cell.until(lambda: len(cell.executor.containers()) == 1)
        cell.cell.evacuate()
    everything = b"".join(seen)
    for sign in (b'"CLAIMED"', b'"RUNNING"', b'"CRASHED"', b'"failed":true', b'"Evacuating":true'):
        assert sign in everything
