"""The routes that ask the built-in auctioneer: explanations, plans and plug-ins."""

from aiohttp import web

from rep.api.outside import outside_wait
from rep.api.records import missing
from rep.api.replies import APIError, json_reply, number, read_body
from rep.auctioneer.auctioneer import Auctioneer
from rep.bbs.errors import ResourceNotFoundError
from rep.cluster.core import Cluster
from rep.model.api import PlanRequest


def placement_routes(cluster: Cluster) -> list[web.RouteDef]:
    def auctioneer() -> Auctioneer:
        if cluster.auctioneer is None:
            raise APIError(409, "this needs the built-in auctioneer; leave out --auctioneer")
        return cluster.auctioneer

    async def explain(request: web.Request) -> web.Response:
        guid, index = request.match_info["guid"], number(request, "index")
        if wait := outside_wait(cluster, guid, is_task=guid not in cluster.bbs.desired):
            raise APIError(409, f"{guid} is {wait}. Only the built-in auctioneer can say more")
        try:
            return json_reply(await auctioneer().explain(guid, index))
        except ResourceNotFoundError:
            if guid in cluster.bbs.desired:
                which = "" if index is None else f" {index}"
                raise APIError(404, f'"{guid}" has no instance{which}') from None
            raise missing(cluster.bbs, "task or LRP", guid) from None

    async def plan(request: web.Request) -> web.Response:
        wanted = await read_body(request, PlanRequest)
        return json_reply(await auctioneer().plan([*wanted.lrps, *wanted.tasks]))

    async def plugins(_request: web.Request) -> web.Response:
        return json_reply(auctioneer().plugins)

    async def reload_plugins(_request: web.Request) -> web.Response:
        return json_reply(await auctioneer().load_plugins())

    return [
        web.get("/api/explain/{guid}", explain),
        web.post("/api/plan", plan),
        web.get("/api/plugins", plugins),
        web.post("/api/plugins/reload", reload_plugins),
    ]
