"""What a caller gets at each limit on requests, and just past it."""

import asyncio
import io
import json
import re
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

from rep.base import pacing
from rep.cell.work_body import MAX_ITEMS
from rep.config.definitions import MAX_DEFINITION_BYTES
from rep.executor.transfers.archive import entry
from rep.model.validation import MAX_ACTION_DEPTH
from rep.output import store as output
from rep.web import connections, http
from tests.support.agent import ALL_ACCEPTED, running_agent
from tests.support.reference import ROOT
from tests.support.simulated import simulated_cell
from tests.support.work import env, lrp, serial, sh, sim, task, work

POST = b"POST /work HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture
async def agent(tmp_path):
    async with running_agent("sim", tmp_path, max_containers=3) as agent:
        yield agent


async def post(agent, body):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    status, text = await agent.request("POST", "/work", data=io.BytesIO(data))
    return status, json.loads(text)


@asynccontextmanager
async def connected(agent, sent=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(agent.api_url).port)
    try:
        writer.write(sent)
        yield reader
    finally:
        writer.close()


async def test_the_size_of_a_body(agent):
    assert await post(agent, b"{}".ljust(http.MAX_BODY_BYTES)) == (200, ALL_ACCEPTED)

    async def chunks():
        yield b" " * http.MAX_BODY_BYTES
        yield b"{}"

    status, text = await agent.request("POST", "/work", data=chunks())
    assert (status, json.loads(text)) == (413, {"error": "the body is over the limit of 8 MiB"})


async def test_a_body_that_is_announced_as_too_large_is_refused_unread(agent):
    async with connected(agent, POST % (http.MAX_BODY_BYTES + 1)) as reply:
        assert b" 413 " in await reply.readuntil(b"the limit of 8 MiB")


async def test_a_body_that_stalls(agent, monkeypatch):
    monkeypatch.setattr(http, "BODY_TIMEOUT_S", 0.01)
    async with connected(agent, POST % 10 + b"{") as reply:
        assert b" 408 " in await reply.readuntil(b"longer than the limit of 0.01 s")


@pytest.mark.parametrize("key", ["Tasks", "tasks"])
async def test_the_number_of_items(agent, key):
    unknown_stack = {"RootFs": "preloaded:none"}
    body = {"LRPs": [lrp("p")], key: [unknown_stack] * MAX_ITEMS}
    error = "the work has 10,001 items, and the limit is 10,000"
    assert await post(agent, body) == (413, {"error": error})
    assert await agent.get("/api/work") == []
    body[key].pop()
    status, refused = await post(agent, body)
    assert (status, refused["LRPs"], len(refused["Tasks"])) == (200, None, MAX_ITEMS - 1)


async def test_the_depth_of_actions_and_of_json(agent):
    def nested(depth):
        return serial(nested(depth - 1)) if depth > 1 else sim()

    assert not (await agent.run(task("t", nested(MAX_ACTION_DEPTH))))["failed"]
    status, reply = await post(agent, work(task("u", nested(MAX_ACTION_DEPTH + 1))))
    assert (status, "nested more than 50 actions deep" in reply["error"]) == (400, True)
    error = "JSON is nested more than 200 levels deep"
    assert await post(agent, work(task("u", nested(100)))) == (413, {"error": error})


async def test_the_size_of_a_definition(agent):
    def of_size(size):
        return task("t", sh("true", env=env(A="x" * size)))

    error = "Tasks[0].definition: is over the limit of 2 MiB"
    assert await post(agent, work(of_size(MAX_DEFINITION_BYTES))) == (400, {"error": error})
    assert not (await agent.run(of_size(MAX_DEFINITION_BYTES - 200)))["failed"]


async def test_a_connection_that_sends_half_a_request_is_closed(agent, monkeypatch):
    monkeypatch.setattr(connections, "FIRST_REQUEST_S", 0.01)
    async with connected(agent, b"GET /pi") as reply:
        assert await reply.read() == b""


@pytest.fixture
def short_turns(monkeypatch):
    """Makes each item take a turn of the loop, as hundreds do in a large request."""
    monkeypatch.setattr(pacing, "TURN_S", -1)


async def part_way(cell):
    posting = asyncio.create_task(cell.post(*(task(f"t{n}") for n in range(20))))
    while len(cell.executor.containers()) < 5:
        await asyncio.sleep(0)
    return posting


async def test_a_cell_that_closes_during_a_long_request_refuses_the_rest(short_turns):
    async with simulated_cell() as cell:
        posting = await part_way(cell)
        assert len(cell.state().tasks) == 5
        cell.cell.evacuate()
        assert [item.guid for item in (await posting).tasks] == [f"t{n}" for n in range(5, 20)]


async def test_what_was_reserved_when_the_caller_hung_up_still_runs(short_turns):
    async with simulated_cell() as cell:
        (await part_way(cell)).cancel()
        await cell.empty()
        assert [each.state for each in cell.bbs.tasks.values()] == ["Completed"] * 5


@pytest.mark.looptime
async def test_hundreds_of_items_start_in_waves_and_all_run():
    async with simulated_cell(max_containers=400) as cell:
        await cell.post(*(task(f"t{n}", item={"MemoryMB": 1, "DiskMB": 1}) for n in range(345)))
        await asyncio.sleep(0)
        assert sum(each.tentative for each in cell.executor.containers()) == 45
        await cell.empty()
        assert {(each.state, each.failed) for each in cell.bbs.tasks.values()} == {
            ("Completed", False)
        }


def test_the_manual_states_the_limits_that_hold():
    rows = re.findall(r"^\| (.*?) \| (.*?) \|", (ROOT / "docs/limits.md").read_text(), re.M)
    stated = dict(rows)
    actual = {
        "Body": f"{http.MAX_BODY_BYTES >> 20} MiB, within {http.BODY_TIMEOUT_S} s",
        "Items in one `/work`": f"{MAX_ITEMS:,}",
        "Connections to one listener": f"{connections.MAX_CONNECTIONS:,}",
        "A `definition`": f"{MAX_DEFINITION_BYTES >> 20} MiB",
        "Action nesting": f"{MAX_ACTION_DEPTH} levels",
        "An archive, as downloaded and as unpacked": f"{entry.MAX_UNPACKED_BYTES >> 30} GiB",
        f"Its expansion, once past {entry.FREE_EXPANSION_BYTES >> 30} GiB": (
            f"{entry.MAX_EXPANSION} times its size"
        ),
        "Its entries": f"{entry.MAX_ENTRIES:,}, with {entry.MAX_INDEX_BYTES >> 20} MiB of names",
        "Output of a container": f"{output.MAX_BYTES_EACH >> 20} MiB",
        "Output of all finished containers": f"{output.MAX_BYTES_FINISHED >> 20} MiB",
    }
    assert {name: stated.get(name) for name in actual} == actual
