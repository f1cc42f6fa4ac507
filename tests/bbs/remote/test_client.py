import asyncio

import pytest
from aiohttp import web

from rep.bbs import errors
from rep.bbs.errors import BBSError
from rep.bbs.remote import transport
from rep.bbs.remote.client import open_bbs
from rep.bbs.wire import bridge, routes
from rep.model import gojson
from rep.model.definitions import DesiredLRP
from rep.model.records import (
    ActualLRPInstanceKey,
    ActualLRPKey,
    ActualLRPNetInfo,
    ActualLRPStart,
    InternalRoute,
    PortMapping,
    Task,
)
from tests.support.fake_diego import protobuf_reply
from tests.support.waiting import eventually
from tests.support.work import serial, sh

KEYS = ActualLRPKey("web", 0, "tests"), ActualLRPInstanceKey("instance", "cell")
START = ActualLRPStart(
    net_info=ActualLRPNetInfo(address="10.0.0.1", ports=(PortMapping(8080, 61000),)),
    internal_routes=(InternalRoute("web.internal"),),
    metric_tags={"app": "web"},
    routable=False,
    availability_zone="z1",
)


def answer_with(diego, respond):
    async def intercept(call):
        return respond(call)

    diego.bbs.intercept = intercept


def reply_with(diego, name, value):
    answer_with(diego, lambda _: protobuf_reply(bridge.encode(name, value)))


def connect(diego, log, *, identity=None, timeout_s=30):
    context = diego.certificates.client_context(identity)
    return open_bbs(diego.bbs.address, ssl=context, timeout_s=timeout_s, logger=log.logger)


@pytest.fixture
def records(diego):
    diego.bbs.records.desire_task(gojson.convert({"task_guid": "t", "action": sh("true")}, Task))
    diego.bbs.records.desire_instance(DesiredLRP(process_guid="web", domain="tests"), 0)
    return diego.bbs.records


async def test_a_task_is_started_read_and_completed(bbs, records):
    assert [await bbs.start_task("t", "cell"), await bbs.start_task("t", "cell")] == [True, False]
    assert [await bbs.task("t")] == await bbs.tasks_on("cell") == [records.tasks["t"]]
    await bbs.complete_task("t", "cell", result="done")
    assert (records.tasks["t"].result, records.tasks["t"].failed) == ("done", False)


async def test_an_instance_is_claimed_started_and_removed(bbs, records):
    await bbs.claim_actual_lrp(*KEYS)
    assert await bbs.desired_lrp("web") == records.desired["web"]
    await bbs.start_actual_lrp(*KEYS, START)
    [actual] = await bbs.actual_lrps_on("cell")
    assert actual == records.actuals["web"][0]
    assert (actual.ports, actual.routable.routable) == (START.net_info.ports, False)
    await bbs.remove_actual_lrp(*KEYS)
    assert await bbs.actual_lrps_on("cell") == []


@pytest.mark.parametrize("call", ["evacuate_stopped_actual_lrp", "remove_evacuating_actual_lrp"])
async def test_an_evacuated_instance_is_withdrawn(bbs, records, call):
    assert await bbs.evacuate_running_actual_lrp(*KEYS, START)
    await getattr(bbs, call)(*KEYS)
    assert records.actuals == {}


async def test_text_that_a_database_refuses_is_delivered_with_replacements(bbs, records):
    await bbs.start_task("t", "cell")
    await bbs.complete_task("t", "cell", failure_reason="a\0", result="\udcff\0é")
    task = records.tasks["t"]
    assert (task.failure_reason, task.result) == ("a\ufffd", "\ufffd\ufffdé")


async def test_a_long_reason_is_cut_between_characters_before_it_is_sent(diego, bbs, records):
    await bbs.reject_task("t", "é" * 2000)
    assert diego.bbs.calls[0].request["rejection_reason"] == "é" * 506 + "(truncated)"


async def test_a_reason_is_made_up_only_where_the_bbs_demands_one(diego, bbs):
    reply_with(diego, "TaskLifecycleResponse", {})
    await bbs.reject_task("t", "")
    await bbs.evacuate_crashed_actual_lrp(*KEYS, "")
    await bbs.crash_actual_lrp(*KEYS, "")
    rejected, evacuated, crashed = (call.request for call in diego.bbs.calls)
    assert rejected["rejection_reason"] == evacuated["error_message"] == "no reason given"
    assert crashed["error_message"] == ""


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("InvalidRequest", errors.InvalidRequestError),
        ("InvalidStateTransition", errors.InvalidStateTransitionError),
        ("ResourceNotFound", errors.ResourceNotFoundError),
        ("RunningOnDifferentCell", errors.RunningOnDifferentCellError),
        ("ActualLRPCannotBeStarted", errors.ActualLRPTransitionError),
        *((kind, BBSError) for kind in ("UnknownError", "Deadlock", "Timeout", "Unrecoverable")),
    ],
)
async def test_only_final_errors_are_refusals_and_none_is_retried(diego, bbs, kind, expected):
    reply_with(diego, "StartTaskResponse", {"error": {"type": kind, "message": "its words"}})
    with pytest.raises(BBSError) as caught:
        await bbs.start_task("t", "cell")
    assert (caught.type, str(caught.value), len(diego.bbs.calls)) == (expected, "its words", 1)


