"""Stands between an auctioneer and the cluster's routes: records its requests, and sets traps."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from rep.bbs.embedded import events
from rep.bbs.wire import bridge
from rep.cell.work_body import decode_work
from rep.conformance.record import Job, Record, named, quoted
from rep.conformance.results import Exchange
from rep.model import gojson
from rep.model.auction import CellState, Item
from rep.web.http import go_reply

_Watcher = Callable[[Handler, web.Request, Record, Exchange], Awaitable[web.StreamResponse]]


class Tap:
    """Wraps the routes that an auctioneer calls, and writes each call to the trial's `record`."""

    def __init__(self) -> None:
        self._open: dict[object, tuple[web.Request, Exchange]] = {}
        """The requests that are being answered, by the asyncio task of each."""
        self.reset()

    def reset(self) -> None:
        """Begins a new record, with no traps."""
        self.record = Record()
        self.traps: list[Callable[[str, list[Job] | None], None]] = []
        """Each is called just before a cell answers, with its id and, for `/work`, the jobs."""
        self.drivers: dict[str, tuple[str, ...]] = {}
        """The volume drivers that each cell claims in its state. The cell has none of them."""

    def wrap(self, route: web.RouteDef) -> web.RouteDef:
        watchers: dict[str, _Watcher] = {
            "/cells/{cell_id}/state": self._state,
            "/cells/{cell_id}/work": self._work,
            "/v1/actual_lrps/fail": self._report,
            "/v1/tasks/reject": self._report,
        }
        if route.path not in watchers:
            return route
        handler = partial(self._watch, watchers[route.path], route.handler)
        return web.RouteDef(route.method, route.path, handler, route.kwargs)

    def hang_up(self) -> None:
        """Cuts the requests that still wait for a cell, to free an auctioneer with no time-out."""
        for request, _ in self._open.values():
            if request.transport:
                request.transport.abort()

    def on_event(self, event: events.Event) -> None:
        """Notes the BBS's records of failed auctions. It runs inside the request that makes one."""
        match event:
            case events.ActualLRPInstanceChanged(_, lrp) if lrp.placement_error:
                job, reason = Job(lrp.process_guid, lrp.index), lrp.placement_error
            case events.TaskChanged(_, task) if task.rejection_reason:
                job, reason = Job(task.task_guid, None), task.rejection_reason
            case _:
                return
        if job in self.record.offers and (reporting := self._open.get(asyncio.current_task())):
            reporting[1].sent = f'{job}: "{quoted(reason)}"'
            self.record.concerns(reporting[1], [job])
            self.record.reported.add(job)

    async def _watch(
        self, watcher: _Watcher, handler: Handler, request: web.Request
    ) -> web.StreamResponse:
        record, task = self.record, asyncio.current_task()
        exchange = record.begin("auctioneer", request.method, request.path)
        self._open[task] = request, exchange
        try:
            reply = await watcher(handler, request, record, exchange)
            if request.transport is None or request.transport.is_closing():
                exchange.answer += ", but the connection was cut before the reply"
            else:
                exchange.status = reply.status
            return reply
        finally:
            del self._open[task]
            record.changed.set()

    async def _state(
        self, handler: Handler, request: web.Request, record: Record, exchange: Exchange
    ) -> web.StreamResponse:
        cell_id = request.match_info["cell_id"]
        record.concerns(exchange, [cell_id])
        self._spring(cell_id, None)
        reply = await handler(request)
        body = _body(reply)
        try:
            state = gojson.decode(body, CellState)
        except gojson.DecodeError:
            start = quoted(body[:60].decode(errors="replace").strip())
            exchange.answer = f"not a state: {start}" if start else ""
            return reply
        if drivers := self.drivers.get(cell_id):
            state = replace(state, volume_drivers=drivers)
            reply = go_reply(gojson.encode_verbatim(state), reply.status)
        exchange.answer = _describe(state, cell_id)
        return reply

    async def _work(
        self, handler: Handler, request: web.Request, record: Record, exchange: Exchange
    ) -> web.StreamResponse:
        cell_id = request.match_info["cell_id"]
        try:
            items = _items(await request.read())
        except gojson.DecodeError as error:
            exchange.answer, exchange.shows_why = quoted(str(error)), True
            return web.Response(status=400)
        jobs = [Job.of(item) for item in items]
        exchange.sent = named(jobs) or "nothing"
        record.concerns(exchange, (job for job in jobs if job in record.offers))
        offers = [record.offer(cell_id, item) for item in items]
        self._spring(cell_id, jobs)
        reply = await handler(request)
        if reply.status != 200:
            exchange.answer = "nothing taken"
            for offer in offers:
                offer.outcome = "failed"
            return reply
        refused = Counter(Job.of(item) for item in _items(_body(reply)))
        exchange.answer = f"refused {named(refused)}" if refused else "all taken"
        for job, offer in zip(jobs, offers, strict=True):
            # Counted, since a request may hold a job twice and have one of them refused.
            offer.outcome = "refused" if refused[job] > 0 else "taken"
            refused[job] -= 1
        return reply

    async def _report(
        self, handler: Handler, request: web.Request, record: Record, exchange: Exchange
    ) -> web.StreamResponse:
        reply = await handler(request)
        exchange.answer = "recorded"
        # The two routes' replies are alike: each has only an error.
        if error := bridge.decode("TaskLifecycleResponse", _body(reply)).get("error"):
            exchange.answer, exchange.shows_why = f"not recorded: {quoted(error['message'])}", True
        return reply

    def _spring(self, cell_id: str, jobs: list[Job] | None) -> None:
        for trap in self.traps:
            trap(cell_id, jobs)


def _body(reply: web.StreamResponse) -> bytes:
    return reply.body if isinstance(reply, web.Response) and isinstance(reply.body, bytes) else b""


def _items(body: bytes) -> list[Item]:
    work = decode_work(body)
    return [*(work.lrps or ()), *(work.tasks or ())]


def _describe(state: CellState, cell_id: str) -> str:
    """What bears on placement in a cell's state."""
    free = state.available_resources
    facts = {
        "zone": state.zone,
        "cell_id": "" if state.cell_id == cell_id else state.cell_id,
        "stacks": "+".join(state.rootfs_providers["preloaded"]["set"]),
        "providers": "docker" if "docker" in state.rootfs_providers else "",
        "tags": "+".join(state.placement_tags or ()),
        "optional tags": "+".join(state.optional_placement_tags or ()),
        "drivers": "+".join(state.volume_drivers),
    }
    parts = [
        f"free {free.memory_mb} MB, {free.disk_mb} MB disk, {free.containers} containers",
        *(f"{name} {value}" for name, value in facts.items() if value),
        *(["evacuating"] if state.evacuating else []),
    ]
    return "; ".join(parts)
