"""The listeners, `/api` and the simulator's routes, over real sockets."""

import asyncio
import json
import re
import socket

import pytest
from blockbuster import blockbuster_ctx

from rep.model.config import Config
from rep.web import connections
from rep.web.listeners import ListenError, bind
from tests.support.agent import running_agent
from tests.support.blobstore import Blobstore
from tests.support.waiting import eventually
from tests.support.work import lrp, sim, task, work


@pytest.fixture
async def agent(tmp_path):
    async with running_agent("sim", tmp_path, allowed_hosts=["cell.test"]) as agent:
        with blockbuster_ctx("rep"):
            yield agent


async def test_the_securable_listener_serves_the_cells_routes_only(agent):
    assert (await agent.get("/state"))["rep_url"] == agent.rep_url
    statuses = {}
    for path in ("/state", "/ping", "/api/tasks", "/metrics"):
        async with agent.http.get(agent.rep_url + path) as response:
            statuses[path] = response.status
    assert statuses == {"/state": 200, "/ping": 404, "/api/tasks": 404, "/metrics": 404}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1800"}, 200),
        ({"Host": "[::1]:1800"}, 200),
        ({"Host": "CELL.test"}, 200),
        ({"Host": "localhost", "Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
async def test_a_web_page_cannot_post_work(agent, headers, status):
    found, _ = await agent.request("POST", "/work", json=work(task("t")), headers=headers)
    assert (found, len(await agent.get("/api/tasks"))) == (status, status == 200)


async def test_another_address_needs_insecure(tmp_path):
    with pytest.raises(ListenError, match=r"listen_addr: .* or pass --insecure"):
        async with running_agent("sim", tmp_path, listen_addr="0.0.0.0:0"):
            pass


async def test_insecure_admits_any_address_as_the_host_but_still_no_name_or_page(tmp_path):
    bind("listen_addr", "0.0.0.0:0", any_address=True).close()
    cases = [{"Host": "192.0.2.1:1801"}, {"Host": "rebound.example"}, {"Origin": "http://a.test"}]
    async with running_agent("sim", tmp_path, insecure=True) as agent:
        replies = [await agent.request("GET", "/state", headers=each) for each in cases]
    assert [status for status, _ in replies] == [200, 403, 403]


@pytest.mark.parametrize("path", ["/api/tasks", "/metrics", "/state"])
@pytest.mark.parametrize("headers", [{"Host": "192.0.2.1"}, {"Sec-Fetch-Site": "same-site"}])
async def test_the_admin_listener_is_guarded_too(agent, path, headers):
    async with agent.http.get(agent.api_url + path, headers=headers) as response:
        assert response.status == 403


def test_the_listeners_default_to_loopback():
    config = Config()
    assert (config.listen_addr, config.listen_addr_securable) == (
        "127.0.0.1:1800",
        "127.0.0.1:1801",
    )


async def test_a_taken_port_is_named_before_anything_changes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        with pytest.raises(
            ListenError, match=f"listen_addr_securable: {address} is already in use"
        ):
            async with running_agent("sim", tmp_path, listen_addr_securable=address):
                pass
    assert not (tmp_path / "state").exists()


async def test_records_are_served_in_cfdots_json(agent):
    secret = {"image_username": "me", "image_password": "hunter2"}
    record = await agent.run(task("t", sim(3), **secret))
    assert await agent.get("/api/tasks") == [record]
    assert (record["failed"], record["image_password"]) == (True, "*REDACTED*")
    await agent.post(lrp("p", sim(), ports=[8080]))
    actual = await agent.lrp_is("p", "RUNNING")
    (listed,) = await agent.get("/api/lrps")
    assert (listed["desired"]["ports"], listed["actual"]) == ([8080], [actual])
    assert actual["ports"][0]["container_port"] == 8080
    assert actual["OptionalRoutable"] == {"routable": True}


async def test_a_long_listing_is_whole(agent):
    await agent.post(*(task(f"t{n}", item={"MemoryMB": 1, "DiskMB": 1}) for n in range(230)))
    assert len(await agent.get("/api/tasks")) == 230


@pytest.mark.parametrize("path", ["/api/tasks/nope", "/api/lrps/nope", "/api/output/nope"])
async def test_an_unknown_guid_is_a_404(agent, path):
    status, text = await agent.request("GET", path)
    assert status == 404
    assert '"nope"' in json.loads(text)["error"]


async def test_api_work_gives_the_reasons_that_the_reply_leaves_out(agent):
    await agent.post(lrp("p", index=1), task("big", item={"MemoryMB": 5000}))
    accepted, refused = await agent.get("/api/work")
    assert (accepted["kind"], accepted["guid"], accepted["index"]) == ("lrp", "p", 1)
    assert (accepted["accepted"], len(accepted["instance_guid"])) == (True, 36)
    assert (refused["guid"], refused["accepted"]) == ("big", False)
    assert refused["reason"].startswith("insufficient resources available")


async def test_output_can_be_followed_to_the_end(agent):
    await agent.post(task("t", sim(hold=True, says="first\n")))
    async with agent.http.get(f"{agent.api_url}/api/output/t?follow=1") as response:
        assert await response.content.readline() == b"first\n"
        await agent.cancel("t")
        assert await response.read() == b""
    assert "Exit status 143\n" in await agent.output("t", "verbose=1")


@pytest.mark.parametrize(
    ("ending", "reason", "result"),
    [({"result": "42"}, "", "42"), ({"exit_status": 3}, "LOG: Exited with status 3", "")],
)
async def test_a_held_task_ends_when_it_is_told_to(agent, ending, reason, result):
    await agent.post(task("t", sim(hold=True), result_file="/result"))
    assert await agent.request("POST", "/sim/end/t", json=ending) == (202, "")
    record = await agent.finished("t")
    assert (record["failure_reason"], record["result"]) == (reason, result)


async def test_a_bad_ending_is_refused(agent):
    await agent.post(task("t", sim(after="300ms")))
    calls = [("t", {"status": 1}), ("nope", {}), ("t", {})]
    replies = await asyncio.gather(
        *(agent.request("POST", f"/sim/end/{guid}", json=body) for guid, body in calls)
    )
    assert [status for status, _ in replies[:2]] == [400, 404]
    assert replies[2][0] in (404, 409)  # 404 if the task has ended by itself.


async def test_reset_empties_a_simulated_cell(agent):
    empty = await agent.get("/state")
    await agent.post(task("t", sim(hold=True)), lrp("p"))
    assert await agent.request("POST", "/sim/reset") == (200, "")
    assert await agent.get("/state") == empty
    assert [await agent.get(f"/api/{kind}") for kind in ("tasks", "lrps", "work")] == [[], [], []]


async def test_prometheus_metrics(agent):
    await agent.post(lrp("p"))
    await agent.lrp_is("p", "RUNNING")
    _, text = await agent.request("GET", "/metrics")
    assert 'rep_containers{state="running"} 1.0\n' in text
    assert 'rep_slots{state="available"} 248.0\n' in text
    assert 'rep_phase_duration_seconds_count{phase="create"} 1.0\n' in text
    assert 'rep_phase_duration_seconds_count{phase="destroy"} 0.0\n' in text
    assert "rep_engine_errors_total 0.0\nrep" in re.sub("#.*\n", "", text)
    assert "rep_bbs_errors_total 0.0\n" in text


async def test_an_outage_shows_in_the_state_and_the_metrics(agent):
    async def metric(name):
        _, text = await agent.request("GET", "/metrics")
        return float(re.search(f"^{name} (.*)", text, re.MULTILINE)[1])

    async def state_is(status):
        return (await agent.request("GET", "/state"))[0] == status

    machine = agent.cell.executor.runtime.backend.world
    machine.set_outage("the engine is away")
    await agent.post(task("t", sim()))
    await eventually(lambda: state_is(503))
    await eventually(lambda: metric("rep_engine_errors_total"))
    await eventually(lambda: metric("rep_event_loop_lag_seconds_count"))
    machine.set_outage("")
    await eventually(lambda: state_is(200))
    assert not (await agent.finished("t"))["failed"]


async def test_a_finished_task_calls_its_owner_back(agent):
    async with Blobstore() as owner:
        url = owner.url("upload/done")
        await agent.post(task("t", sim(3), completion_callback_url=url))
        await eventually(lambda: owner.uploads)
    reply = json.loads(owner.uploads[0].body)
    assert (reply["task_guid"], reply["failed"]) == ("t", True)


async def test_a_connection_past_the_limit_is_told_so(agent, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(connections, "FIRST_REQUEST_S", 2)
    port = int(agent.rep_url.rpartition(":")[2])
    idle = [await asyncio.open_connection("127.0.0.1", port) for _ in range(2)]
    status, text = await agent.request("GET", "/state")
    assert (status, "limit of 2 connections" in text) == (503, True)
    for reader, writer in idle:
        assert await reader.read() == b""
        writer.close()
    assert (await agent.request("GET", "/state"))[0] == 200
