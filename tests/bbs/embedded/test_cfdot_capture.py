"""What cfdot asked of the real BBS, asked again of ours."""

import base64

import pytest

from rep.bbs.wire import bridge
from rep.model import gojson
from rep.model.presence import CellPresence
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey, ActualLRPNetInfo, ActualLRPStart
from tests.support.reference import capture_lines

pytestmark = pytest.mark.reference

KEY = ActualLRPKey("l", 0, "demo")
INSTANCE = ActualLRPInstanceKey("8d8ee1e8-c3bd-4bd5-73ce-93ab", "cell-1")
NET_INFO = ActualLRPNetInfo(
    address="10.0.16.5", instance_address="10.255.0.2", preferred_address="HOST"
)
START = ActualLRPStart(net_info=NET_INFO, metric_tags={"source_id": "l"}, availability_zone="z1")
BY_CHANCE = {"created_at", "updated_at", "first_completed_at", "since", "epoch"}


def comparable(value):
    if isinstance(value, dict):
        return {k: bool(v) if k in BY_CHANCE else comparable(v) for k, v in value.items()}
    return [comparable(each) for each in value] if isinstance(value, list) else value


async def play_the_cell(bbs, line):
    """Does what the recorded cell did after this call."""
    failed = "error" in line["response"]["json"]
    match line["path"], failed:
        case "/v1/tasks/desire.r2", False:
            await bbs.start_task("t", "cell-1")
        case "/v1/tasks/resolving", True:
            await bbs.complete_task("t", "cell-1")
        case "/v1/desired_lrp/desire.r2", False:
            await bbs.claim_actual_lrp(KEY, INSTANCE)
            await bbs.start_actual_lrp(KEY, INSTANCE, START)
        case "/v1/actual_lrps/retire", False:
            await bbs.remove_actual_lrp(KEY, INSTANCE)


async def test_every_call_and_stream_gets_an_equivalent_answer(v1, bbs):
    lines = [line for line in capture_lines("cfdot.jsonl") if "path" in line]
    streams = [line for line in lines if line["path"].startswith("/v1/events")]
    calls = [line for line in lines if line not in streams]
    assert (len(streams), len(calls)) == (3, 30)
    watching = [await v1.watch(line["path"]) for line in streams]
    bbs.cells.clear()
    bbs.add_cell(gojson.convert(calls[0]["response"]["json"]["cells"][0], CellPresence))

    for line in calls:
        request, kind = line["request"], line["response"]["type"]
        trace = {"X-Vcap-Request-Id": request["headers"]["X-Vcap-Request-Id"]}
        ours = await v1.post(line["path"], base64.b64decode(request["base64"]), kind, trace)
        theirs = bridge.decode(kind, base64.b64decode(line["response"]["base64"]))
        assert comparable(ours) == comparable(theirs), line["path"]
        await play_the_cell(bbs, line)

    for line, response in zip(streams, watching, strict=True):
        frames = line["response"]["body"].encode().strip().split(b"\n\n")
        theirs = [v1.event(frame) for frame in frames]
        if "tasks" in line["path"]:
            assert comparable(await v1.events(response, len(theirs))) == comparable(theirs)
            continue
        # From the retirement on, three things differ by design. Diego announces the removal
        # twice. Ours takes the instance off its routes first, and replaces it without a wait.
        ours = await v1.events(response, len(theirs) + 2)
        assert comparable(ours[:4]) == comparable(theirs[:4])
        assert [event["type"].rpartition("_")[2] for event in ours[4:7]] == [
            "changed",
            "removed",
            "created",
        ]
        desired = [
            [comparable(each | {"id": 0}) for each in events if each["type"].startswith("desired")]
            for events in (ours, theirs)
        ]
        assert desired[0] == desired[1]
