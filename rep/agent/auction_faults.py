"""How a simulated cell's faults show in its answers to `/state` and `/work`."""

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from rep.backends.sim import SimWorld
from rep.cell.cell import Cell
from rep.cell.work_body import decode_work
from rep.lager.render import silent_logger
from rep.model import gojson
from rep.model.auction import CellState
from rep.web.http import go_reply, read_body

REFUSAL = "injected fault: refuse-work"
_LIES = frozenset(("stale-state", "wrong-cell-id", "garbage-state"))


def distorted(state: CellState, machine: SimWorld) -> CellState:
    """The state that the cell reports, which `stale-state` and `wrong-cell-id` falsify."""
    if machine.strikes("stale-state"):
        free = state.total_resources
        state = replace(
            state, available_resources=free, lrps=[], tasks=[], starting_container_count=0
        )
    if machine.strikes("wrong-cell-id"):
        state = replace(state, cell_id=f"not-{state.cell_id}")
    return state


async def delay_request(path: str, machine: SimWorld) -> bool:
    """Waits as long as the route should take. Returns False if it is then to answer 500."""
    if path == "/state":
        return await machine.answers_state()
    return path != "/work" or await machine.answers_work()


async def faulty_reply(
    path: str, handler: Handler, request: web.Request, cell: Cell, machine: SimWorld
) -> web.StreamResponse:
    """Answers a request that `delay_request` has let through. `handler` is the honest route."""
    if path == "/state" and not _LIES.isdisjoint(machine.faults):
        return _falsified(await handler(request), machine)
    if path != "/work":
        return await handler(request)
    if machine.strikes("refuse-work"):
        work = await read_body(request, decode_work, silent_logger())
        return go_reply(gojson.encode(cell.refuse(work, REFUSAL)))
    lost = machine.strikes("lose-work-reply")
    reply = await handler(request)
    if lost and request.transport:
        request.transport.abort()
    return reply


def _falsified(honest: web.StreamResponse, machine: SimWorld) -> web.Response:
    assert isinstance(honest, web.Response)
    assert isinstance(honest.body, bytes)
    body = gojson.encode_verbatim(distorted(gojson.decode(honest.body, CellState), machine))
    if strikes := machine.strikes("garbage-state"):
        forms = (
            body[: strikes.rng.randrange(1, len(body))],
            b"<html><body><h1>Service Unavailable</h1></body></html>",
            body.replace(b'":', b'"='),
        )
        # In turn, so that any three requests meet every form.
        body = forms[(strikes.seed + strikes.struck - 1) % len(forms)]
    return go_reply(body, honest.status)
