"""Replays what the real auctioneer sent, and compares with what the real Diego did."""

import asyncio
import hashlib
import json
import re

import pytest

from tests.support.agent import ALL_ACCEPTED, running_agent
from tests.support.blobstore import make_tgz, make_zip
from tests.support.engine import ensure_image
from tests.support.reference import CAPTURES, capture_lines
from tests.support.waiting import eventually
from tests.support.work import sh, task

pytestmark = [pytest.mark.reference, pytest.mark.docker]

TASK_SCENARIOS = [
    "task-ok",
    "task-exit-nonzero",
    "task-timeout",
    "task-cancelled",
    "task-result-too-large",
    "task-download-upload",
    "task-variants",
]
APP = make_zip({"app.txt": b"app\n"})


def masked(value):
    text = re.sub(r"\d+\.\d+\.\d+\.\d+", "IP", json.dumps(value))
    return re.sub(r"after [\d.]+s", "after DURATION", text)


def recorded(scenario, blobs):
    """Each piece of work: its outcome, and its `/work` bodies with the definition added."""
    blobs.put("app.zip", APP, etag="v1")
    blobs.put("dep.tgz", make_tgz({"dep.txt": b"dep\n"}), etag="v1")
    blobs.put("plain.txt", b"plain\n")
    text = json.dumps(json.loads((CAPTURES / "outcomes.json").read_text())[scenario]["work"])
    text = text.replace("http://127.0.0.1:8081/", blobs.url())
    text = re.sub(r"da1c534b[0-9a-f]{56}", hashlib.sha256(APP).hexdigest(), text)
    sent = [json.loads(call["request"]["body"]) for call in inbound(scenario, "/work")]
    for each in json.loads(text):
        if each["guid"] not in ("callback", "result-not-utf8"):
            bodies = [body for body in sent if each["guid"] in item_of(body).values()]
            bodies = bodies or [built(each["definition"])]
            for body in bodies:
                item_of(body)["definition"] = each["definition"]
            yield each, bodies


def inbound(scenario, prefix):
    name = f"inbound/{scenario}.jsonl"
    calls = capture_lines(name) if (CAPTURES / name).exists() else []
    return [call for call in calls if call["to"] == "cell" and call["path"].startswith(prefix)]


def item_of(body):
    (item,) = body["Tasks"] or body["LRPs"]
    return item


def built(definition):
    sizes = {"MemoryMB": definition["memory_mb"], "DiskMB": definition["disk_mb"]}
    return {
        "Tasks": [task(definition["task_guid"], item={"RootFs": definition["rootfs"], **sizes})]
    }


async def send(agent, body):
    status, text = await agent.request("POST", "/work", json=body)
    assert (status, json.loads(text)) == (200, ALL_ACCEPTED)


@pytest.fixture
async def agent(tmp_path):
    """With Diego's own timings."""
    await asyncio.to_thread(ensure_image, "library/busybox:1.36")
    async with running_agent("docker", tmp_path, cell_id="cell-1") as agent:
        yield agent


@pytest.mark.parametrize("scenario", TASK_SCENARIOS)
async def test_tasks_end_as_recorded(agent, blobs, scenario):
    async def replay(work, bodies):
        await send(agent, bodies[0])
        for call in inbound(scenario, "/v1/tasks/"):
            await eventually(lambda: agent.log.find("run-step.running"))
            assert await agent.request("POST", call["path"]) == (call["response"]["status"], "")
        record = await agent.finished(work["guid"])
        # Since the recording, Diego has come to read a failed task's result file too.
        outcome = work["outcome"] | ({"result": "unread\n"} if "nonzero" in scenario else {})
        assert masked({key: record[key] for key in outcome}) == masked(outcome)

    replays = [replay(*each) for each in recorded(scenario, blobs)]
    assert replays
    if scenario == "task-download-upload":
        for each in replays:
            await each
        real = [call for call in capture_lines("blobstore.jsonl") if call["scenario"] == scenario]
        seen = [(call.method, call.path, call.status) for call in blobs.requests]
        assert seen == [(call["method"], call["path"], call["response"]["status"]) for call in real]
    else:
        await asyncio.gather(*replays)
    await agent.empty()


@pytest.mark.parametrize("scenario", ["lrp-crash", "lrp-never-healthy"])
async def test_lrps_crash_as_recorded(agent, blobs, scenario):
    ((work, bodies),) = recorded(scenario, blobs)
    for body in bodies:  # The real BBS had it auctioned again after each crash.
        await send(agent, body)
        actual = await agent.lrp_is(scenario, "CRASHED")
    actual = {"placement_error": "", **actual, **actual["OptionalRoutable"]}
    (outcome,) = work["outcome"]
    assert masked({key: actual[key] for key in outcome}) == masked(outcome)


