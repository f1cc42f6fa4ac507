import asyncio
import sys
from pathlib import Path

import aiohttp
import pytest
import pytest_asyncio
from yarl import URL

from rep.cluster import router
from tests.support.cluster import desired_lrp, running_cluster
from tests.support.waiting import eventually
from tests.support.work import env, sh

pytestmark = pytest.mark.asyncio(loop_scope="module")

APP = {
    "run": {"path": sys.executable, "args": [str(Path(__file__).with_name("app.py"))], "user": "u"}
}
CHECKED = {"checks": [{"tcp_check": {"port": 8080}}]}


def app(guid, instances=1, **fields):
    fields = {"ports": [8080], "check_definition": CHECKED, "memory_mb": 256, **fields}
    return desired_lrp(guid, instances, APP, **fields)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def api(tmp_path_factory):
    state_dir = str(tmp_path_factory.mktemp("state"))
    brisk = {"unhealthy_monitoring_interval": "50ms", "memory_mb": 4096}
    brisk["allowed_hosts"] = ["api.example.com", "api.localhost"]
    async with running_cluster("process", state_dir=state_dir, **brisk) as api:
        await api.apply(app("Web", 2, routes={"cf-router": [{"hostnames": ["www"]}]}))
        yield api


async def echo(api, name, *args, **options):
    async with api.visit(name, *args, **options) as reply:
        assert reply.status == 200, await reply.text()
        return await reply.json()


async def test_requests_take_turns_under_each_name(api):
    for name in ("web", "WWW"):
        assert sorted([(await echo(api, name))["index"] for _ in range(4)]) == list("0011")


async def answerer(api, host, path="/", **headers):
    """The LRP that answers, or else the status."""
    async with api.visit("", path, headers={"Host": host, **headers}) as reply:
        return reply.headers.get("X-Rep-Instance", "").partition("/")[0] or reply.status


async def test_hosts_paths_and_wildcards_pick_the_most_exact_route(api):
    def routes(*names, **more):
        return {"hostnames": names, **more}

    wide = routes(
        "*.example.com", "shop.example.com/Cart/", "127.0.0.1", "*.0.1", "only/here", "api"
    )
    guarded = routes("shop.example.com/admin", route_service_url="https://auth.example.com")
    await api.apply(app("wide", routes={"cf-router": [wide]}))
    await api.apply(app("shop", routes={"cf-router": [routes("Shop.example.com"), guarded]}))
    expected = {
        ("shop.example.com", "/"): "shop",
        ("SHOP.example.com.:80", "/carts"): "shop",
        ("shop.example.com.localhost", "/x/cart"): "shop",
        ("shop.example.com", "/cart?x=/"): "wide",
        ("shop.example.com", "/CART/1"): "wide",
        ("a.b.example.com", "/"): "wide",
        ("only.localhost", "/here"): "wide",
        ("only.localhost", "/"): 404,
        ("shop.example.com", "/admin/users"): 501,
        ("shop.localhost", "/admin/users"): 501,
        ("example.com", "/"): 403,
        ("api.example.com", "/api/info"): 200,
        ("api.localhost", "/api/info"): 200,
        ("127.0.0.1", "/api/info"): 200,
    }
    assert {key: await answerer(api, *key) for key in expected} == expected
    for name in ("wide", "shop"):
        await api.call("DELETE", f"/api/lrps/{name}")
    assert await answerer(api, "shop.example.com") == 403


async def test_a_header_picks_the_instance_and_the_app_is_told_which_it_is(api):
    actual = (await api.settled("Web"))[1]
    forged = {"X-CF-InstanceIndex": "9", "X-Vcap-Request-Id": "mine", "X-B3-TraceId": "mine"}
    for _ in range(2):
        async with api.visit("web", headers={"X-CF-APP-INSTANCE": "Web:1", **forged}) as reply:
            said = await reply.json()
        assert said["index"] == "1"
    heard = said["headers"]
    assert (heard["X-CF-InstanceIndex"], heard["X-CF-InstanceID"]) == ("1", actual["instance_guid"])
    assert heard["X-Vcap-Request-Id"] == reply.headers["X-Vcap-Request-Id"] != "mine"
    assert (heard["X-B3-TraceId"], "X-CF-APP-INSTANCE" in heard) == ("mine", False)
    for wrong in ("Web:2", "other:0", "Web", "Web:-1"):
        assert await answerer(api, "web.localhost", **{"X-CF-APP-INSTANCE": wrong}) == 400


async def test_a_session_stays_with_its_instance_while_that_is_there(api):
    async with api.visit("web", "/login") as reply:
        index, cookie = await reply.text(), reply.cookies["__VCAP_ID__"]
    assert cookie["max-age"] == "60"
    jar = {"Cookie": f"JSESSIONID=1; __VCAP_ID__={cookie.value}"}
    assert {(await echo(api, "web", headers=jar))["index"] for _ in range(3)} == {index}
    async with api.visit("web", headers={"Cookie": "JSESSIONID=1; __VCAP_ID__=gone"}) as reply:
        said = await reply.json()
    assert reply.cookies["__VCAP_ID__"].value == said["headers"]["X-CF-InstanceID"]


