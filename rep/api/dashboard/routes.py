"""Lists the dashboard's routes: its files, and a view under `/ui` for each kind of page."""

from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable

import msgspec
from aiohttp import web

from rep import __version__
from rep.api.addresses import Addresses
from rep.api.census import Census
from rep.api.dashboard.cells import CellViews
from rep.api.dashboard.departed import DepartedView
from rep.api.dashboard.events import latest
from rep.api.dashboard.files import HEADERS, Files
from rep.api.dashboard.lists import View
from rep.api.dashboard.placement import explained
from rep.api.dashboard.usage import usage_view
from rep.api.dashboard.workloads import WorkloadViews
from rep.api.history import History
from rep.api.usage import UsageMeter
from rep.cluster.core import Cluster


def dashboard_routes(
    cluster: Cluster, history: History, census: Census, meter: UsageMeter, addresses: Addresses
) -> list[web.RouteDef]:
    bbs, files, cells = cluster.bbs, Files(), CellViews(cluster.members, cluster.bbs)
    workloads = WorkloadViews(bbs, census, addresses)
    about = {"backend": cluster.config.backend, "version": __version__, "bare": bbs.bare}

    def route(name: str, view: Callable[[web.Request], View | Awaitable[View]]) -> web.RouteDef:
        async def handler(request: web.Request) -> web.Response:
            found = view(request)
            shown = await found if isawaitable(found) else found
            now_ms = cluster.clock() // 10**6
            shown["cluster"] = {**about, "now_ms": now_ms, "stopping": cluster.closing}
            body = msgspec.json.encode(shown)
            return web.Response(body=body, content_type="application/json", headers=HEADERS)

        return web.get(f"/ui/{name}", handler)

    return [
        web.get("/", files.serve),
        web.get("/ui/static/{name:.+}", files.serve),
        route("cluster", lambda _: {}),
        route("overview", lambda _: {"cells": cells.overview(), "workloads": workloads.overview()}),
        route("cells", cells.listing),
        route("cell", cells.one),
        route("workloads", workloads.listing),
        route("workload", workloads.one),
        route("instances", workloads.instances),
        route("usage", partial(usage_view, meter)),
        route("departed", DepartedView(cluster, history).since),
        route("events", partial(latest, history)),
        route("placement", partial(explained, cluster.auctioneer)),
    ]