async def test_a_monitored_lrp_is_updated_and_stopped_as_recorded(agent, blobs):
    ((work, (body,)),) = recorded("lrp-monitor", blobs)
    await send(agent, body)
    guid = (await agent.lrp_is("lrp-monitor", "RUNNING"))["instance_guid"]
    *updates, stop = inbound("lrp-monitor", "/v")
    for call in (*updates, stop):
        if call is stop:
            (actual,) = (await agent.get("/api/lrps/lrp-monitor"))["actual"]
            assert actual["actual_lrp_internal_routes"] == [{"hostname": "new.apps.internal"}]
            assert actual["metric_tags"] == {"source_id": "renamed"}
        path = re.sub(r"(?<=instances/)[^/]+", guid, call["path"])
        reply = await agent.request(call["method"], path, data=call["request"]["body"])
        assert reply == (call["response"]["status"], "")
    await agent.empty()
    assert (await agent.get("/api/lrps/lrp-monitor"))["actual"] == work["outcome"]


def comparable(body):
    """Without what differs from run to run: names, usage and the order of instances."""
    body = re.sub(r'"(rep_url|instance_guid)":"[^"]+"', r'"\1":"?"', body)
    return re.sub(r'"(\w+_usage_\w+|[rt]x_bytes)":[\d.e-]+', r'"\1":0', body)


async def test_replies_match_the_real_cells(tmp_path):
    calls = {call["name"]: call for call in capture_lines("cell-api.jsonl")}
    differences = {}

    async def replay(name, guid=""):
        call = calls.pop(name)
        base = agent.api_url if call["listener"] == "admin" else agent.rep_url
        url = base + call["path"].replace("4f0859ad-af5d-4812-5026-5d46", guid)
        async with agent.http.request(call["method"], url, data=call["request"]["body"]) as reply:
            names = ("Content-Type", "Allow", "X-Content-Type-Options")
            ours = reply.status, [*map(reply.headers.get, names)], comparable(await reply.text())
        real = call["response"]
        if ours != (real["status"], [*map(real["headers"].get, names)], comparable(real["body"])):
            differences[name] = ours

    async def arrange(state):
        """Posts the work that a recorded `/state` shows."""
        shown = json.loads(calls[state]["response"]["body"])
        for item in shown["LRPs"] + shown["Tasks"]:
            definition = {"action": sh("exec sleep 600")}
            if guid := item.get("process_guid"):
                definition["metrics_guid"] = guid
            if item["state"] == "CLAIMED":
                definition["monitor"] = sh("false")
            await agent.post({**item, "definition": definition})
        await agent.until(
            "/state", lambda it: it["StartingContainerCount"] == shown["StartingContainerCount"]
        )

    async def leave_only(*guids):
        state = await agent.get("/state")
        for item in state["LRPs"]:
            if item["process_guid"] not in guids:
                await agent.stop(item)
        for item in state["Tasks"]:
            if item["TaskGuid"] not in guids:
                await agent.cancel(item["TaskGuid"])

    await asyncio.to_thread(ensure_image, "library/busybox:1.36")
    settings = {"cell_id": "cell-1", "container_metrics_report_interval": "200ms"}
    async with running_agent("docker", tmp_path, **settings) as agent:
        for name in ("ping", "state-empty", "metrics-empty"):
            await replay(name)
        await arrange("state-busy")
        await replay("state-busy")
        await agent.until("/container_metrics", lambda it: len(it["lrps"] + it["tasks"]) == 4)
        await replay("metrics-busy")
        guid = (await agent.lrp_is("lrp-web", "RUNNING"))["instance_guid"]
        evacuating = [name for name in calls if "evacuat" in name]
        for name, call in list(calls.items()):
            if name not in evacuating and call["listener"] != "auctioneer":
                await replay(name, guid)
        await leave_only()
        await agent.empty()
        await arrange("state-evacuating")
        for name in evacuating:
            await replay(name)

    assert {call["listener"] for call in calls.values()} == {"auctioneer"}
    # Both are in docs/diego.md.
    assert set(differences) == {"work-negative-memory", "state-on-admin"}, differences
    assert '"TaskGuid":"t5"' in differences["work-negative-memory"][2]
