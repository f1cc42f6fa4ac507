import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from rep.bbs.remote import auctioneer
from rep.model import gojson
from rep.model.auction import LRPStartRequest, TaskItem
from tests.support.reference import capture_lines
from tests.support.waiting import eventually


class Listener:
    """Has its port from the start, but refuses connections until it is `serving`."""

    def __init__(self, sock):
        self.url = f"http://127.0.0.1:{sock.getsockname()[1]}"
        self.posts = []
        self.statuses = []
        self._sock = sock

    async def _hear(self, request):
        self.posts.append(
            (request.path, await request.text(), request.headers["X-Vcap-Request-Id"])
        )
        status = self.statuses.pop(0) if self.statuses else 202
        if status is None:
            await asyncio.Event().wait()
        return web.Response(status=status, text="{}")

    def serving(self):
        app = web.Application()
        app.router.add_post("/v1/{kind}", self._hear)
        return TestServer(app, socket_factory=lambda *_: self._sock)

    async def items(self, count):
        def heard():
            return [item for _, body, _ in self.posts for item in json.loads(body)]

        await eventually(lambda: len(heard()) >= count)
        return heard()


@pytest.fixture
def listener():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield Listener(sock)


@pytest.fixture
def client(listener, log):
    return auctioneer.RemoteAuctioneer(f"{listener.url}/", logger=log.logger)


@asynccontextmanager
async def running(client):
    runner = asyncio.create_task(client.run())
    try:
        yield
    finally:
        runner.cancel()
        with suppress(asyncio.CancelledError):
            await runner


def start(*indices, memory_mb=1):
    return LRPStartRequest(process_guid="web", indices=indices, memory_mb=memory_mb)


@pytest.mark.reference
@pytest.mark.parametrize("scenario", ["task-ok", "lrp-monitor"])
async def test_it_posts_the_bytes_that_the_real_bbs_did(client, listener, scenario):
    sent = next(e for e in capture_lines(f"inbound/{scenario}.jsonl") if e["to"] == "auctioneer")
    body = sent["request"]["body"]
    if sent["path"] == "/v1/tasks":
        client.request_task_auctions(gojson.decode(body.encode(), list[TaskItem]), "trace")
    else:
        client.request_lrp_auctions(gojson.decode(body.encode(), list[LRPStartRequest]), "trace")
    async with listener.serving(), running(client):
        await listener.items(1)
    assert listener.posts == [(sent["path"], body, "trace")]


async def test_requests_wait_for_an_auctioneer_that_starts_late_and_are_merged(
    client, listener, log
):
    async with running(client):
        client.request_lrp_auctions([start(0, 1)])
        await eventually(lambda: log.find("failed-to-request-auction"))
        client.request_lrp_auctions([start(1, 2, memory_mb=2)])
        async with listener.serving():
            (item,) = await listener.items(1)
    assert (item["indices"], item["MemoryMB"]) == ([0, 1, 2], 2)
    assert len(log.records) == 1


@pytest.mark.parametrize(("status", "why"), [(500, "status 500"), (None, "no answer in 0.5s")])
async def test_what_may_have_arrived_is_left_to_convergence(
    client, listener, log, monkeypatch, status, why
):
    monkeypatch.setattr(auctioneer, "TIMEOUT_S", 10 if status else 0.5)
    listener.statuses = [status]
    async with listener.serving(), running(client):
        client.request_task_auctions([TaskItem(guid="lost")])
        await eventually(lambda: log.records)
        monkeypatch.undo()
        client.request_task_auctions([TaskItem(guid="next")])
        assert [item["TaskGuid"] for item in await listener.items(2)] == ["lost", "next"]
    assert log.records[0]["data"]["error"] == f'Post "{listener.url}/v1/tasks": {why}'


async def test_the_queue_and_each_post_are_bounded(client, listener, monkeypatch):
    monkeypatch.setattr(auctioneer, "MAX_QUEUED", 5)
    monkeypatch.setattr(auctioneer, "MAX_ITEMS_PER_POST", 2)
    client.request_task_auctions([TaskItem(guid=str(n)) for n in range(9)])
    async with listener.serving(), running(client):
        await listener.items(5)
    assert [len(json.loads(body)) for _, body, _ in listener.posts] == [2, 2, 1]
