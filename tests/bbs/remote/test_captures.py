"""Holds the clients to what the stock cell, BBS and Locket said to one another."""

import asyncio
import json
from base64 import b64decode

import pytest
from aiohttp import web

from rep.bbs.errors import BBSError, RefusedError
from rep.bbs.remote import transport
from rep.bbs.remote.presence import Presence
from rep.bbs.wire import bridge, routes
from rep.bbs.wire.schema import message_class
from rep.model import gojson
from rep.model.presence import CellPresence
from tests.support.fake_diego import ROUTES, instance_keys, protobuf_reply, start_report
from tests.support.reference import CAPTURES, capture_lines
from tests.support.waiting import eventually

pytestmark = pytest.mark.reference


def scenarios(directory):
    return sorted(f"{directory}/{path.name}" for path in (CAPTURES / directory).glob("*.jsonl"))


def recorded_messages(scenario):
    for line in capture_lines(scenario):
        for side in ("request", "response"):
            recorded = line.get(side) or {}
            if "base64" in recorded and "json" in recorded:
                locket_name = line["method"].rpartition("/")[2] + side.title()
                yield recorded.get("type", locket_name), b64decode(recorded["base64"]), recorded


@pytest.mark.parametrize("scenario", [*scenarios("bbs"), *scenarios("locket"), "cfdot.jsonl"])
def test_every_message_reads_as_go_reads_it_and_is_written_back_equal(scenario):
    messages = list(recorded_messages(scenario))
    assert messages
    for name, data, recorded in messages:
        # Here alone Go writes no routes as null, and not as {}. It reads either.
        for info in recorded["json"].get("desired_lrp_scheduling_infos", ()):
            info["routes"] = info["routes"] or {}
        assert bridge.decode(name, data) == recorded["json"]
        assert bridge.from_json(name, recorded["json"]) == message_class(name).FromString(data)


def test_every_event_is_written_back_equal():
    bodies = [line.get("response", {}).get("body", "") for line in capture_lines("cfdot.jsonl")]
    events = [event for body in bodies for event in body.split("\n\n") if event.startswith("id:")]
    assert events
    for event in events:
        _, kind, data = (line.partition(": ")[2] for line in event.splitlines())
        name = kind.title().replace("_", "").replace("Lrp", "LRP") + "Event"
        message = message_class(name).FromString(b64decode(data))
        assert bridge.from_json(name, bridge.to_json(message)) == message


def call_as_recorded(bbs, route, body):
    """The call, and the key of the reply that it should return."""
    guid, cell_id = body.get("task_guid"), body.get("cell_id")
    match route:
        case routes.TASKS:
            return bbs.tasks_on(cell_id), "tasks"
        case routes.TASK:
            return bbs.task(guid), "task"
        case routes.START_TASK:
            return bbs.start_task(guid, cell_id), "should_start"
        case routes.COMPLETE_TASK:
            outcome = {key: body[key] for key in ("failure_reason", "result")}
            return bbs.complete_task(guid, cell_id, **outcome), None
        case routes.REJECT_TASK:
            return bbs.reject_task(guid, body["rejection_reason"]), None
        case routes.DESIRED_LRP:
            return bbs.desired_lrp(body["process_guid"]), "desired_lrp"
        case routes.ACTUAL_LRPS:
            return bbs.actual_lrps_on(cell_id), "actual_lrps"
    keys = instance_keys(body)
    match route:
        case routes.CLAIM_LRP:
            return bbs.claim_actual_lrp(*keys), None
        case routes.START_LRP:
            return bbs.start_actual_lrp(*keys, start_report(body)), None
        case routes.CRASH_LRP:
            return bbs.crash_actual_lrp(*keys, body["error_message"]), None
        case routes.REMOVE_LRP:
            return bbs.remove_actual_lrp(*keys), None
        case routes.EVACUATE_CLAIMED:
            return bbs.evacuate_claimed_actual_lrp(*keys), None
        case routes.EVACUATE_RUNNING:
            return bbs.evacuate_running_actual_lrp(*keys, start_report(body)), "keep_container"
        case routes.EVACUATE_CRASHED:
            return bbs.evacuate_crashed_actual_lrp(*keys, body["error_message"]), None
    raise AssertionError(f"nothing replays {route.path}")


@pytest.mark.parametrize("scenario", scenarios("bbs"))
async def test_the_client_sends_what_the_stock_cell_sent_and_reads_the_replies(
    scenario, diego, bbs, log, monkeypatch
):
    monkeypatch.setattr(transport, "ATTEMPTS", 1)  # Each attempt is a line of its own.

    async def replay(call):
        if "response" not in line:
            return web.Response(status=503)
        return protobuf_reply(b64decode(line["response"]["base64"]))

    diego.bbs.intercept = replay
    for line in capture_lines(scenario):
        route, request = ROUTES[line["path"]], line["request"]
        trace_id = request["headers"]["X-Vcap-Request-Id"]
        call, key = call_as_recorded(bbs.caller(log.logger, trace_id), route, request["json"])
        [got] = await asyncio.gather(call, return_exceptions=True)

        sent = diego.bbs.calls.pop()
        assert (sent.name, route.request) == (line["path"], request["type"])
        assert sent.request == request["json"]
        for header in ("Content-Type", "Content-Length", "X-Vcap-Request-Id"):
            assert sent.headers[header] == request["headers"][header]

        if "response" not in line:
            assert type(got) is BBSError
        elif "error" in (reply := line["response"]["json"]):
            assert isinstance(got, RefusedError)
            assert str(got) == reply["error"]["message"]
        else:
            assert json.loads(gojson.encode(got)) == (reply.get(key, []) if key else None)


def presence_for(line, locket, log):
    resource = line["request"]["json"]["resource"]
    cell = gojson.decode(resource["value"].encode(), CellPresence)
    return Presence(
        locket, cell, owner=resource["owner"], ttl_s=15, retry_s=0.01, logger=log.logger
    )


def distinct_calls(calls):
    """In order, without the repeats, whose number depends on timing."""
    return list(dict.fromkeys((name.rpartition("/")[2], json.dumps(body)) for name, body in calls))


def assert_same_calls(diego, lines):
    sent = distinct_calls((call.name, call.request) for call in diego.locket.calls)
    assert sent == distinct_calls((line["method"], line["request"]["json"]) for line in lines)


async def test_an_idle_presence_makes_the_recorded_calls(diego, locket, log):
    lines = capture_lines("locket/idle.jsonl")
    presence = presence_for(lines[0], locket, log)
    await presence.acquire()
    await presence.release()
    assert_same_calls(diego, lines)


async def test_a_restart_makes_the_recorded_calls_and_log_lines(diego, locket, log):
    lines = capture_lines("locket/restart.jsonl")
    await presence_for(lines[0], locket, log).acquire()
    second = presence_for(lines[1], locket, log)
    acquiring = asyncio.create_task(second.acquire())
    await eventually(lambda: len(diego.locket.calls) > 4)
    diego.locket.expire("cell-1")
    await acquiring
    assert_same_calls(diego, lines)

    def essence(record):
        varying = ("session", "request-uuid")
        data = {key: key in varying or value for key, value in record["data"].items()}
        return record["message"], record["log_level"], data

    stock = [each for each in capture_lines("logs/restart.log") if "locket-lock" in each["message"]]
    assert [essence(each) for each in log.records] == [essence(each) for each in stock]
