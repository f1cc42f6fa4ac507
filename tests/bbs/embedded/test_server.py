"""`/v1`, through a socket."""

import asyncio
import re
import subprocess
import sys

import pytest

from rep.bbs import errors
from rep.bbs.embedded import backlog
from rep.bbs.embedded.server import wire
from rep.bbs.remote.client import RemoteBBS
from rep.bbs.remote.transport import Transport
from rep.bbs.wire import bridge
from rep.model.definitions import DesiredLRPUpdate
from rep.model.records import ActualLRPInstanceKey
from rep.store.protocol import StoreError
from tests.bbs.embedded.harness import START, key, lrp, lrp_json, task, task_json
from tests.support.invalid_desires import INVALID_DESIRES
from tests.support.reference import ROOT
from tests.support.waiting import eventually
from tests.support.work import sh, try_

MINE, OTHER = ActualLRPInstanceKey("i1", "a"), ActualLRPInstanceKey("i2", "b")
INSTANCES, GROUPS, TASKS = "/v1/events/lrp_instances.r1", "/v1/events.r1", "/v1/events/tasks.r1"


@pytest.fixture
def remote(v1, stage):
    """The client that our cell uses with a real BBS."""
    transport = Transport(v1.http.session, str(v1.http.make_url("")), timeout_s=60)
    return RemoteBBS(transport, stage.log.logger)


async def desire(v1, definition):
    if "task_guid" in definition:
        body = {"task_definition": definition, **definition}
        return await v1.call("tasks/desire.r2", "DesireTaskRequest", **body)
    return await v1.call("desired_lrp/desire.r2", "DesireLRPRequest", desired_lrp=definition)


async def scale(v1, instances):
    body = {"process_guid": "web", "update": {"instances": instances}}
    return await v1.call("desired_lrp/update", "UpdateDesiredLRPRequest", **body)


def invalid(message):
    return {"error": {"type": "InvalidRequest", "message": message}}


async def test_definitions_are_refused_in_diegos_words(v1, bbs):
    replies = [await desire(v1, definition) for definition, _ in INVALID_DESIRES]
    assert replies == [invalid(message) for _, message in INVALID_DESIRES]
    assert not bbs.tasks
    assert not bbs.desired


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("domains/upsert", "domain"),
        ("tasks/desire.r2", "task_definition"),
        ("tasks/start", "task_guid cell_id"),
        ("tasks/fail", "task_guid failure_reason"),
        ("desired_lrp/desire.r2", "desired_lrp"),
        ("desired_lrp/update", "process_guid"),
        ("actual_lrps/claim", "process_guid actual_lrp_instance_key"),
        ("actual_lrps/start", "actual_lrp_key actual_lrp_instance_key actual_lrp_net_info"),
        ("actual_lrps/fail", "actual_lrp_key error_message"),
        ("actual_lrp_groups/list_by_process_guid", "process_guid"),
    ],
)
async def test_an_empty_request_is_told_what_it_lacks(v1, path, fields):
    message = ", ".join(f"Invalid field: {name}" for name in fields.split())
    assert await v1.call(path) == invalid(message)


async def test_no_route_fails_on_an_empty_or_a_broken_body(v1):
    paths = {route.resource.canonical for route in v1.http.app.router.routes()}
    for path in paths - {INSTANCES, GROUPS, TASKS, "/v1/ping"}:
        await v1.post(path, b"")
        assert await v1.post(path, b"\xff\xff") == invalid("the request received is invalid")
    assert (await v1.http.post(TASKS, data=b"\xff\xff")).status == 400


async def test_the_manual_lists_the_routes_that_are_served(v1):
    section = (ROOT / "docs/api.md").read_text().partition("| Routes |")[2].partition("\n\n")[0]
    rows = [row.split("|")[1:3] for row in section.strip().splitlines()]
    listed = {
        f"/v1/{prefix.strip(' `')}{name}"
        for prefix, names in rows
        for name in re.findall("`(.*?)`", names)
    }
    assert listed == {route.resource.canonical for route in v1.http.app.router.routes()}


