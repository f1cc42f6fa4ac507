"""The routes of `rep serve`: the cell's own, and the part of `/api` that needs no cluster."""

from aiohttp import web

from rep.agent.standalone import Standalone
from rep.api.faults import fault_routes
from rep.api.output import OutputRoutes
from rep.api.records import RecordRoutes
from rep.cell.routes import CellRoutes


def single_cell_routes(standalone: Standalone) -> list[web.RouteDef]:
    cell, plane = standalone.cell, standalone.plane
    return [
        *standalone.cell_routes(),
        *CellRoutes(cell).admin(),
        *RecordRoutes(plane.bbs, plane.work).routes(),
        *OutputRoutes(plane.bbs, plane.output).routes(),
        *fault_routes(standalone.faults, {cell.config.cell_id: cell.config.zone}),
    ]
