"""`--auctioneer none`"""

import json

import pytest

from tests.support.cluster import desired_lrp, desired_task, running_cluster
from tests.support.work import lrp, sim, task, work


@pytest.fixture
async def api():
    async with running_cluster(auctioneer="none") as api:
        yield api


async def refusal(api, cell_id, item):
    await api.call("POST", f"/cells/{cell_id}/work", work(item))
    return (await api.get(f"/api/work?cell_id={cell_id}"))[-1]["reason"]


async def test_work_runs_where_it_is_posted_and_only_there(api):
    for item in (task("t", sim(hold=True)), lrp("web")):
        assert await refusal(api, "cell-1", item) == ""
        assert "already on cell-1" in await refusal(api, "cell-2", item)
        assert await refusal(api, "cell-1", item)
    assert (await api.settled("web"))[0]["cell_id"] == "cell-1"
    await api.call("POST", "/cells/cell-1/sim/end/t", {"exit_status": 0})
    await api.get("/api/tasks/t?wait=1")
    assert await refusal(api, "cell-2", task("t")) == ""


async def test_desired_work_waits_for_the_caller_and_keeps_its_definition(api):
    await api.call("POST", "/api/tasks", desired_task("t", sim(says="mine")))
    await api.call("POST", "/api/lrps", desired_lrp("web", 2, annotation="mine"))
    assert await refusal(api, "cell-0", task("t")) == await refusal(api, "cell-0", lrp("web")) == ""
    assert await api.get("/api/output/t?follow=1") == "mine"
    web = await api.until("/api/lrps/web", lambda web: web["actual"][0]["state"] == "RUNNING")
    assert (web["desired"]["annotation"], web["actual"][1]["state"]) == ("mine", "UNCLAIMED")
    assert (await api.request("GET", "/api/explain/web"))[0] == 409


async def test_a_reset_empties_one_cell(api):
    for cell_id in ("cell-0", "cell-1"):
        await refusal(api, cell_id, lrp(f"on-{cell_id}"))
        await api.settled(f"on-{cell_id}")
    await api.call("POST", "/cells/cell-0/sim/reset")
    assert json.loads(await api.get("/cells/cell-0/state"))["LRPs"] == []
    await api.until("/api/instances", lambda left: [a["cell_id"] for a in left] == ["cell-1"])


async def test_behind_an_auctioneer_a_cell_takes_no_definition():
    async with running_cluster() as api:
        posted = work(task("t", sim()))
        status, reply = await api.request("POST", "/cells/cell-0/work", posted)
        assert (status, "definition" in reply["error"]) == (400, True)
        await api.run(desired_task("t", sim(says="once")))
        await api.until("/api/info", lambda info: info["available"] == info["capacity"])
        assert await refusal(api, "cell-0", task("t")) == ""
        await api.until("/api/info", lambda info: info["available"] == info["capacity"])
        assert await api.get("/api/output/t") == "once"
