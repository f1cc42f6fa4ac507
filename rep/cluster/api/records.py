"""`/api`: the embedded BBS's records, in cfdot's JSON."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace

from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.output import OutputStore
from rep.cell.http import error_reply
from rep.cluster.admission import EmbeddedAdmission
from rep.model import gojson
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRP, Task

T = TypeVar("T", Task, DesiredLRP)

_SLICE = 100


class _LRP(Struct):
    desired: DesiredLRP
    actual: list[ActualLRP]


class APIRoutes:
    def __init__(
        self, *, bbs: EmbeddedBBS, output: OutputStore, admission: EmbeddedAdmission
    ) -> None:
        self._bbs = bbs
        self._output = output
        self._admission = admission

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/tasks", self._tasks),
            web.get("/api/tasks/{guid}", self._task),
            web.get("/api/lrps", self._lrps),
            web.get("/api/lrps/{guid}", self._lrp),
            web.get("/api/output/{guid}", self._read_output, allow_head=False),
            web.get("/api/work", self._work),
        ]

    async def _tasks(self, _request: web.Request) -> web.Response:
        return await _json_list([_masked(task) for task in self._bbs.tasks.values()])

    async def _task(self, request: web.Request) -> web.Response:
        task = self._bbs.tasks.get(request.match_info["guid"])
        return _json(gojson.encode(_masked(task))) if task else _not_found("task", request)

    async def _lrps(self, _request: web.Request) -> web.Response:
        return await _json_list([self._with_actuals(each) for each in self._bbs.desired.values()])

    async def _lrp(self, request: web.Request) -> web.Response:
        desired = self._bbs.desired.get(request.match_info["guid"])
        if desired is None:
            return _not_found("LRP", request)
        return _json(gojson.encode(self._with_actuals(desired)))

    async def _work(self, _request: web.Request) -> web.Response:
        return await _json_list(list(self._admission.verdicts))

    async def _read_output(self, request: web.Request) -> web.StreamResponse:
        output = self._output.find(request.match_info["guid"])
        if output is None:
            return _not_found("task or instance", request)
        response = web.StreamResponse(headers={"X-Content-Type-Options": "nosniff"})
        response.content_type, response.charset = "text/plain", "utf-8"
        verbose, follow = (_flag(request, name) for name in ("verbose", "follow"))
        with suppress(ConnectionError):
            await response.prepare(request)
            async for data in output.read(verbose=verbose, follow=follow):
                await response.write(data)
        return response

    def _with_actuals(self, desired: DesiredLRP) -> _LRP:
        actuals = self._bbs.actuals.get(desired.process_guid, {})
        return _LRP(_masked(desired), [actuals[index] for index in sorted(actuals)])


def _masked(definition: T) -> T:
    if definition.image_password:
        return replace(definition, image_password="*REDACTED*")
    return definition


def _flag(request: web.Request, name: str) -> bool:
    return request.query.get(name, "0").lower() not in ("0", "false", "no")


def _json(body: bytes) -> web.Response:
    return web.Response(body=body + b"\n", content_type="application/json")


async def _json_list(records: Sequence[Struct]) -> web.Response:
    """In slices, so that ten thousand records do not hold up the auctioneer."""
    slices = []
    for start in range(0, len(records), _SLICE):
        slices.append(gojson.encode(records[start : start + _SLICE])[1:-1])
        await asyncio.sleep(0)
    return _json(b"[%s]" % b",".join(slices))


def _not_found(what: str, request: web.Request) -> web.Response:
    guid = request.match_info["guid"]
    return error_reply(404, f'there is no {what} "{guid}"; /api/work shows what was refused')
