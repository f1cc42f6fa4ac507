"""Replies about an LRP whose instances take many turns of the event loop."""

from rep.bbs.embedded import backlog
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
