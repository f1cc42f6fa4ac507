"""`/api/versions`: what the history says, what it keeps, and going back."""

import json

from rep.auctioneer import commit
from rep.bbs.embedded import trials
from rep.cluster import blobs
from rep.cluster.versions import MAX_VERSIONS
from rep.model.api import BLOB_URL
from rep.model.volumes import NAMED, mount_table
from tests.support.cluster import desired_lrp, desired_task, running_cluster
from tests.support.waiting import eventually
from tests.support.work import env, sim


def needing(*names):
    return {"network": {"properties": {"rep.depends_on": ",".join(names)}}}


async def put(api, lrp):
    return await api.call("PUT", f"/api/lrps/{lrp['process_guid']}", lrp)


async def states(api, guid="web"):
    return [(each["number"], each["state"]) for each in await api.get(f"/api/versions/{guid}")]


async def refusal(api, method, path, body=None):
    status, reply = await api.request(method, path, body)
    return status, reply["error"]


async def test_the_history_is_bounded_outlives_a_restart_and_keeps_the_last_good_version(tmp_path):
    async with running_cluster(state_dir=str(tmp_path)) as api:
        await api.call("POST", "/api/lrps", desired_lrp("web", env=env(N=1)))
        await api.settled("web")
        for n in range(2, 14):
            nowhere = desired_lrp("web", env=env(N=n), placement_tags=["nowhere"])
            await put(api, nowhere)
        before = await states(api)
        assert len(before) == MAX_VERSIONS
        assert (before[0], before[1], before[-1]) == (
            (13, "starting"),
            (12, "skipped"),
            (1, "serving"),
        )
        why = await refusal(api, "POST", "/api/versions/web/rollback?to=2")
        assert why == (404, '"web" has no version 2; it has 1, 5, 6, 7, 8, 9, 10, 11, 12, 13')

    async with running_cluster(state_dir=str(tmp_path)) as api:
        assert await states(api) == before
        await api.call("PATCH", "/api/lrps/web", {"instances": 2})
        back = await api.call("POST", "/api/versions/web/rollback")
        assert (back["rollback_of"], back["version"]) == (1, 14)
        assert len(await api.settled("web")) == 2
        assert (await api.get("/api/lrps/web"))["desired"]["env"] == env(N=1)
        await api.call("DELETE", "/api/lrps/web")
        await put(api, desired_lrp("web", 0))
        assert await states(api) == [(1, "current")]
        why = await refusal(api, "POST", "/api/versions/web/rollback")
        assert why == (409, '"web" has no earlier version')


async def test_secrets_come_back_with_their_version_and_are_never_listed(api):
    def secret(word):
        files = [{"path": "key", "content": word}]
        login = {"image_username": "u", "image_password": word}
        return desired_lrp("web", 0, env=env(TOKEN=word), volume_mounted_files=files, **login)

    for word in ("hunter1", "hunter2"):
        await put(api, secret(word))
    await api.call("POST", "/api/versions/web/rollback?to=1")
    listed = await api.get("/api/versions/web")
    assert "env.TOKEN" in listed[1]["changes"]
    assert "hunter" not in json.dumps(listed)
    back = api.cluster.bbs.desired["web"]
    assert (back.image_password, back.volume_mounted_files[0].content) == ("hunter1", "hunter1")


async def test_the_default_rollback_skips_failures_and_mere_counts(api):
    async def run(task):
        await api.call("PUT", "/api/tasks/t", task)
        await api.get("/api/tasks/t?wait=1")

    await run(desired_task("t", sim(says="one")))
    await run(desired_task("t", sim(3)))
    await run(desired_task("t", sim(says="three")))
    assert await states(api, "t") == [(3, "current"), (2, "failed"), (1, "good")]
    assert (await api.call("POST", "/api/versions/t/rollback"))["rollback_of"] == 1
    assert await api.get("/api/output/t?follow=1") == "one"
    await api.get("/api/tasks/t?wait=1")
    await api.call("POST", "/api/tasks/t/restart")
    assert [number for number, _ in await states(api, "t")] == [4, 3, 2, 1]

    await api.apply(desired_lrp("web"))
    await api.apply(desired_lrp("web", 2))
    assert (await refusal(api, "POST", "/api/versions/web/rollback"))[0] == 409


async def test_a_versions_files_are_kept_until_it_leaves_the_history(api):
    async def release(content):
        etag = (await api.call("PUT", "/api/blobs/app", data=content))["etag"]
        get = {"from": f"{BLOB_URL}app", "to": "/app", "user": "vcap", "cache_key": f"app-{etag}"}
        await put(api, desired_lrp("web", 0, setup={"download": get}))

    async def content():
        bbs = api.cluster.bbs
        url = bbs.pins("web", 0).redirected(bbs.desired["web"]).setup.download.from_
        return await api.get(f"/api/blobs/{url.removeprefix(BLOB_URL)}")

    await release(b"one")
    await release(b"two")
    await api.call("PUT", "/api/blobs/app", data=b"never applied")
    assert await content() == "two"
    await api.call("POST", "/api/versions/web/rollback?to=1")
    assert await content() == "one"

    kept = {each["name"] for each in await api.get("/api/blobs")} - {"app"}
    assert len(kept) == 2
    assert blobs._addresses_in(list(api.cluster.versions.in_use())) == kept
    for name in kept:
        await api.call("DELETE", f"/api/blobs/{name}")
    status, why = await refusal(api, "POST", "/api/versions/web/rollback?to=2")
    assert (status, "has been removed" in why) == (409, True)
    await api.call("DELETE", "/api/lrps/web")
    assert not list(api.cluster.versions.in_use())