async def test_a_request_past_the_limit_is_refused_and_one_below_it_is_not(v1, bbs):
    def with_env(size):
        return task_json(env=[{"name": "A", "value": "a" * size}])

    assert await desire(v1, with_env(2**21)) == invalid("the request is over the limit of 2 MiB")
    assert await desire(v1, with_env(2**20)) == {}


async def test_an_action_as_deep_as_protobuf_allows_makes_the_round_trip(v1, remote):
    action = sh("true")
    for _ in range(48):
        action = try_(action)
    assert await desire(v1, task_json(action=action)) == {}
    assert (await remote.task("t")).action == task(action=action).action


async def test_a_cell_takes_a_task_to_its_end(v1, remote, bbs):
    assert await remote.ping()
    assert await remote.cells() == list(bbs.cells.values())
    await desire(v1, task_json())
    await remote.reject_task("t", "no room")
    assert [await remote.start_task("t", "a"), await remote.start_task("t", "a")] == [True, False]
    assert (await remote.tasks_on("a"), await remote.tasks_on("b")) == ([bbs.tasks["t"]], [])
    with pytest.raises(errors.RunningOnDifferentCellError, match="Running on cell a not b"):
        await remote.complete_task("t", "b")
    await remote.complete_task("t", "a", failure_reason="boom", result="é")
    done = await remote.task("t")
    assert (done.failed, done.failure_reason, done.result, done.rejection_count) == (
        True,
        "boom",
        "é",
        1,
    )
    with pytest.raises(errors.InvalidRequestError, match="the request received is invalid"):
        await remote.reject_task("t", "late")


async def test_a_cell_runs_crashes_and_evacuates_an_instance(v1, remote, stage):
    await desire(v1, lrp_json(routes={"cf-router": [{"port": 8080}]}))
    assert await remote.desired_lrp("web") == stage.bbs.desired["web"]
    await remote.claim_actual_lrp(key(), MINE)
    await remote.crash_actual_lrp(key(), MINE, "boom")
    await remote.start_actual_lrp(key(), MINE, START)
    assert await remote.actual_lrps_on("a") == stage.bbs.actual_lrps()
    assert await remote.evacuate_running_actual_lrp(key(), MINE, START)
    await remote.claim_actual_lrp(key(), OTHER)
    assert stage.states() == ["0 CLAIMED b", "0 RUNNING a EVACUATING"]
    with pytest.raises(errors.ResourceNotFoundError):
        await remote.remove_evacuating_actual_lrp(key(), OTHER)
    await remote.remove_evacuating_actual_lrp(key(), MINE)
    await remote.evacuate_claimed_actual_lrp(key(), OTHER)
    assert stage.states() == ["0 UNCLAIMED"]


async def test_each_refused_transition_has_its_own_error_type(v1, stage):
    await stage.deploy()
    body = {
        "process_guid": "web",
        "error_message": "x",
        "actual_lrp_net_info": START.net_info,
        "actual_lrp_key": key(),
        "actual_lrp_instance_key": OTHER,
    }
    found = [
        (await v1.call(f"actual_lrps/{verb}", f"{verb.title()}ActualLRPRequest", **body))["error"]
        for verb in ("claim", "start", "crash", "fail")
    ]
    assert found[0]["message"] == "cannot claim actual LRP"
    assert [error["type"].removeprefix("ActualLRPCannotBe") for error in found] == [
        "Claimed",
        "Started",
        "Crashed",
        "Failed",
    ]


@pytest.mark.parametrize(
    ("said", "routable"), [(None, True), ({"Routable": True}, True), ({"Routable": False}, False)]
)
async def test_an_instance_is_routable_unless_its_cell_says_otherwise(v1, bbs, said, routable):
    bbs.desire_lrp(lrp())
    body = {"actual_lrp_key": key(), "actual_lrp_instance_key": MINE, "OptionalRoutable": said}
    body["actual_lrp_net_info"] = START.net_info
    assert await v1.call("actual_lrps/start.r1", "StartActualLRPRequest", **body) == {}
    assert bbs.actuals["web"][0].serving is routable


