import base64

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from rep.bbs.embedded.server import routes
from rep.bbs.wire import bridge
from rep.bbs.wire.routes import CONTENT_TYPE
from tests.bbs.embedded.harness import Stage


@pytest.fixture
async def stage():
    async with Stage().running() as stage:
        yield stage
    assert not stage.log.find("failed-to-notify-listener") + stage.log.find("failed-outgoing-call")


@pytest.fixture
def bbs(stage):
    return stage.bbs


class V1:
    def __init__(self, http):
        self.http = http

    async def call(self, path, request="EmptyRequest", reply="TaskLifecycleResponse", **body):
        return await self.post(f"/v1/{path}", bridge.encode(request, body), reply)

    async def post(self, path, data, reply="TaskLifecycleResponse", headers=None):
        response = await self.http.post(path, data=data, headers=headers)
        assert (response.status, response.headers["Content-Type"]) == (200, CONTENT_TYPE)
        return bridge.decode(reply, await response.read())

    async def watch(self, path, cell_id=""):
        method = "GET" if path == "/v1/events.r1" else "POST"
        data = bridge.encode("EventsByCellId", {"cell_id": cell_id})
        response = await self.http.request(method, path, data=data)
        assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8"
        return response

    async def events(self, response, count):
        return [self.event(await response.content.readuntil(b"\n\n")) for _ in range(count)]

    @staticmethod
    def event(frame):
        fields = dict(line.split(": ") for line in frame.decode().strip().splitlines())
        name = fields["event"].title().replace("_", "").replace("Lrp", "LRP") + "Event"
        data = bridge.decode(name, base64.b64decode(fields["data"]))
        return {"id": int(fields["id"]), "type": fields["event"], **data}


@pytest.fixture
async def v1(stage):
    app = web.Application()
    app.add_routes(routes(stage.bbs, stage.store))
    async with TestClient(TestServer(app)) as http:
        yield V1(http)