async def test_keep_container_outranks_the_error_that_comes_with_it(diego, bbs):
    error = {"type": "ResourceNotFound", "message": "gone"}
    reply_with(diego, "EvacuationResponse", {"error": error})
    assert await bbs.evacuate_running_actual_lrp(*KEYS, START) is False
    reply_with(diego, "EvacuationResponse", {"error": error, "keep_container": True})
    with pytest.raises(BBSError, match="gone") as caught:
        await bbs.evacuate_running_actual_lrp(*KEYS, START)
    assert caught.type is BBSError


@pytest.mark.parametrize("call", ["start_actual_lrp", "evacuate_running_actual_lrp"])
async def test_an_older_bbs_gets_the_older_call(diego, bbs, log, call):
    answer_with(diego, lambda c: web.Response(status=404) if c.name.endswith(".r1") else None)
    await getattr(bbs, call)(*KEYS, START)
    newer, older = diego.bbs.calls
    assert newer.name == older.name + ".r1"
    sent = [key for key, value in older.request.items() if value]
    assert sent == ["actual_lrp_key", "actual_lrp_instance_key", "actual_lrp_net_info"]
    assert log.lines == []


async def test_a_record_that_cannot_be_read_does_not_hide_the_others(diego, bbs, log):
    deep = sh("true")
    for _ in range(60):
        deep = serial(deep)
    tasks = [{"task_guid": "a"}, {"task_guid": "deep", "action": deep}, {"task_guid": "b"}]
    reply_with(diego, "TasksResponse", {"tasks": tasks})
    assert [task.task_guid for task in await bbs.tasks_on("cell")] == ["a", "b"]
    assert log.messages == ["rep.failed-reading-record"]


@pytest.mark.parametrize(
    ("respond", "text"),
    [
        (lambda _: web.Response(), "not application/x-protobuf"),
        (lambda _: web.Response(status=404), "status 404"),
        (lambda _: web.Response(status=307, headers={"Location": "/v1/ping"}), "status 307"),
        (lambda _: protobuf_reply(b"\xff"), "invalid TaskResponse"),
        (lambda _: protobuf_reply(b""), "neither a task nor an error"),
        (lambda _: protobuf_reply(bytes(101)), "over 100 bytes"),
    ],
)
async def test_what_is_not_an_answer_is_no_refusal(
    diego, bbs, no_pauses, monkeypatch, respond, text
):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 100)
    answer_with(diego, respond)
    with pytest.raises(BBSError, match=text) as caught:
        await bbs.task("t")
    assert not isinstance(caught.value, errors.RefusedError)


async def test_the_third_attempt_comes_after_two_pauses_with_the_same_id(diego, bbs, log):
    answer_with(diego, lambda _: web.Response(status=503) if len(diego.bbs.calls) < 3 else None)
    began_s = asyncio.get_running_loop().time()
    assert await bbs.caller(log.logger.session("do-request"), "abc").ping()
    assert asyncio.get_running_loop().time() - began_s >= 1
    assert [call.headers["X-Vcap-Request-Id"] for call in diego.bbs.calls] == ["abc"] * 3
    assert log.messages == ["rep.do-request.failed-doing-request"] * 2


async def test_an_outage_fails_three_attempts_and_is_then_forgotten(diego, bbs, log, no_pauses):
    await bbs.ping()
    diego.bbs.go_down()
    with pytest.raises(BBSError, match=f'^Post "{diego.bbs.address}/v1/ping": '):
        await bbs.ping()
    assert len(log.find("failed-doing-request")) == 3
    diego.bbs.come_back()
    assert await bbs.ping()


async def test_a_silent_bbs_times_out(diego, log, no_pauses):
    diego.bbs.intercept = lambda _: asyncio.Event().wait()
    async with connect(diego, log, timeout_s=0.05) as bbs:
        with pytest.raises(BBSError, match=r"no answer in 0\.05s"):
            await bbs.ping()


async def test_calls_queue_for_a_connection_without_timing_out(diego, log, monkeypatch):
    monkeypatch.setattr(transport, "MAX_CONNECTIONS", 1)
    loop = asyncio.get_running_loop()
    real_time, turn = loop.time, asyncio.Semaphore(0)
    diego.bbs.intercept = lambda _: answer_in_turn()

    async def answer_in_turn():
        await turn.acquire()

    async with connect(diego, log, timeout_s=30) as bbs:
        pings = asyncio.gather(*(bbs.ping() for _ in range(3)))
        for served in (1, 2, 3):  # Each takes 20 s, so the last has queued for 40.
            await eventually(lambda n=served: len(diego.bbs.calls) == n)
            monkeypatch.setattr(loop, "time", lambda n=served: real_time() + 20 * n)
            turn.release()
        assert await pings == [True] * 3
    assert log.lines == []


async def test_a_foreign_certificate_is_refused(diego, log, no_pauses):
    async with connect(diego, log, identity=diego.certificates.foreign) as bbs:
        with pytest.raises(BBSError):
            await bbs.ping()
    assert diego.bbs.calls == []


async def test_proxy_variables_are_ignored(diego, log, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", f"http://{diego.locket.address}")
    async with connect(diego, log) as bbs:
        assert await bbs.ping()


async def test_a_trace_id_that_no_header_can_hold_is_left_out(diego, bbs, log):
    await bbs.caller(log.logger, "a\r\nb").ping()
    assert diego.bbs.calls_to(routes.PING)[0].headers["X-Vcap-Request-Id"] == ""
