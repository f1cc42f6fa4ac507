"""The handlers of `/v1/actual_lrps` and `/v1/actual_lrp_groups`."""

from functools import partial

from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.server.calls import Call, CallRequest, Json, Listing
from rep.bbs.embedded.server.groups import groups
from rep.bbs.errors import ResourceNotFoundError
from rep.bbs.wire import routes
from rep.bbs.wire.routes import Route
from rep.model import gojson
from rep.model.records import (
    EVACUATING,
    ORDINARY,
    ActualLRPInstanceKey,
    ActualLRPKey,
    ActualLRPStart,
)

_KEY, _INSTANCE = "actual_lrp_key", "actual_lrp_instance_key"
_FAIL = Route("/v1/actual_lrps/fail", "FailActualLRPRequest", "ActualLRPLifecycleResponse")
_RETIRE = Route("/v1/actual_lrps/retire", "RetireActualLRPRequest", "ActualLRPLifecycleResponse")
_OF_PROCESSES = Route(
    "/v1/actual_lrps/list_by_process_guids", "ActualLRPsByProcessGuidsRequest", "ActualLRPsResponse"
)
_GROUPS = Route("/v1/actual_lrp_groups/list", "ActualLRPGroupsRequest", "ActualLRPGroupsResponse")
_GROUPS_OF = Route(
    "/v1/actual_lrp_groups/list_by_process_guid",
    "ActualLRPGroupsByProcessGuidRequest",
    "ActualLRPGroupsResponse",
)
_GROUP = Route(
    "/v1/actual_lrp_groups/get_by_process_guid_and_index",
    "ActualLRPGroupByProcessGuidAndIndexRequest",
    "ActualLRPGroupResponse",
)


class InstanceCalls:
    def __init__(self, bbs: EmbeddedBBS) -> None:
        self._bbs = bbs

    def calls(self) -> list[Call]:
        write = partial(Call, writes=True)
        keeping = partial(write, on_error={"keep_container": True})
        keys = (_KEY, _INSTANCE)
        running = (*keys, "actual_lrp_net_info")
        return [
            Call(routes.ACTUAL_LRPS, self._list),
            Call(_OF_PROCESSES, self._of_processes, ("process_guids",)),
            Call(_GROUPS, self._groups),
            Call(_GROUPS_OF, self._groups, ("process_guid",)),
            Call(_GROUP, self._group, ("process_guid", "index")),
            write(routes.CLAIM_LRP, self._claim, ("process_guid", _INSTANCE)),
            write(routes.START_LRP, self._start, running),
            write(routes.START_LRP.before_r1(), self._start, running),
            write(routes.CRASH_LRP, self._crash, keys),
            write(_FAIL, self._fail, (_KEY, "error_message")),
            write(routes.REMOVE_LRP, self._remove, ("process_guid", "index")),
            write(_RETIRE, self._retire, (_KEY,)),
            keeping(routes.EVACUATE_CLAIMED, self._evacuate_claimed, keys),
            keeping(routes.EVACUATE_RUNNING, self._evacuate_running, running),
            keeping(routes.EVACUATE_RUNNING.before_r1(), self._evacuate_running, running),
            write(routes.EVACUATE_STOPPED, self._evacuate_stopped, keys),
            write(routes.EVACUATE_CRASHED, self._crash, (*keys, "error_message")),
            write(routes.REMOVE_EVACUATING, self._remove_evacuating, keys),
        ]

    async def _list(self, request: CallRequest) -> Listing:
        return Listing("ActualLRP", self._bbs.actual_lrps(**request.body))

    async def _of_processes(self, request: CallRequest) -> Listing:
        guids = filter(None, dict.fromkeys(request.body["process_guids"]))  # "" would match all.
        found = [each for guid in guids for each in self._bbs.actual_lrps(process_guid=guid)]
        return Listing("ActualLRP", found)

    async def _groups(self, request: CallRequest) -> Listing:
        return Listing("ActualLRPGroup", groups(self._bbs.actual_lrps(**request.body)))

    async def _group(self, request: CallRequest) -> Json:
        for group in groups(self._bbs.actual_lrps(**request.body)):
            return {"actual_lrp_group": group}
        raise ResourceNotFoundError

    async def _claim(self, request: CallRequest) -> None:
        await self._bbs.claim_actual_lrp(self._key_by_index(request.body), _instance(request))

    async def _start(self, request: CallRequest) -> None:
        await self._bbs.start_actual_lrp(_key(request), _instance(request), _start(request.body))

    async def _crash(self, request: CallRequest) -> None:
        await self._bbs.crash_actual_lrp(
            _key(request), _instance(request), request.body["error_message"]
        )

    async def _fail(self, request: CallRequest) -> None:
        self._bbs.fail_actual_lrp(_key(request), request.body["error_message"])

    async def _remove(self, request: CallRequest) -> None:
        """Removes the instance that is named or, if none is, the one that holds the index."""
        key = self._key_by_index(request.body)
        if _INSTANCE in request.body:
            await self._bbs.remove_actual_lrp(key, _instance(request))
        else:
            await self._bbs.remove_actual_lrp(key, self._holder(key, ORDINARY))

    async def _retire(self, request: CallRequest) -> None:
        self._bbs.retire_actual_lrp(_key(request))

    async def _evacuate_claimed(self, request: CallRequest) -> None:
        await self._bbs.evacuate_claimed_actual_lrp(_key(request), _instance(request))

    async def _evacuate_running(self, request: CallRequest) -> Json:
        report = (_key(request), _instance(request), _start(request.body))
        return {"keep_container": await self._bbs.evacuate_running_actual_lrp(*report)}

    async def _evacuate_stopped(self, request: CallRequest) -> None:
        await self._bbs.evacuate_stopped_actual_lrp(_key(request), _instance(request))

    async def _remove_evacuating(self, request: CallRequest) -> None:
        key, instance = _key(request), _instance(request)
        if self._holder(key, EVACUATING) != instance:
            raise ResourceNotFoundError
        await self._bbs.remove_evacuating_actual_lrp(key, instance)

    def _holder(self, key: ActualLRPKey, presence: str) -> ActualLRPInstanceKey:
        for actual in self._bbs.actual_lrps(process_guid=key.process_guid, index=key.index):
            if actual.presence == presence:
                return actual.instance_key
        raise ResourceNotFoundError

    def _key_by_index(self, body: Json) -> ActualLRPKey:
        desired = self._bbs.desired.get(body["process_guid"])
        return ActualLRPKey(body["process_guid"], body["index"], desired.domain if desired else "")


def _key(request: CallRequest) -> ActualLRPKey:
    return ActualLRPKey(**request.body[_KEY])


def _instance(request: CallRequest) -> ActualLRPInstanceKey:
    return ActualLRPInstanceKey(**request.body[_INSTANCE])


def _start(body: Json) -> ActualLRPStart:
    # A cell that says nothing is routable. The bridge leaves out a `Routable` that is false.
    routable = body["OptionalRoutable"]
    report = body | {
        "net_info": body["actual_lrp_net_info"],
        "internal_routes": body.get("actual_lrp_internal_routes"),
        "routable": routable is None or "Routable" in routable,
    }
    return gojson.convert(report, ActualLRPStart)
