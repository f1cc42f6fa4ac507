"""The handlers of `/v1/desired_lrp` and of the listings of desired LRPs."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import asdict, replace

from rep.bbs.embedded.auctions import volume_drivers
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.server.calls import Call, CallRequest, Created, Json, Listing, require_room
from rep.bbs.errors import RefusedError
from rep.bbs.wire import routes
from rep.bbs.wire.routes import Route
from rep.model import gojson
from rep.model.definitions import DesiredLRP, DesiredLRPUpdate, MetricTagValue, ModificationTag
from rep.model.layers import without_layers
from rep.model.masking import with_masked_files
from rep.store.protocol import Store

_LIST = Route("/v1/desired_lrps/list.r3", "DesiredLRPsRequest", "DesiredLRPsResponse")
_ROUTING_INFOS = _LIST._replace(path="/v1/desired_lrp_routing_infos/list")
_SCHEDULING_INFOS = Route(
    "/v1/desired_lrp_scheduling_infos/list",
    "DesiredLRPsRequest",
    "DesiredLRPSchedulingInfosResponse",
)
_SCHEDULING_INFO = Route(
    "/v1/desired_lrp_scheduling_infos/get_by_process_guid",
    "DesiredLRPByProcessGuidRequest",
    "DesiredLRPSchedulingInfoByProcessGuidResponse",
)


class DesiredCalls:
    def __init__(self, bbs: EmbeddedBBS, store: Store) -> None:
        self._bbs = bbs
        self._store = store

    def calls(self) -> list[Call]:
        write = partial(Call, writes=True, lrp_of=_guid_in)
        guid = ("process_guid",)
        return [
            Call(_LIST, self._list),
            Call(routes.DESIRED_LRP, self._get, guid),
            Call(_LIST.before_r3(), self._list_r2),
            Call(routes.DESIRED_LRP.before_r3(), self._get_r2, guid),
            Call(_ROUTING_INFOS, self._routing_infos),
            Call(_SCHEDULING_INFOS, self._scheduling_infos),
            Call(_SCHEDULING_INFO, self._scheduling_info, guid),
            write(_route("desire.r2", "DesireLRPRequest"), self._desire, ("desired_lrp",)),
            write(_route("update", "UpdateDesiredLRPRequest"), self._update, guid),
            write(_route("remove", "RemoveDesiredLRPRequest"), self._remove, guid),
        ]

    async def _list(self, request: CallRequest) -> Listing:
        return Listing("DesiredLRP", map(_with_source_id, self._of_apps(request.body)))

    async def _list_r2(self, request: CallRequest) -> Listing:
        lrps = map(_with_source_id, self._of_apps(request.body))
        return Listing("DesiredLRP", map(without_layers, lrps))

    async def _get_r2(self, request: CallRequest) -> Json:
        lrp = await self._bbs.desired_lrp(request.body["process_guid"])
        return {"desired_lrp": without_layers(_with_source_id(lrp))}

    async def _get(self, request: CallRequest) -> Json:
        lrp = await self._bbs.desired_lrp(request.body["process_guid"])
        return {"desired_lrp": _with_source_id(lrp)}

    async def _routing_infos(self, request: CallRequest) -> Listing:
        return Listing("DesiredLRP", map(_routing_info, self._matching(request.body)))

    async def _scheduling_infos(self, request: CallRequest) -> Listing:
        infos = map(_scheduling_info, self._matching(request.body))
        return Listing("DesiredLRPSchedulingInfo", infos)

    async def _scheduling_info(self, request: CallRequest) -> Json:
        lrp = await self._bbs.desired_lrp(request.body["process_guid"])
        return {"desired_lrp_scheduling_info": _scheduling_info(lrp)}

    async def _desire(self, request: CallRequest) -> Created:
        lrp = gojson.convert(request.body["desired_lrp"], DesiredLRP)
        require_room(self._store)
        self._bbs.desire_lrp(lrp, request.trace_id)
        return Created(partial(self._undo_desire, lrp.process_guid))

    def _undo_desire(self, guid: str) -> None:
        with suppress(RefusedError):
            self._bbs.remove_lrp(guid)

    async def _update(self, request: CallRequest) -> None:
        guid = request.body["process_guid"]
        update = gojson.convert(request.body.get("update", {}), DesiredLRPUpdate)
        if (update.instances or 0) > (await self._bbs.desired_lrp(guid)).instances:
            require_room(self._store)
        self._bbs.update_lrp(guid, update, request.trace_id)

    async def _remove(self, request: CallRequest) -> None:
        self._bbs.remove_lrp(request.body["process_guid"])

    def _of_apps(self, body: Json) -> Iterator[DesiredLRP]:
        """The LRPs to list in full. Also applies `app_guids`, the starts of process guids."""
        apps = tuple(body.get("app_guids") or ("",))
        found = [lrp for lrp in self._matching(body) if lrp.process_guid.startswith(apps)]
        return map(with_masked_files, found)

    def _matching(self, body: Json) -> list[DesiredLRP]:
        desired = self._bbs.desired
        guids = dict.fromkeys(body.get("process_guids", ())) or desired
        found = (desired[guid] for guid in guids if guid in desired)
        return [lrp for lrp in found if body["domain"] in ("", lrp.domain)]


def _guid_in(body: Json) -> str:
    return str(body.get("desired_lrp", body)["process_guid"])


def _route(name: str, request: str) -> Route:
    return Route(f"/v1/desired_lrp/{name}", request, "DesiredLRPLifecycleResponse")


def _with_source_id(lrp: DesiredLRP) -> DesiredLRP:
    """Fills in `metrics_guid` or the `source_id` tag, its newer name, from the other."""
    if source := lrp.metric_tags.get("source_id"):
        return replace(lrp, metrics_guid=lrp.metrics_guid or source.static)
    if lrp.metrics_guid:
        tags = lrp.metric_tags | {"source_id": MetricTagValue(static=lrp.metrics_guid)}
        return replace(lrp, metric_tags=tags)
    return lrp


def _routing_info(lrp: DesiredLRP) -> DesiredLRP:
    return DesiredLRP(
        process_guid=lrp.process_guid,
        domain=lrp.domain,
        log_guid=lrp.log_guid,
        instances=lrp.instances,
        routes=lrp.routes,
        modification_tag=lrp.modification_tag,
        metric_tags=lrp.metric_tags,
    )


def _scheduling_info(lrp: DesiredLRP) -> Json:
    placement = {"volume_placement": {"driver_names": volume_drivers(lrp)}}
    return asdict(lrp) | asdict(lrp.modification_tag or ModificationTag()) | placement
