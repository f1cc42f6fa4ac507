"""The routes of `/api` that read: lists, cells, events and output."""

import asyncio
import base64
import json

from rep.api import history, replies
from rep.output.envelope import Envelope
from tests.support.cluster import desired_lrp, desired_task, running_cluster
from tests.support.waiting import eventually
from tests.support.work import env, sim, timeout


def happenings(text):
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]


async def test_lists_are_filtered_paged_and_counted(api):
    await api.apply(desired_lrp("web", 3, ports=[8080]))
    await api.run(desired_task("bad", sim(3)))
    await api.call("POST", "/api/lrps", desired_lrp("huge", memory_mb=10**6))
    rows = await api.until("/api/workloads", lambda rows: rows[0]["reason"])
    assert [(row["guid"], row["status"], row["running"]) for row in rows] == [
        ("huge", "unplaced", 0),
        ("web", "running", 3),
        ("bad", "failed", 0),
    ]
    assert "memory" in rows[0]["reason"]
    assert rows[1]["urls"] == [api.url.replace("127.0.0.1", "web.localhost")]
    assert await api.get("/api/workloads?active=1&q=WE") == [rows[1]]
    assert await api.get("/api/workloads?kind=task&guid=bad") == [rows[2]]
    async with api.http.get(f"{api.url}/api/instances?state=RUNNING&offset=1&limit=1") as reply:
        assert (reply.headers["X-Total-Count"], len(await reply.json())) == ("3", 1)
    info = await api.get("/api/info")
    assert (info["instances"], info["tasks"]) == ({"RUNNING": 3, "UNCLAIMED": 1}, {"Completed": 1})
    assert len(await api.get("/api/work")) == 4
    assert "memory" in (await api.get("/api/explain/huge"))["placement_error"]
    assert (await api.call("POST", "/api/plan", {"tasks": [desired_task("t")]}))[0]["placed"]


async def test_cells_leave_and_return(api):
    await api.apply(desired_lrp("web", 3))
    cells = await api.get("/api/cells")
    assert [(c["cell_id"], c["zone"]) for c in cells] == [
        ("cell-0", "z1"),
        ("cell-1", "z2"),
        ("cell-2", "z1"),
    ]
    assert [len(c["state"]["LRPs"]) for c in cells] == [c["instance_count"] for c in cells]
    assert json.loads(await api.get("/cells/cell-1/state")) == cells[1]["state"]
    assert cells[1]["rep_url"] == f"{api.url}/cells/cell-1"

    assert (await api.call("POST", "/api/cells/cell-1/evacuate"))["status"] == "evacuating"
    (away,) = await api.until("/api/cells?status=away&brief=1", bool)
    assert (away["cell_id"], "state" in away) == ("cell-1", False)
    assert "cell-1" not in {each["cell_id"] for each in await api.settled("web")}
    assert (await api.request("GET", "/cells/cell-1/state"))[0] == 503

    assert (await api.call("POST", "/api/cells/cell-1/start"))["status"] == "ready"
    await api.apply(desired_lrp("web", 4))
    assert json.loads(await api.get("/cells/cell-1/state"))["LRPs"]
    said = happenings(await api.get("/api/events?cell_id=cell-1&last=99&follow=0"))
    changes = [each["state"] for each in said if each["type"] == "cell_changed"]
    assert changes == ["evacuating", "away", "ready"]
    assert 'rep_cell{state="healthy"} 3' in await api.get("/metrics")


async def test_an_evacuation_with_nowhere_to_go_can_be_called_off():
    async with running_cluster(cells=1) as api:
        await api.apply(desired_lrp("web"))
        await api.call("POST", "/api/tasks", desired_task("t", sim(hold=True)))
        await api.until("/api/tasks/t", lambda task: task["state"] == "Running")
        await api.call("POST", "/api/cells/cell-0/evacuate")
        await api.until("/api/lrps/web", lambda web: "reason" in web)
        assert (await api.call("POST", "/api/cells/cell-0/start"))["status"] == "ready"
        await api.settled("web")
        await api.call("POST", "/cells/cell-0/sim/end/t")
        assert not (await api.get("/api/tasks/t?wait=1"))["failed"]


async def test_events_stream_resume_and_make_timelines(api):
    async with api.http.get(f"{api.url}/api/events?guid=t") as stream:
        await api.run(desired_task("other"))
        await api.run(desired_task("t", sim(3)))
        seen = [happenings((await stream.content.readuntil(b"\n\n")).decode())[0] for _ in "123"]
    assert [each["state"] for each in seen] == ["Pending", "Running", "Completed"]
    assert seen[2]["data"]["after"]["failed"]
    assert "status 3" in seen[2]["message"]
    brief = [{key: each[key] for key in each if key != "data"} for each in seen]
    assert await api.get("/api/timeline/t") == brief
    resumed = {"Last-Event-ID": str(seen[0]["id"])}
    rest = await api.call("GET", "/api/events?follow=0&brief=1", headers=resumed)
    assert happenings(rest) == brief[1:]


async def test_timelines_are_bounded_in_bytes(api, monkeypatch):
    monkeypatch.setattr(history, "MAX_TIMELINE_BYTES", 2500)
    for guid in "abc":
        await api.run(desired_task(guid))
    assert [len(await api.get(f"/api/timeline/{guid}")) for guid in "abc"] == [0, 3, 3]