async def test_a_dependency_that_can_never_be_met_is_refused(api):
    await put(api, desired_lrp("a", 0))
    await put(api, desired_lrp("b", 0, **needing("a")))
    callback = {"completion_callback_url": "http://127.0.0.1:1/"}
    await api.call("POST", "/api/tasks", desired_task("t", sim(hold=True), **callback))
    for name, why in (("c", 'no workload "c"'), ("b", "a -> b -> a"), ("t", "callback")):
        status, said = await refusal(api, "PUT", "/api/lrps/a", desired_lrp("a", **needing(name)))
        assert (status, why in said.replace("b -> a -> b", "a -> b -> a")) == (400, True), said
    assert await states(api, "a") == [(1, "current")]


async def test_a_waiting_task_says_so_and_can_be_changed(api):
    await put(api, desired_lrp("db", 0))
    for word in ("one", "two"):
        await api.call("PUT", "/api/tasks/t", desired_task("t", sim(says=word), **needing("db")))
    (row,) = await api.get("/api/workloads?status=waiting")
    assert row["reason"] == "waiting for db (stopped)"
    assert row["waits_for"] == [{"name": "db", "status": "stopped", "stuck": True}]
    assert "waits for db" in (await api.get("/api/explain/t"))["summary"][0]
    await api.call("PATCH", "/api/lrps/db", {"instances": 1})
    assert not (await api.get("/api/tasks/t?wait=1"))["failed"]
    assert await api.get("/api/output/t") == "two"


async def test_a_rollout_that_waits_says_so_even_with_no_good_version(api, monkeypatch):
    await put(api, desired_lrp("db"))
    await api.until("/api/workloads", lambda _: api.cluster.bbs.desires["db"].good)
    monkeypatch.setattr(trials, "PROBATION_NS", 3600 * 10**9)
    await api.apply(desired_lrp("web", **needing("db")))
    await api.call("PATCH", "/api/lrps/db", {"instances": 0})
    await api.until("/api/workloads?status=stopped", bool)
    await api.call("POST", "/api/lrps/web/restart")
    (row,) = await api.get("/api/workloads?guid=web")
    assert (row["status"], row["running"]) == ("waiting", 1)
    assert row["reason"] == "waiting for db (stopped)"


async def test_a_global_service_whose_new_version_fits_no_cell_keeps_the_old(api, monkeypatch):
    monkeypatch.setattr(trials, "_UNPLACED_GRACE_NS", 0)
    monkeypatch.setattr(commit, "_HANDOVER_NS", 0)
    agent = desired_lrp("agent", network={"properties": {"placement.global": "true"}})
    await put(api, agent)
    await api.until("/api/info", lambda info: info["instances"] == {"RUNNING": 3})
    await put(api, agent | {"placement_tags": ["nowhere"]})
    (row,) = await api.until(
        "/api/workloads", lambda rows: "halted" in rows[0] and rows[0]["running"] == 3
    )
    assert (row["status"], row["fallback"]) == ("unplaced", 1)


async def test_a_rollback_does_not_need_a_dependency_that_has_been_removed(api):
    await api.run(desired_task("migrate"))
    await api.apply(desired_lrp("web", **needing("migrate")))
    await api.apply(desired_lrp("web", env=env(N=2)))
    await api.call("DELETE", "/api/tasks/migrate")
    assert (await api.call("POST", "/api/versions/web/rollback?to=1"))["outcome"] == "replaced"
    await api.settled("web")


async def test_a_rollback_does_not_need_what_its_dependency_has_lost(api):
    await api.run(desired_task("first"))
    await api.apply(desired_lrp("db", **needing("first")))
    await api.apply(desired_lrp("web", **needing("db")))
    dropped = await api.apply(desired_lrp("web"))
    assert [each["field"] for each in dropped["changes"]] == ["network.properties.rep.depends_on"]
    await api.call("DELETE", "/api/tasks/first")
    assert (await api.call("POST", "/api/versions/web/rollback?to=1"))["rollback_of"] == 1


async def test_the_good_versions_volume_is_kept_and_a_skipped_one_does_not_bar_the_way(api):
    def writing(name, instances, *, shared, **fields):
        mounts = [mount_table(NAMED, name, "/data", writable=True, shared=shared)]
        return desired_lrp("db", instances, volume_mounts=mounts, **fields)

    await api.apply(writing("data", 1, shared=True))
    await put(api, writing("other", 1, shared=False, placement_tags=["nowhere"]))
    await eventually(lambda: not api.cluster.volume_claims.holders("data"))
    status, why = await refusal(api, "DELETE", "/api/volumes/data")
    assert (status, "in use by db" in why) == (409, True)

    await api.apply(writing("data", 2, shared=True, env=env(N=3)))
    await eventually(lambda: api.cluster.bbs.desires["db"].good)
    status, why = await refusal(api, "POST", "/api/versions/db/rollback?to=2")
    assert (status, "only one instance may write" in why) == (400, True)
    assert (await api.call("POST", "/api/versions/db/rollback"))["rollback_of"] == 1
