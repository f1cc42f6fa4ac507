"""The routes of `/api` that create, change and remove work."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from rep.model import gojson
from rep.model.definitions import DesiredLRP
from rep.store.protocol import StoreError
from tests.support.cluster import desired_lrp, desired_task, running_cluster
from tests.support.simulated import failing
from tests.support.work import env, sim


def guids(actuals):
    return [each["instance_guid"] for each in actuals]


async def test_a_task_is_cancelled_and_then_removed(api):
    status, task = await api.request("POST", "/api/tasks", desired_task("t", sim(hold=True)))
    assert (status, task["state"]) == (201, "Pending")
    assert (await api.request("POST", "/api/tasks", desired_task("t")))[0] == 409
    await api.until("/api/tasks/t", lambda task: task["state"] == "Running")
    waiting = asyncio.create_task(api.get("/api/tasks/t?wait=1"))
    assert (await api.call("DELETE", "/api/tasks/t"))["failure_reason"] == "task was cancelled"
    assert (await waiting)["failed"]
    assert await api.request("DELETE", "/api/tasks/t") == (204, "")
    assert await api.get("/api/tasks") == []


async def test_cancelling_never_removes_a_task_and_removing_never_cancels_one(api):
    await api.call("POST", "/api/tasks", desired_task("t", sim(hold=True)))
    assert (await api.request("POST", "/api/tasks/t/remove"))[0] == 409
    assert not (await api.get("/api/tasks/t"))["failed"]
    assert (await api.call("POST", "/api/tasks/t/cancel"))["failure_reason"] == "task was cancelled"
    assert (await api.request("POST", "/api/tasks/t/cancel"))[0] == 409
    assert await api.request("POST", "/api/tasks/t/remove") == (204, "")
    assert (await api.request("POST", "/api/tasks/t/cancel"))[0] == 404


async def test_applying_a_task_runs_it_again_only_if_it_changed(api):
    async def apply(action, query=""):
        return await api.request("PUT", f"/api/tasks/t{query}", desired_task("t", action))

    assert (await apply(sim(says="one")))[1] == {"outcome": "created", "changes": []}
    first = await api.get("/api/tasks/t?wait=1")
    assert (await apply(sim(says="one")))[1]["outcome"] == "unchanged"
    assert (await apply(sim(says="two"), "?dry_run=1"))[1]["outcome"] == "replaced"
    assert await api.get("/api/tasks/t") == first
    change = {"field": "action.run.env.SIM_OUTPUT", "before": "one", "after": "two"}
    assert (await apply(sim(says="two")))[1]["changes"] == [change]
    assert await api.get("/api/output/t?follow=1") == "two"
    await apply(sim(hold=True))
    assert (await apply(sim()))[0] == 409


async def test_applying_an_lrp_says_what_changed_and_restarts_only_if_it_must(api):
    web = desired_lrp("web", 1, env=env(A=1), image_username="u", image_password="secret")
    assert (await api.apply(web))["outcome"] == "created"
    first = guids(await api.settled("web"))
    assert await api.apply(web) == {"outcome": "unchanged", "changes": []}
    read_back = (await api.get("/api/lrps/web"))["desired"]
    assert (await api.apply(read_back))["outcome"] == "unchanged"

    scaled = await api.apply(web | {"instances": 2})
    change = {"field": "instances", "before": 1, "after": 2}
    assert scaled == {"outcome": "updated", "changes": [change]}
    assert guids(await api.settled("web"))[:1] == first

    changed = await api.apply(web | {"env": env(A=1, B=2), "image_password": "other"})
    assert changed["outcome"] == "replaced"
    assert [tuple(each.values()) for each in changed["changes"]] == [
        ("instances", 2, 1),
        ("env.B", None, "2"),
        ("image_password", "*REDACTED*", "*REDACTED*"),
    ]
    assert guids(await api.settled("web")) != first
    assert "secret" not in await api.get("/api/events?last=100&follow=0")


async def test_scale_restart_stop_and_remove(api):
    await api.call("POST", "/api/lrps", desired_lrp("web"))
    await api.call("PATCH", "/api/lrps/web", {"instances": 2})
    seen = guids(await api.settled("web"))
    await api.call("DELETE", "/api/lrps/web/instances/1")
    await api.until("/api/instances?state=running", lambda now: seen[1] not in guids(now))
    assert guids(await api.settled("web"))[0] == seen[0]
    await api.call("DELETE", "/api/lrps/web/instances/1?replace=1")
    assert (await api.call("POST", "/api/lrps/web/restart"))["outdated"]
    assert not set(seen) & set(guids(await api.settled("web")))
    await api.call("DELETE", "/api/lrps/web")
    await api.until("/api/info", lambda info: info["available"] == info["capacity"])


async def test_a_global_service_keeps_its_own_count(api):
    everywhere = desired_lrp("agent", network={"properties": {"placement.global": "true"}})
    await api.call("PUT", "/api/lrps/agent", everywhere)
    await api.until("/api/info", lambda info: info["instances"] == {"RUNNING": 3})
    assert (await api.apply(everywhere))["outcome"] == "unchanged"
    assert (await api.request("PATCH", "/api/lrps/agent", {"instances": 1}))[0] == 409


REFUSALS = [
    ("POST", "/api/tasks", desired_task("t", memroy_mb=1), 400, 'did you mean "memory_mb"'),
    ("POST", "/api/tasks", desired_task("t", domain=""), 400, "domain"),
    ("POST", "/api/tasks", [], 400, "object"),
    ("POST", "/api/lrps", desired_lrp("new", -1), 400, "instances"),
    ("POST", "/api/lrps", desired_lrp("web"), 409, "exists"),
    ("PUT", "/api/lrps/other", desired_lrp("web"), 400, "process_guid"),
    ("PATCH", "/api/lrps/web", {"memory_mb": 1}, 400, "memory_mb: unknown key"),
    ("PATCH", "/api/lrps/wbe", {"instances": 1}, 404, 'did you mean "web"'),
    ("DELETE", "/api/lrps/web/instances/7", None, 404, "no instance 7"),
    ("DELETE", "/api/lrps/web/instances/x", None, 400, "index"),
    ("GET", "/api/lrps?limit=-1", None, 400, "limit"),
    ("GET", "/api/explain/nothing", None, 404, "nothing"),
    ("GET", "/api/exec/web", None, 400, "WebSocket"),
    ("GET", "/api/timeline/nothing", None, 404, "nothing"),
    ("POST", "/api/cells/cell-9/evacuate", None, 404, "cell-9"),
    ("POST", "/api/images", {"rootfs": "::"}, 400, "rootfs"),
    ("GET", "/api/nothing", None, 404, "no route"),
    ("POST", "/api/info", None, 405, "GET"),
]


async def test_each_refusal_names_its_cause_and_changes_nothing(api):
    await api.apply(desired_lrp("web"))
    before = await api.get("/api/workloads")
    for method, path, body, status, cause in REFUSALS:
        got, reply = await api.request(method, path, body)
        assert (got, cause in reply["error"]) == (status, True), (method, path, reply)
    assert (await api.request("POST", "/api/tasks", data=b" " * (9 * 2**20)))[0] == 413
    assert await api.get("/api/workloads") == before


@pytest.mark.parametrize("method", ["POST", "PUT"])
async def test_a_change_is_on_disk_before_its_reply(tmp_path, method):
    async with running_cluster(state_dir=str(tmp_path), auctioneer="none") as api:
        path = "/api/lrps" if method == "POST" else "/api/lrps/durable"
        await api.call(method, path, desired_lrp("durable"))
        for file in tmp_path.glob("rep.db*"):
            (tmp_path / file.name.replace("rep", "copy")).write_bytes(file.read_bytes())
        with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
            assert any("durable" in line for line in copy.iterdump())

        mend = failing(api.cluster.store, "commit", StoreError("the disk is full"))
        status, reply = await api.request("DELETE", "/api/lrps/durable")
        mend()
        assert (status, "the disk is full" in reply["error"]) == (507, True)


@pytest.mark.parametrize(("size", "status"), [(2 * 2**20 - 1000, 200), (2 * 2**20, 400)])
async def test_a_definition_has_the_same_limit_at_every_door(api, size, status):
    big = [{"name": "BIG", "value": "x" * size}]
    for method, path, body in (
        ("POST", "/api/tasks", desired_task("a", env=big)),
        ("PUT", "/api/tasks/b", desired_task("b", env=big)),
        ("POST", "/api/lrps", desired_lrp("c", env=big)),
        ("PUT", "/api/lrps/d", desired_lrp("d", env=big)),
        ("POST", "/api/plan", {"tasks": [desired_task("e", env=big)]}),
    ):
        found, reply = await api.request(method, path, body)
        assert found // 100 == status // 100
        assert ("is over the limit of 2 MiB" in str(reply)) == (status == 400)


async def test_an_lrp_that_was_stored_above_the_limit_can_still_be_scaled(api):
    big = desired_lrp("web", env=[{"name": "BIG", "value": "x" * 3 * 2**20}])
    api.served.cluster.bbs.desire_lrp(gojson.convert(json.loads(json.dumps(big)), DesiredLRP))
    await api.call("PATCH", "/api/lrps/web", {"instances": 2})
    assert len(await api.settled("web")) == 2
