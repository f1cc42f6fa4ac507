"""`/api/faults`: injects faults into simulated cells, lists them, and clears them."""

from collections.abc import Mapping
from typing import Any

from aiohttp import web

from rep.agent.faults import ActiveFault, Faults, NoSuchCellError, select_cells
from rep.api.replies import APIError, list_reply, read_body
from rep.config.files import typed
from rep.model.profile import AimedFault


def fault_routes(faults: Faults | None, zones: Mapping[str, str]) -> list[web.RouteDef]:
    """Returns the routes. `zones` is by cell id. `faults` is None where the cells are real."""

    async def handle(request: web.Request) -> web.StreamResponse:
        if faults is None:
            raise APIError(409, "only simulated cells take faults: start with --backend sim")
        try:
            found = await _act(request, faults, zones)
        except NoSuchCellError as error:
            raise APIError(404, str(error)) from error
        return await list_reply(request, [each.view() for each in found])

    return [web.route(method, "/api/faults", handle) for method in ("GET", "POST", "DELETE")]


async def _act(request: web.Request, faults: Faults, zones: Mapping[str, str]) -> list[ActiveFault]:
    """Does what the request's method asks, and returns the faults injected, found or cleared."""
    if request.method == "POST":
        fault = typed(await read_body(request, dict[str, Any]), AimedFault)
        return [faults.inject(cell, fault) for cell in select_cells(zones, fault.cells, fault.zone)]
    query = request.query
    found = faults.in_force(select_cells(zones, query.get("cells", "*"), query.get("zone", "")))
    found = [each for each in found if query.get("kind") in (None, each.fault.kind)]
    if request.method == "DELETE":
        for each in found:
            faults.clear(each)
    return found