async def test_a_removal_that_names_no_instance_takes_the_current_one(v1, stage):
    await stage.deploy()
    assert await v1.call("actual_lrps/remove", "RemoveActualLRPRequest", process_guid="web") == {}
    assert stage.states() == ["0 UNCLAIMED"]


async def test_listings_honour_their_filters(v1, stage):
    await stage.deploy(2, routes={"r": 1})
    stage.bbs.desire_lrp(lrp("other", domain="e"))

    async def desired(path="desired_lrps/list.r3", **filters):
        reply = await v1.call(path, "DesiredLRPsRequest", "DesiredLRPsResponse", **filters)
        return [(each["process_guid"], each["routes"]) for each in reply.get("desired_lrps", [])]

    async def actual(**filters):
        reply = await v1.call(
            "actual_lrps/list", "ActualLRPsRequest", "ActualLRPsResponse", **filters
        )
        return [(each["process_guid"], each["index"]) for each in reply.get("actual_lrps", [])]

    assert await desired(domain="e") == [("other", {})]
    assert await desired(process_guids=["web", "web", "absent"]) == [("web", {"r": 1})]
    assert await desired("desired_lrp_routing_infos/list", domain="d") == [("web", {"r": 1})]
    assert await actual(index=0) == [("web", 0), ("other", 0)]
    assert await actual(cell_id="a", index=1) == [("web", 1)]
    assert await actual(domain="e", cell_id="a") == []


async def test_a_long_listing_arrives_whole(v1, monkeypatch):
    monkeypatch.setattr(backlog, "TURN_S", 0)
    await desire(v1, lrp_json(instances=3000))
    reply = await v1.call("actual_lrps/list", reply="ActualLRPsResponse")
    assert [each["index"] for each in reply["actual_lrps"]] == list(range(3000))


async def test_a_record_that_protobuf_cannot_hold_hides_no_other(v1, bbs):
    bbs.desire_task(task("odd", certificate_properties={"organizational_unit": 5}))
    bbs.desire_task(task("plain"))
    reply = await v1.call("tasks/list.r3", reply="TasksResponse")
    assert [each["task_guid"] for each in reply["tasks"]] == ["odd", "plain"]


async def test_a_group_shows_a_suspect_until_its_replacement_runs(v1, stage):
    async def group():
        reply = await v1.call(
            "actual_lrp_groups/get_by_process_guid_and_index",
            "ActualLRPGroupByProcessGuidAndIndexRequest",
            "ActualLRPGroupResponse",
            process_guid="web",
        )
        return {role: actual["cell_id"] for role, actual in reply["actual_lrp_group"].items()}

    await stage.deploy()
    stage.bbs.remove_cell("a")
    await stage.after(1)
    replacement = await stage.claim(0, "b")
    assert await group() == {"instance": "a"}
    await stage.bbs.start_actual_lrp(key(), replacement, START)
    assert await group() == {"instance": "b"}
    await stage.bbs.evacuate_running_actual_lrp(key(), replacement, START)
    assert await group() == {"instance": "", "evacuating": "b"}


async def test_the_three_streams_tell_of_a_crash_each_in_its_own_way(v1, stage):
    (instance,) = await stage.deploy()
    instances, groups, tasks = [await v1.watch(path) for path in (INSTANCES, GROUPS, TASKS)]
    await stage.bbs.crash_actual_lrp(key(), instance, "boom")
    stage.bbs.desire_task(task())

    crashed, created, removed = await v1.events(instances, 3)
    assert [(event["id"], event["type"]) for event in (crashed, created, removed)] == [
        (0, "actual_lrp_crashed"),
        (1, "actual_lrp_instance_created"),
        (2, "actual_lrp_instance_removed"),
    ]
    assert (crashed["instance_guid"], crashed["crash_reason"]) == (instance.instance_guid, "boom")
    again, changed = await v1.events(groups, 2)
    assert again == crashed
    assert changed["before"] == {"instance": removed["actual_lrp"]}
    assert changed["after"] == {"instance": created["actual_lrp"]}
    assert [event["type"] for event in await v1.events(tasks, 1)] == ["task_created"]


