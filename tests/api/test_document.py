"""The OpenAPI document must match the routes, and what they answer."""

import pytest
from aiohttp import web
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from rep.api.document import openapi_document
from rep.server import cluster as server
from tests.support.cluster import desired_lrp, desired_task, running_cluster


@pytest.fixture(scope="module")
def document():
    return openapi_document()


def operations(document):
    for path, item in document["paths"].items():
        for method in item.keys() & {"get", "put", "post", "patch", "delete"}:
            yield method.upper(), path, item[method]


async def test_it_is_valid_and_names_every_route(document, monkeypatch):
    served, listening = set(), server.listening

    def noting(sock, routes, **options):
        served.update((r.method, r.path) for r in routes if isinstance(r, web.RouteDef))
        return listening(sock, routes, **options)

    monkeypatch.setattr(server, "listening", noting)
    async with running_cluster() as api:
        assert await api.get("/api/openapi.json") == document
    validate(document)
    described = {(method, path) for method, path, _ in operations(document) if path[:4] != "/v1/"}
    assert {route for route in served if route[1].startswith(("/api/", "/cells/"))} == described


async def test_every_reading_matches_its_schema(api, document):
    await api.apply(desired_lrp("web", 2, ports=[8080]))
    await api.run(desired_task("web"))
    await api.call("PUT", "/api/blobs/b", data=b"x")
    checked = 0
    for method, path, operation in operations(document):
        content = operation["responses"].get("200", {}).get("content", {})
        if (
            method == "GET" and "application/json" in content and path != "/api/usage"
        ):  # Not on sim.
            schema = content["application/json"]["schema"] | {"components": document["components"]}
            reply = await api.get(path.format(guid="web", cell_id="cell-0"))
            Draft202012Validator(schema).validate(reply)
            checked += 1
    assert checked > 12
