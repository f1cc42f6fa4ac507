"""The cell's HTTP routes, with the statuses and bodies of the Go original."""

from collections.abc import Awaitable, Callable
from urllib.parse import quote_plus

from aiohttp import web
from aiohttp.typedefs import Handler

from rep.base.clock import monotonic_s
from rep.base.errors import RepError
from rep.cell import requests
from rep.cell.cell import Cell
from rep.cell.request_count import Tally
from rep.cell.state import cell_metrics
from rep.cell.work_body import decode_work
from rep.executor.errors import UnknownContainerError
from rep.lager.logger import Logger
from rep.model import gojson
from rep.model.auction import LRPUpdate
from rep.model.validation import InvalidDefinitionError
from rep.web.http import error_reply, go_reply, read_body, read_json, trace_id

Reset = Callable[[Logger], Awaitable[None]]

_INSTANCE = "lrps/{process_guid}/instances/{instance_guid}"


class CellRoutes:
    """Translates between HTTP and the functions of `requests`."""

    def __init__(self, cell: Cell, *, reset: Reset | None = None) -> None:
        """Only a simulated cell has a `reset`."""
        self._cell = cell
        self._reset = reset

    def securable(self) -> list[web.RouteDef]:
        """The routes for auctioneers and the BBS, which are served on `listen_addr_securable`."""
        counted = self._counted
        return [
            web.get("/state", counted("State", self._state), allow_head=False),
            web.post("/work", counted("Perform", self._work)),
            web.get(
                "/container_metrics",
                counted("ContainerMetrics", self._container_metrics),
                allow_head=False,
            ),
            web.post(f"/v1/{_INSTANCE}/stop", counted("StopLRPInstance", self._stop)),
            web.put(f"/v1/{_INSTANCE}", counted("UpdateLRPInstance", self._update)),
            web.put(f"/v2/{_INSTANCE}", counted("UpdateLRPInstance", self._update)),
            web.post("/v1/tasks/{task_guid}/cancel", counted("CancelTask", self._cancel)),
            web.post("/sim/reset", counted("Reset", self._sim_reset)),
        ]

    def admin(self) -> list[web.RouteDef]:
        """The routes for the cell's operator, which are served on `listen_addr`."""
        return [
            web.get("/ping", self._ping, allow_head=False),
            web.post("/evacuate", self._evacuate),
        ]

    def _counted(self, request_type: str, handler: Handler) -> Handler:
        """The handler, with its requests tallied if the cell sends metrics."""
        if not self._cell.executor.runtime.meter.delivery:
            return handler
        tally = self._cell.requests.by_type.setdefault(request_type, Tally())

        async def counting(request: web.Request) -> web.StreamResponse:
            tally.started += 1
            started_s, status = monotonic_s(), 500
            try:
                response = await handler(request)
                status = response.status
                return response
            finally:
                tally.longest_s = max(tally.longest_s, monotonic_s() - started_s)
                if status < 400 or status == 503:  # An unhealthy cell has still given its state.
                    tally.succeeded += 1
                else:
                    tally.failed += 1

        return counting

    def _logger(self, request: web.Request) -> Logger:
        """Opens the request's log session. As in Diego, every request takes a number."""
        # Diego's router shows path parameters as a query.
        params = sorted(request.match_info.items())
        query = "".join(f"%3A{name}={quote_plus(value)}&" for name, value in params)
        query += request.rel_url.raw_query_string
        url = request.rel_url.raw_path + (f"?{query}" if query else "")
        return requests.request_session(self._cell, request.method, url, trace_id(request))

    async def _state(self, request: web.Request) -> web.Response:
        _, healthy = requests.fetch_state(self._cell, self._logger(request))
        return go_reply(self._cell.encoded_state(), 200 if healthy else 503)

    async def _work(self, request: web.Request) -> web.Response:
        logger = requests.work_session(self._logger(request))
        work = await read_body(request, decode_work, logger)
        try:
            refused = await requests.perform_work(self._cell, work, logger, trace_id(request))
        except requests.WrongCellError:
            return web.Response(status=500)
        except InvalidDefinitionError as error:
            return error_reply(400, str(error))
        return go_reply(gojson.encode(refused))

    async def _container_metrics(self, request: web.Request) -> web.Response:
        cell, handler = self._cell, self._logger(request).session("container-metrics-handler")
        with handler.session("metrics-collection").span() as logger:
            containers = cell.executor.containers(logger)
            metrics = cell_metrics(containers, cell.metrics.samples, cell_id=cell.config.cell_id)
        return go_reply(gojson.encode(metrics))

    async def _stop(self, request: web.Request) -> web.Response:
        guid, logger = self._instance(request, "stop")
        try:
            await requests.stop_instance(self._cell, guid, logger, trace_id(request))
        except UnknownContainerError:
            return web.Response(status=500)
        return web.Response(status=202)

    async def _update(self, request: web.Request) -> web.Response:
        guid, logger = self._instance(request, "update")
        update = await read_json(request, LRPUpdate, logger)
        try:
            await requests.update_instance(self._cell, guid, update, logger)
        except UnknownContainerError:
            return web.Response(status=500)
        return web.Response(status=202)

    async def _cancel(self, request: web.Request) -> web.Response:
        guid = request.match_info["task_guid"]
        await requests.cancel_task(self._cell, guid, self._logger(request))
        return web.Response(status=202)

    async def _sim_reset(self, request: web.Request) -> web.Response:
        logger = self._logger(request).session("sim-reset")
        if self._reset is None:
            logger.error("failed-to-reset", RepError("not-a-simulation-rep"))
            return web.Response(status=500)
        await self._reset(logger)
        return web.Response()

    async def _ping(self, request: web.Request) -> web.Response:
        self._logger(request)
        return web.Response()

    async def _evacuate(self, request: web.Request) -> web.Response:
        self._logger(request)
        self._cell.evacuate()
        body = gojson.encode({"ping_path": "/ping"})
        return web.Response(status=202, body=body, content_type="application/json")

    def _instance(self, request: web.Request, verb: str) -> tuple[str, Logger]:
        """The guid of the instance that a request names, and its log session."""
        process_guid, guid = request.match_info["process_guid"], request.match_info["instance_guid"]
        return guid, requests.instance_session(self._logger(request), verb, process_guid, guid)
