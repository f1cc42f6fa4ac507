"""A simulated cell on its own: the routes by which a test steers it, and how faults show."""

import asyncio
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta, Struct

from rep.agent.auction_faults import delay_request, faulty_reply
from rep.backends.sim import SimBackend, SimWorld
from rep.cell.cell import Cell
from rep.cell.cleanup import delete_all
from rep.executor.container import State
from rep.lager.logger import Logger
from rep.model import gojson
from rep.web.http import error_reply

_START_TIMEOUT_S = 5
_POLL_S = 0.01


class _Ending(Struct):
    """The body of `/sim/end`: how a held process is to exit."""

    exit_status: Annotated[int, Meta(ge=0, le=255)] = 0
    result: str = ""


class LoneHost:
    """The `Hosts` of a process's only cell, which cannot be cut off or restarted."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    def is_leaving(self, cell_id: str) -> bool:
        return self._cell.evacuating.is_set()

    async def cut_off(self, cell_id: str) -> None:
        pass

    async def drain(self, cell_id: str) -> None:
        self._cell.evacuate()
        await self._cell.ended.wait()

    async def restart(self, cell_id: str) -> None:
        pass


def with_faults(route: web.RouteDef, cell: Cell, machine: SimWorld) -> web.RouteDef:
    """A route that fails, lies or is slow as the machine's faults say."""

    async def handle(request: web.Request) -> web.StreamResponse:
        if "vanish" in machine.faults:
            return error_reply(503, "the cell has vanished")
        if not await delay_request(route.path, machine):
            return web.Response(status=500)
        return await faulty_reply(route.path, route.handler, request, cell, machine)

    return web.route(route.method, route.path, handle, **route.kwargs)


async def empty_cell(cell: Cell, logger: Logger) -> None:
    """Deletes every container, for `/sim/reset`."""
    while containers := cell.executor.containers():
        await delete_all(cell.executor, containers, logger)


def sim_routes(cell: Cell, backend: SimBackend) -> list[web.RouteDef]:
    """`POST /sim/end/{guid}`, which ends a process that `SIM_HOLD` keeps running."""

    async def end(request: web.Request) -> web.Response:
        guid = request.match_info["guid"]
        try:
            body = gojson.decode(await request.read() or b"{}", dict[str, Any])
            ending = gojson.convert(body, _Ending, known_keys_only=True)
        except gojson.DecodeError as error:
            return error_reply(400, str(error))
        container = cell.executor.find(guid)
        if container is None:
            return error_reply(404, f'there is no container "{guid}"')
        # The caller may be ahead of the container's start.
        for _ in range(round(_START_TIMEOUT_S / _POLL_S)):
            if container.state is State.COMPLETED:
                break
            if backend.end(guid, status=ending.exit_status, result=ending.result.encode()):
                return web.Response(status=202)
            await asyncio.sleep(_POLL_S)
        return error_reply(409, f'no process is held in "{guid}"; set SIM_HOLD in its env')

    return [web.post("/sim/end/{guid}", end)]
