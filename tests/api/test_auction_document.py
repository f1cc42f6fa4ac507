"""The OpenAPI document's routes of the cell and of the auctioneer, against real traffic."""

import json
from urllib.request import HTTPError, ProxyHandler, Request, build_opener

import pytest
from jsonschema import Draft202012Validator

from rep.api.document import openapi_document
from tests.support.auctioneers import Example, serving
from tests.support.cluster import desired_lrp, desired_task
from tests.support.work import sim

DOCUMENT = openapi_document()
INSTANCE = "lrps/{process_guid}/instances/{instance_guid}"


def conforms(value, content, kind="application/json"):
    schema = content[kind]["schema"] | {"components": DOCUMENT["components"]}
    Draft202012Validator(schema).validate(value)


def call(url, method, path, body=None):
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    try:
        reply = build_opener(ProxyHandler({})).open(Request(url + path, data, method=method))
    except HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.headers.get_content_type(), reply.read()


@pytest.mark.rep_cluster(auctioneer="none", container_metrics_report_interval="20ms")
def test_each_route_of_a_cell_answers_as_described(rep_cluster):
    names, called = {"cell_id": "cell-0", "process_guid": "web"}, set()

    def expect(status, method, route, body=None, **other):
        called.add(path := "/cells/{cell_id}/" + route)
        operation = DOCUMENT["paths"][path][method.lower()]
        if isinstance(body, dict):
            conforms(body, operation["requestBody"]["content"])
        got, kind, text = call(rep_cluster.url, method, path.format(**names | other), body)
        assert got == status, text
        described = operation["responses"].get(str(status))
        assert described or status in (404, 503)
        if text:
            content = (described or operation["responses"]["default"])["content"]
            conforms(json.loads(text), content, kind)
        return text and json.loads(text)

    held = {"action": sim(hold=True)}
    work = {
        "LRPs": [{"process_guid": "web", "index": 0, "MemoryMB": 8, "indices": "is ignored"}],
        "Tasks": [{"TaskGuid": "job", "definition": held}, {"TaskGuid": "big", "MemoryMB": 10**8}],
    }
    assert len(expect(200, "POST", "work", work)["Tasks"]) == 1
    expect(400, "POST", "work", b"{")
    expect(400, "POST", "work", {"Tasks": [{"TaskGuid": "t", "definition": {"no": 1}}]})
    expect(500, "POST", "work", {"cell_id": "other"})
    names["instance_guid"] = rep_cluster.wait_for_lrp("web")["instance_guid"]
    state = expect(200, "GET", "state")
    assert (len(state["LRPs"]), len(state["Tasks"])) == (1, 1)
    rep_cluster.wait_for("/cells/cell-0/container_metrics", lambda m: m["lrps"] and m["tasks"])
    expect(200, "GET", "container_metrics")
    for version in ("v1", "v2"):
        expect(202, "PUT", f"{version}/{INSTANCE}", {"metric_tags": {"a": "b"}})
        expect(500, "PUT", f"{version}/{INSTANCE}", {}, instance_guid="none")
    expect(202, "POST", "sim/end/{guid}", {"exit_status": 1}, guid="job")
    expect(202, "POST", f"v1/{INSTANCE}/stop")
    expect(500, "POST", f"v1/{INSTANCE}/stop", instance_guid="none")
    expect(202, "POST", "v1/tasks/{task_guid}/cancel", task_guid="job")
    expect(200, "POST", "sim/reset")
    expect(200, "GET", "ping")
    expect(404, "GET", "state", cell_id="none")
    rep_cluster.post("/api/faults", {"cells": "cell-1", "kind": "engine-outage"})
    rep_cluster.wait_for_log("cell-1", "runtime-unavailable")
    assert expect(503, "GET", "state", cell_id="cell-1")["cell_id"] == "cell-1"
    expect(202, "POST", "evacuate")
    rep_cluster.wait_for("/api/cells/cell-0", lambda cell: cell["status"] == "away")
    expect(503, "GET", "state")
    assert called == {path for path in DOCUMENT["paths"] if path.startswith("/cells/")}


def test_the_requests_to_an_auctioneer_are_as_described(rep_cluster_factory):
    seen = {}

    class Noting(Example):
        async def handle(self, request):
            seen.setdefault(request.path, await request.read())
            return await super().handle(request)

    with serving(Noting) as server:
        cluster = rep_cluster_factory(auctioneer=server.url)
        server.auctioneer.api = cluster.url
        cluster.put("/api/lrps/web", desired_lrp("web", 2))
        cluster.post("/api/tasks", desired_task("job"))
        cluster.wait_for_instances("web")
        cluster.wait_for_task("job")
        assert sorted(seen) == ["/v1/lrps", "/v1/tasks"]
        for path, data in seen.items():
            body = json.loads(data)
            operation = DOCUMENT["paths"][path]["post"]
            conforms(body, content := operation["requestBody"]["content"])
            schema = content["application/json"]["schema"]["items"]["$ref"].rpartition("/")[2]
            assert body[0].keys() <= DOCUMENT["components"]["schemas"][schema]["properties"].keys()
            for sent, wanted in ((b"[]", 202), (b"{", 400)):
                status, kind, text = call(server.url, "POST", path, sent)
                assert status == wanted
                conforms(json.loads(text), operation["responses"][str(status)]["content"], kind)