async def test_an_event_has_the_detail_that_its_message_adds_to_its_status(api):
    async def words(guid):
        timeline = await api.get(f"/api/timeline/{guid}")
        return [(each["status"], each["message"], each.get("detail", "")) for each in timeline]

    await api.call("POST", "/api/lrps", desired_lrp("web", 0))
    await api.call("PATCH", "/api/lrps/web", {"annotation": "new"})
    await api.call("PATCH", "/api/lrps/web", {"instances": 1})
    await api.settled("web")
    assert await words("web") == [
        ("desired", "desired, with 0 instances", "with 0 instances"),
        ("changed", "changed annotation", "annotation"),
        ("scaled", "scaled from 0 to 1", "from 0 to 1"),
        ("pending", "waiting for a cell", "waiting for a cell"),
        ("starting", "starting", ""),
        ("running", "running", ""),
    ]
    await api.run(desired_task("t", sim(3)))
    reason = (await api.get("/api/tasks/t"))["failure_reason"]
    assert (await words("t"))[1:] == [
        ("running", "running", ""),
        ("failed", f"failed: {reason}", reason),
    ]


async def test_a_reader_that_falls_behind_is_told(monkeypatch):
    monkeypatch.setattr(history, "MAX_EVENTS", 10)
    async with running_cluster() as api, api.http.get(f"{api.url}/api/events") as stream:
        await api.call("POST", "/api/lrps", desired_lrp("web", 50))
        assert happenings((await stream.content.readuntil(b"\n\n")).decode())[0]["type"] == "gap"


async def test_a_stalled_reader_holds_nothing_up_and_is_cut_off(api, monkeypatch):
    monkeypatch.setattr(replies, "STALL_S", 0.05)
    await api.apply(desired_lrp("web"))
    (actual,) = await api.settled("web")
    guid, store = actual["instance_guid"], api.cluster.output
    async with api.http.get(f"{api.url}/api/output/web?follow=1"):
        await eventually(lambda: store.find(guid).followers)
        await eventually(
            lambda: (
                store.write(Envelope(guid=guid, data=b"x" * 2**20))
                or not store.find(guid).followers
            )
        )


async def test_a_task_that_runs_again_has_its_own_output(api):
    for word in ("one", "two", "three"):
        await api.call("PUT", "/api/tasks/t", desired_task("t", sim(says=word, hold=True)))
        await api.until("/api/output/t", word.__eq__)
        await api.call("DELETE", "/api/tasks/t")


async def test_following_a_task_waits_for_its_cell():
    async with running_cluster(cells=1, max_containers=1) as api:
        await api.apply(desired_lrp("hog"))
        await api.call("POST", "/api/tasks", desired_task("t", sim(says="at last")))
        assert await api.get("/api/output/t") == ""
        following = asyncio.create_task(api.get("/api/output/t?follow=1&frames=1"))
        await api.call("DELETE", "/api/lrps/hog")
        frame = json.loads(await following)
        assert (frame["stream"], base64.b64decode(frame["data"])) == ("stdout", b"at last")


async def test_the_output_of_all_instances(api):
    await api.apply(desired_lrp("web", 2, sim(says="a\nb\n", hold=True)))
    whole = "[0] a\n[0] b\n[1] a\n[1] b\n"
    await api.until("/api/output/web?all=1", whole.__eq__)
    assert await api.get("/api/output/web?index=1") == "[1] a\n[1] b\n"
    async with api.http.get(f"{api.url}/api/output/web?all=1&follow=1") as stream:
        await api.call("PATCH", "/api/lrps/web", {"instances": 3})
        assert await stream.content.readuntil(b"[2] b\n") == f"{whole}[2] a\n[2] b\n".encode()
        await api.call("DELETE", "/api/lrps/web")
        assert await stream.read() == b""


async def test_a_crashed_instance_still_shows_why(api):
    await api.call("POST", "/api/lrps", desired_lrp("web", 1, sim(1, after="1ms", says="oops")))
    (row,) = await api.until("/api/workloads", lambda rows: rows[0]["status"] == "crashed")
    assert "status 1" in row["reason"]
    assert await api.get("/api/output/web?all=1") == "[0] oops"


async def test_events_keep_their_records_only_up_to_a_size(api, monkeypatch):
    monkeypatch.setattr(history, "MAX_RECORD_BYTES", 2**20)
    for number in range(5):
        await api.run(desired_task(f"t{number}", env=env(BIG="x" * 100_000)))
        await api.call("DELETE", f"/api/tasks/t{number}")
    brief = happenings(await api.get("/api/events?last=999&follow=0&brief=1"))
    text = await api.get("/api/events?last=999&follow=0")
    assert {each["guid"] for each in brief} >= {"t0", "t4"}
    assert 2**19 < len(text) < 2**20 + 10_000
    assert happenings(text)[-1]["data"]["task"]["task_guid"] == "t4"

    resumed = {"Last-Event-ID": str(brief[0]["id"])}
    _, text = await api.request("GET", "/api/events?follow=0", headers=resumed)
    assert [each["type"] for each in happenings(text)] == ["gap"]


async def test_a_failure_has_a_cause_that_no_text_can_forge(api):
    await api.run(desired_task("bad", sim(3), log_source="out of memory"))
    await api.run(desired_task("slow", timeout(10, sim(hold=True))))
    await api.call("POST", "/api/lrps", desired_lrp("quits", 1, sim(0, after="1ms")))
    rows = await api.until("/api/workloads", lambda rows: rows[0]["status"] == "crashed")
    assert {row["guid"]: row["cause"] for row in rows} == {
        "bad": {"kind": "exited", "exit_status": 3},
        "slow": {"kind": "timed-out"},
        "quits": {"kind": "exited", "exit_status": 0},
    }