async def test_a_request_and_its_response_pass_unchanged(api):
    path = "/a%2Fb//c?x=%20&y"
    url, headers = URL(api.url + path, encoded=True), {"Host": "web.localhost:1", "X-Mine": "1"}
    async with api.http.put(url, headers=headers, data=b"x" * 3_000_000) as reply:
        said = await reply.json()
    assert (said["path"], said["size"]) == (path, 3_000_000)
    assert said["headers"].items() >= {**headers, "X-Forwarded-For": "127.0.0.1"}.items()
    assert reply.headers["X-Rep-Instance"].startswith(f"Web/{said['index']} on cell-")
    async with api.visit("web", "/odd", allow_redirects=False) as reply:
        assert (reply.status, await reply.read()) == (302, b"z")
        assert reply.headers.getall("Set-Cookie") == ["a=1", "b=2"]
    async with api.visit("web", method="HEAD") as reply:
        assert (reply.status, await reply.read()) == (200, b"")


async def test_a_broken_answer_shows_and_a_post_is_never_repeated(api):
    async with api.visit("web", "/cut") as reply:
        with pytest.raises(aiohttp.ClientPayloadError):
            await reply.read()
    async with api.visit("web", "/cut", "POST", data=b"once") as reply:
        assert reply.status == 502
    heard = await api.until("/api/output/Web?all=1", lambda text: "heard POST" in text)
    assert heard.count("heard POST") == 1


async def test_a_request_that_breaks_instances_is_repeated_only_once(api, monkeypatch):
    monkeypatch.setattr(router, "_YOUNG_NS", 0)
    monkeypatch.setattr(router, "INSTANCE_WAIT_S", 3600)
    async with api.visit("web", "/cut", "DELETE") as reply:
        assert reply.status == 502


async def test_websockets_pass(api):
    host = {"Host": "web.localhost"}
    async with api.http.ws_connect(f"{api.url}/socket", headers=host, protocols=["chat"]) as ws:
        await ws.send_bytes(b"\xff" * 100_000)
        assert (ws.protocol, await ws.receive_bytes()) == ("chat", b"\xff" * 100_000)
        await ws.send_str("bye")
        assert (await ws.receive())[1:] == (4000, "bye")


async def test_a_websocket_keeps_its_cookie_its_compression_and_its_largest_messages(api):
    options = {"headers": {"Host": "web.localhost"}, "compress": 15, "max_msg_size": 0}
    async with api.http.ws_connect(f"{api.url}/socket", **options) as ws:
        await ws.send_bytes(bytes(2**24))
        assert (ws.compress, len(await ws.receive_bytes())) == (15, 2**24)
        assert ws._response.cookies["seat"].value == "7"


async def test_an_app_cannot_reach_the_api(api):
    assert (await echo(api, "web", "/api/info"))["path"] == "/api/info"
    async with api.visit("nobody", "/api/info") as reply:
        assert reply.status == 404
    for headers in (
        {"Origin": api.url.replace("127.0.0.1", "web.localhost")},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ):
        for path in ("/api/info", "/api/exec/Web", "/cells/cell-0/state"):
            assert (await api.request("GET", path, headers=headers))[0] == 403
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert (await api.request("GET", "/", headers=link))[0] == 200
    assert (await api.request("GET", "/", headers=link | {"Sec-Fetch-Dest": "iframe"}))[0] == 403


async def test_with_nothing_to_answer_it_says_why(api, monkeypatch):
    monkeypatch.setattr(router, "INSTANCE_WAIT_S", 0.05)
    for instances, status, why in ((1, 502, "not listening"), (0, 503, "no routable instance")):
        await api.apply(desired_lrp("deaf", instances, sh("exec sleep 600"), ports=[8080]))
        async with api.visit("deaf") as reply:
            assert (reply.status, why in await reply.text()) == (status, True)


async def test_an_instance_is_stopped_only_after_its_requests(api):
    await api.apply(app("slow"))
    (actual,) = await api.settled("slow")
    pieces = asyncio.Queue()

    async def body():
        yield b"first\n"
        while piece := await pieces.get():
            yield piece

    async with api.visit("slow", "/duplex", "POST", data=body()) as reply:
        await reply.content.readuntil(b"first\n")
        await api.call("PATCH", "/api/lrps/slow", {"instances": 0})
        cell = api.cluster.members[actual["cell_id"]].cell
        cell.bulker.sync_now()
        for _ in range(20):
            pieces.put_nowait(b"more\n")
            assert await reply.content.readline() == b"more\n"
        assert not cell.executor.find(actual["instance_guid"]).stopped
        pieces.put_nowait(b"")
        assert await reply.read() == b""
    await api.settled("slow")


async def test_the_last_good_version_answers_on_its_own_first_port(api):
    await api.apply(app("moved", ports=[8080, 9000], env=env(VERSION=1)))
    moved = app("moved", ports=[8081, 9000], placement_tags=["nowhere"], check_definition=None)
    await api.call("PUT", "/api/lrps/moved", moved)
    assert (await echo(api, "moved"))["version"] == "1"
    await api.call("DELETE", "/api/lrps/moved")


async def test_scaling_rolling_and_evacuation_lose_no_request(api):
    await api.apply(app("busy", env=env(VERSION=1)))
    versions, running = [], True

    async def client(method):
        while running:
            versions.append((await echo(api, "busy", "/", method, data=b"x"))["version"])
            await asyncio.sleep(0.005)

    async with asyncio.TaskGroup() as group:
        for method in ("GET", "POST"):
            group.create_task(client(method))
        for instances, version in ((2, 1), (1, 1), (1, 2)):
            await api.apply(app("busy", instances, env=env(VERSION=version)))
        cell_id = (await api.settled("busy"))[0]["cell_id"]
        await api.call("POST", f"/api/cells/{cell_id}/evacuate")
        await eventually(lambda: api.cluster.members[cell_id].status == "away")
        running = False
    assert (versions[0], versions[-1]) == ("1", "2")
