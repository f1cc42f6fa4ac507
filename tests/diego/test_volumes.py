"""Diego's own auctioneer and volume driver, with our cells between them."""

from tests.diego.harness.workloads import task
from tests.support.volume_driver import needs_localdriver, running_localdriver, share


@needs_localdriver
async def test_work_with_a_volume_goes_to_the_cell_that_has_its_driver(plane, start_cell, tmp_path):
    mounts = {"volume_mounts": [share("v", driver="localdriver", config='{"uid":"2000"}')]}
    async with running_localdriver(tmp_path) as settings:
        without = await start_cell("cell-1")
        await start_cell("cell-2", **settings)
        for guid in "abc":
            script = f"echo {guid} >>/data/seen; cp /data/seen /tmp/result"
            await plane.cfdot.desire(task(guid, script) | mounts)
            done = await plane.cfdot.task(guid, "Completed")
            assert (done["failure_reason"], done["rejection_count"]) == ("", 0)
    assert "run-container" not in without.logs[0].read_text()
    assert done["result"] == "a\nb\nc\n"
