"""Puts the dashboard's parts together, and routes to them."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from itertools import islice

import msgspec
from aiohttp import web
from msgspec.structs import asdict

from rep import __version__
from rep.base.clock import Clock
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.errors import ResourceNotFoundError
from rep.cell.http import error_reply
from rep.cluster.dashboard.cells import CellViews, Member
from rep.cluster.dashboard.census import Census
from rep.cluster.dashboard.files import HEADERS, Files
from rep.cluster.dashboard.history import MAX_EVENTS_EACH, History
from rep.cluster.dashboard.query import PAGE_SIZE, BadQueryError, NotFoundError, Query, View
from rep.cluster.dashboard.workloads import Hostnames, WorkloadViews
from rep.model.explanation import Explanation

Explain = Callable[[str, int | None], Awaitable[Explanation]]


class Dashboard:
    """`explain` is the built-in auctioneer's, if that is the one in use."""

    def __init__(
        self,
        *,
        bbs: EmbeddedBBS,
        members: Mapping[str, Member],
        explain: Explain | None,
        hostnames: Hostnames,
        backend: str,
        clock: Clock,
    ) -> None:
        census, self._history = Census(bbs), History(clock)
        bbs.listen(census.note)
        bbs.listen(self._history.note)
        self._cells = CellViews(members)
        self._workloads = WorkloadViews(bbs, census, hostnames)
        self._explain = explain
        self._clock = clock
        self._about = {"backend": backend, "version": __version__, "bare": bbs.bare}

    def routes(self) -> list[web.RouteDef]:
        files = Files()
        return [
            web.get("/", files.serve),
            web.get("/ui/static/{name:.+}", files.serve),
            self._view("overview", self._overview),
            self._view("cells", self._cells.listing),
            self._view("cell", self._cells.one),
            self._view("workloads", self._workloads.listing),
            self._view("workload", self._workloads.one),
            self._view("instances", self._workloads.instances),
            self._view("events", self._events),
            self._view("placement", self._placement),
        ]

    def _view(self, name: str, view: Callable[[Query], View | Awaitable[View]]) -> web.RouteDef:
        async def handler(request: web.Request) -> web.Response:
            try:
                found = view(Query(request.query))
                shown = await found if isawaitable(found) else found
            except (BadQueryError, NotFoundError) as error:
                return error_reply(404 if isinstance(error, NotFoundError) else 400, str(error))
            about = {**self._about, "now_ms": self._clock() // 10**6}
            body = msgspec.json.encode({**shown, "cluster": about})
            return web.Response(body=body, content_type="application/json", headers=HEADERS)

        return web.get(f"/ui/{name}", handler)

    def _overview(self, _query: Query) -> View:
        return {"cells": self._cells.overview(), "workloads": self._workloads.overview()}

    def _events(self, query: Query) -> View:
        """The newest first, from the one numbered `until` back."""
        guid, cell, until = query["guid"], query["cell"], query.number("until")
        limit = min(query.number("limit") or PAGE_SIZE, MAX_EVENTS_EACH)
        found = (
            each
            for each in reversed(
                self._history.of(query["kind"], guid) if guid else self._history.all
            )
            if (until is None or each.number <= until)
            and cell in ("", each.cell)
            and query.matches(each.guid, each.state, each.cell, each.detail)
        )
        rows = list(islice(found, limit + 1))
        return {"rows": rows[:limit], "older": rows[limit].number if len(rows) > limit else None}

    async def _placement(self, query: Query) -> View:
        if self._explain is None:
            raise NotFoundError("only the built-in auctioneer explains its placements")
        try:
            found = await self._explain(query["guid"], query.number("index"))
        except ResourceNotFoundError:
            raise NotFoundError("there is no such instance to explain") from None
        named = [
            each for each in found.cells if query.matches(each.cell_id, each.zone, each.reason)
        ]
        cells = [each for each in named if query["state"] in ("", each.verdict)]
        return asdict(found) | {
            "instances": None,
            "cells": query.page(cells, asdict),
            "states": Counter(each.verdict for each in named),
            "columns": next((each.checks for each in found.cells if each.checks), ()),
            "considered": len(found.cells),
        }
