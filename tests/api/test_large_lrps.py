"""Replies about an LRP whose instances take many turns of the event loop."""

import asyncio

from rep.bbs.embedded import backlog
from rep.model.records import ActualLRPState
from tests.support.cluster import desired_lrp, running_cluster

MANY = 1200


async def test_each_reply_comes_once_every_instance_has_followed(monkeypatch):
    monkeypatch.setattr(backlog, "TURN_S", 0)
    monkeypatch.setattr(backlog, "_STEPS_PER_LOOK", 10)
    routes = {"other": {"actual": []}}
    async with running_cluster(cells=1) as api:
        big = desired_lrp("big", MANY, placement_tags=["nowhere"], routes=routes)
        status, created = await api.request("POST", "/api/lrps", big)
        assert (status, created["desired"]["routes"]) == (201, routes)
        for view in (created, await api.get("/api/lrps/big"), *await api.get("/api/lrps")):
            assert [each["index"] for each in view["actual"]] == list(range(MANY))
        scaled = await api.call("PATCH", "/api/lrps/big", {"instances": 2})
        assert len(scaled["actual"]) == 2
        await api.call("PUT", "/api/lrps/big", big)
        assert len(api.cluster.bbs.actual_lrps()) == MANY
        await api.call("DELETE", "/api/lrps/big")
        assert not api.cluster.bbs.actual_lrps()


async def test_an_auction_reserves_no_faster_than_the_cells_claim():
    """Otherwise the last reservations of a large fleet expire before their turn."""
    async with running_cluster(cells=10, log_level="error") as api:
        counts, most = api.cluster.bbs.instance_counts, 0
        posting = asyncio.create_task(
            api.call("POST", "/api/lrps", desired_lrp("big", 2000, memory_mb=1, disk_mb=1))
        )
        async with asyncio.timeout(50):
            while (running := counts[ActualLRPState.RUNNING]) < 2000:
                held = sum(len(cell.executor.containers()) for cell in api.cluster.present())
                most = max(most, held - running - counts[ActualLRPState.CLAIMED])
                await asyncio.sleep(0)
        await posting
        assert 0 < most <= 600