async def test_a_cell_id_filters_instances_but_not_desires(v1, stage):
    stream = await v1.watch(INSTANCES, "b")
    body = bridge.encode("DesireLRPRequest", {"desired_lrp": lrp(instances=2)})
    await v1.post("/v1/desired_lrp/desire.r2", body, headers={"X-Vcap-Request-Id": "trace"})
    await stage.start(0, "a")
    await stage.claim(1, "b")
    desired, claimed = await v1.events(stream, 2)
    assert (desired["type"], desired["trace_id"]) == ("desired_lrp_created", "trace")
    assert (claimed["index"], claimed["after"]["state"], claimed["trace_id"]) == (1, "CLAIMED", "")


async def test_a_burst_of_events_does_not_drop_a_reader(v1, bbs):
    stream = await v1.watch(INSTANCES)
    bbs.desire_lrp(lrp(instances=2000))
    assert (await v1.events(stream, 2001))[-1]["actual_lrp"]["index"] == 1999


async def test_a_reader_too_far_behind_gets_what_was_held_and_then_the_end(v1, bbs, monkeypatch):
    monkeypatch.setattr(wire, "MAX_EVENTS_BEHIND", 10)
    stream = await v1.watch(INSTANCES)
    bbs.desire_lrp(lrp(instances=100))
    assert (await stream.read()).count(b"\n\n") == 10


async def test_a_reader_that_stalls_is_cut_off(v1, bbs, monkeypatch):
    stream = await v1.watch(INSTANCES)
    monkeypatch.setattr(wire, "IO_TIMEOUT_S", 0.05)
    bbs.desire_lrp(lrp(instances=0, env=[{"name": "A", "value": "a" * 2**20}]))
    for n in range(30):
        bbs.update_lrp("web", DesiredLRPUpdate(annotation=str(n)))
    await eventually(lambda: not v1.http.server.runner.server.connections)
    stream.close()


async def test_a_write_is_answered_only_once_it_is_stored(v1, stage):
    committing, stored = asyncio.Event(), asyncio.Event()

    async def commit():
        committing.set()
        await stored.wait()

    stage.store.commit = commit
    call = asyncio.create_task(desire(v1, task_json()))
    await committing.wait()
    assert await v1.call("ping", reply="PingResponse") == {"available": True}
    assert not call.done()
    stored.set()
    assert await call == {}


@pytest.mark.parametrize("known", [True, False])
async def test_a_full_disk_refuses_new_work_and_leaves_none_behind(v1, stage, known):
    async def commit():
        raise StoreError("disk full")

    stage.store.problem, stage.store.commit = "disk full" if known else "", commit
    refused = {"error": {"type": "UnknownError", "message": "no new work is taken: disk full"}}
    assert [await desire(v1, task_json()), await desire(v1, lrp_json())] == [refused] * 2
    assert (stage.bbs.tasks, stage.bbs.desired, stage.bbs.actuals) == ({}, {}, {})


async def test_a_nearly_full_disk_allows_scaling_down_but_not_up(v1, stage):
    await stage.deploy(2)
    stage.store.problem = "disk full"
    assert "disk full" in (await scale(v1, 3))["error"]["message"]
    assert await scale(v1, 1) == {}
    assert stage.bbs.desired["web"].instances == 1


def test_protobuf_is_not_loaded_with_the_routes():
    script = """
import random, sys, time
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.server import routes
from rep.bbs.remote.auctioneer import RemoteAuctioneer
from rep.store.null import NoStore
assert routes(EmbeddedBBS(clock=time.time_ns, rng=random.Random()), NoStore())
assert "google.protobuf" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
