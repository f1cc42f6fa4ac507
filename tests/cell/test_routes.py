"""The wire format, byte for byte."""

import io
import json

import pytest
from aiohttp import web

from rep.api.single_cell import single_cell_routes
from rep.web.http import MAX_BODY_BYTES, go_statuses
from tests.support.simulated import simulated_cell
from tests.support.work import lrp, sim, task, work

TEXT = "text/plain; charset=utf-8"


@pytest.fixture
async def cell():
    settings = {"memory_mb": 1000, "disk_mb": 2000, "container_metrics_report_interval": "20ms"}
    async with simulated_cell(supported_providers=["docker"], **settings) as cell:
        yield cell


@pytest.fixture
async def call(cell, aiohttp_client):
    app = web.Application(middlewares=[go_statuses], client_max_size=MAX_BODY_BYTES)
    app.add_routes(single_cell_routes(cell.standalone))
    client = await aiohttp_client(app)

    async def call(method, path, body=b""):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        response = await client.request(
            method, path, data=io.BytesIO(data), skip_auto_headers=["Content-Type"]
        )
        return response.status, response.headers.get("Content-Type"), await response.text()

    return call


async def test_state(cell, call):
    items = task("t", sim(hold=True), item={"PlacementTags": []}), lrp("p", index=2)
    assert await call("POST", "/work", work(*items)) == (200, TEXT, '{"LRPs":null,"Tasks":null}\n')
    guid = (await cell.lrp_is("p", "RUNNING", 2)).instance_guid
    stacks = '{"set":{"cflinuxfs4":{}},"type":"fixed_set"}'
    sizes = '"RootFs":"preloaded:cflinuxfs4","MemoryMB":64,"DiskMB":128,"MaxPids":100'
    assert await call("GET", "/state") == (
        200,
        TEXT,
        '{"rep_url":"http://cell.test","cell_id":"cell-1","cell_index":0,"RootFSProviders":'
        f'{{"docker":{{"type":"arbitrary"}},"preloaded":{stacks},"preloaded+layer":{stacks}}},'
        '"AvailableResources":{"MemoryMB":872,"DiskMB":1744,"Containers":247},'
        '"TotalResources":{"MemoryMB":1000,"DiskMB":2000,"Containers":249},'
        f'"LRPs":[{{"instance_guid":"{guid}","process_guid":"p","index":2,"domain":"tests",'
        f'"PlacementTags":null,"VolumeDrivers":null,{sizes},"state":"RUNNING"}}],'
        '"Tasks":[{"TaskGuid":"t","Domain":"tests","PlacementTags":[],"VolumeDrivers":null,'
        f'{sizes},"state":"Running","failed":false}}],'
        '"StartingContainerCount":0,"Zone":"z1","Evacuating":false,"VolumeDrivers":[],'
        '"PlacementTags":[],"OptionalPlacementTags":[],"ProxyMemoryAllocationMB":0}\n',
    )


async def test_reserved_work_is_starting_and_shows_no_rootfs(cell):
    await cell.post(lrp("p"), task("t"))
    state = cell.state()
    assert state.starting_container_count == 2
    assert (state.lrps[0].state, state.lrps[0].rootfs, len(state.lrps[0].guid)) == (
        "CLAIMED",
        "",
        36,
    )


async def test_an_unhealthy_cell_answers_503_with_its_whole_state(cell, call):
    _, _, body = await call("GET", "/state")
    cell.cell.executor.runtime.problem = "the engine is away"
    assert await call("GET", "/state") == (503, TEXT, body)


async def test_refused_work_comes_back_without_its_definition(call):
    item = {"taskguid": "t", "memorymb": 9999, "definition": {"action": sim()}}
    _, _, body = await call("POST", "/work", {"tasks": [item], "cell_id": "cell-1"})
    assert body == (
        '{"LRPs":null,"Tasks":[{"TaskGuid":"t","Domain":"","PlacementTags":null,'
        '"VolumeDrivers":null,"RootFs":"","MemoryMB":9999,"DiskMB":0,"MaxPids":0,'
        '"state":"Invalid","failed":false}]}\n'
    )


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "logged"),
    [
        ("POST", "/work", b'{"Tasks":[', 400, "invalid JSON"),
        ("POST", "/work", {"Tasks": [{"DiskMB": "1"}]}, 400, "Tasks[0].DiskMB"),
        ("POST", "/work", {**work(task("t")), "cell_id": "other"}, 500, 'for cell "other"'),
        ("POST", "/v1/lrps/p/instances/nope/stop", b"", 500, "container not found"),
        ("PUT", "/v2/lrps/p/instances/nope", b"{}", 500, "container not found"),
        ("PUT", "/v1/lrps/p/instances/nope", b"{", 400, "invalid JSON"),
    ],
)
async def test_an_error_has_an_empty_body_and_a_logged_cause(
    cell, call, method, path, body, status, logged
):
    assert await call(method, path, body) == (status, None, "")
    errors = [record["data"]["error"] for record in cell.log.records if record["log_level"] == 2]
    assert logged in errors[-1]
    assert not cell.executor.containers()


async def test_an_invalid_definition_refuses_the_whole_request(cell, call):
    status, _, body = await call(
        "POST", "/work", work(task("a"), task("b", {"run": {"path": "x"}}))
    )
    error = "Tasks[1].definition: Invalid field: action.run.user (required)"
    assert (status, json.loads(body)) == (400, {"error": error})
    assert (cell.executor.containers(), cell.bbs.tasks) == ([], {})


@pytest.mark.parametrize(
    ("method", "path", "reply"),
    [
        ("GET", "/ping", (200, None, "")),
        ("POST", "/v1/tasks/nope/cancel", (202, None, "")),
        ("GET", "/state/", (404, TEXT, "404 page not found\n")),
        ("GET", "/work", (405, TEXT, "Method Not Allowed\n")),
        ("HEAD", "/state", (405, TEXT, "")),
        ("POST", "/evacuate", (202, "application/json", '{"ping_path":"/ping"}')),
        ("GET", "/container_metrics", (200, TEXT, '{"cell_id":"cell-1","lrps":[],"tasks":[]}\n')),
    ],
)
async def test_fixed_replies(call, method, path, reply):
    assert await call(method, path) == reply


async def test_container_metrics(cell, call):
    await cell.post(lrp("p", sim(), metrics_guid="m"), task("t", sim(hold=True)))
    await cell.until(lambda: len(cell.cell.metrics.samples) == 2)
    guid = cell.bbs.actuals["p"][0].instance_guid
    usage = (
        '"cpu_usage_fraction":0,"disk_usage_bytes":0,"disk_quota_bytes":134217728,'
        '"memory_usage_bytes":0,"memory_quota_bytes":67108864'
    )
    _, _, body = await call("GET", "/container_metrics")
    assert body == (
        f'{{"cell_id":"cell-1","lrps":[{{"instance_guid":"{guid}","process_guid":"p","index":0,'
        f'"metric_guid":"m",{usage}}}],"tasks":[{{"task_guid":"t","metric_guid":"",{usage}}}]}}\n'
    )


async def test_path_parameters_are_logged_as_a_query(cell, call):
    await call("POST", "/v1/lrps/p/instances/i/stop")
    (record,) = cell.log.find("failed-to-stop-container")
    query = "%3Ainstance_guid=i&%3Aprocess_guid=p&"
    assert record["data"]["request"] == f"/v1/lrps/p/instances/i/stop?{query}"
