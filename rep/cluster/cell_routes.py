"""Every cell's own routes under `/cells/{cell_id}`, as one set however many cells there are."""

from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from rep.agent.auction_faults import delay_request, faulty_reply
from rep.agent.sim_routes import empty_cell, sim_routes
from rep.backends.sim import SimBackend
from rep.cell.cell import Cell
from rep.cell.routes import CellRoutes
from rep.cluster.core import Cluster
from rep.cluster.members import Member
from rep.lager.logger import Logger
from rep.web.http import error_reply

_Handlers = dict[tuple[str, str], Handler]


def cell_routes(cluster: Cluster) -> list[web.RouteDef]:
    known: dict[str, tuple[Cell, _Handlers]] = {}

    async def dispatch(route: tuple[str, str], request: web.Request) -> web.StreamResponse:
        # Popped, so that the cell does not log it among its routes' parameters.
        cell_id = request.match_info.pop("cell_id")
        if (member := cluster.members.get(cell_id)) is None:
            return error_reply(404, f'there is no cell "{cell_id}"')
        machine = cluster.cells.machines.get(cell_id)
        if machine and not await delay_request(route[1], machine):
            return web.Response(status=500)
        if (cell := member.cell) is None:
            return error_reply(503, f"{cell_id} is away")
        if cell_id not in known or known[cell_id][0] is not cell:
            routes = _routes_of(member, cell)
            known[cell_id] = cell, {(each.method, each.path): each.handler for each in routes}
        handler = known[cell_id][1][route]
        if machine:
            return await faulty_reply(route[1], handler, request, cell, machine)
        return await handler(request)

    first = next(iter(cluster.members.values()))
    assert first.cell
    return [
        web.RouteDef(
            each.method,
            "/cells/{cell_id}" + each.path,
            partial(dispatch, (each.method, each.path)),
            each.kwargs,
        )
        for each in _routes_of(first, first.cell)
    ]


def _routes_of(member: Member, cell: Cell) -> list[web.RouteDef]:
    backend = member.world.backend
    if isinstance(backend, SimBackend):
        routes = CellRoutes(cell, reset=partial(_reset, cell))
        return [*routes.securable(), *routes.admin(), *sim_routes(cell, backend)]
    routes = CellRoutes(cell)
    return [*routes.securable(), *routes.admin()]


async def _reset(cell: Cell, logger: Logger) -> None:
    """Empties the cell. The BBS then hears that it has lost its work."""
    await empty_cell(cell, logger)
    cell.bulker.sync_now()
