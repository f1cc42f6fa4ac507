"""`/api/versions` lists a workload's versions. `desires` has the route that rolls one back."""

from aiohttp import web

from rep.api.records import missing
from rep.api.replies import list_reply
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.cluster.core import Cluster
from rep.cluster.versions import Entry, Key
from rep.model.urls import without_credentials
from rep.model.versions import Version, VersionState

_MAX_REASON = 300


class VersionRoutes:
    def __init__(self, cluster: Cluster) -> None:
        self._bbs = cluster.bbs
        self._versions = cluster.versions

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/versions/{guid}", self._list)]

    async def _list(self, request: web.Request) -> web.StreamResponse:
        key = find_workload(self._bbs, request)
        newest, standby = self._versions.newest(key), self._versions.standby_number(key)
        assert newest is not None
        if newest.lrp and not newest.lrp.instances:
            standby = None
        rows = [_row(newest, self._state_of_newest(key, newest))]
        for entry in self._versions.earlier(key):
            state: VersionState = "good" if entry.good else "failed" if entry.failure else "skipped"
            rows.append(_row(entry, "serving" if entry.tag.number == standby else state))
        return await list_reply(request, rows)

    def _state_of_newest(self, key: Key, entry: Entry) -> VersionState:
        if entry.failure:
            return "failed"
        if entry.good or (entry.lrp and (self._bbs.bare or not entry.lrp.instances)):
            return "current"
        return "waiting" if self._bbs.awaited(key.guid, is_task=key.kind == "task") else "starting"


def find_workload(bbs: EmbeddedBBS, request: web.Request) -> Key:
    """The LRP that the path names, or else the task."""
    if (guid := request.match_info["guid"]) in bbs.desired:
        return Key("lrp", guid)
    if guid in bbs.tasks:
        return Key("task", guid)
    raise missing(bbs, "task or LRP", guid)


def _row(entry: Entry, state: VersionState) -> Version:
    return Version(
        number=entry.tag.number,
        applied_at=entry.tag.applied_at,
        state=state,
        reason=entry.failure.partition("\n")[0][:_MAX_REASON] if state == "failed" else "",
        rootfs=without_credentials(entry.definition.rootfs),
        image_id=entry.tag.pins.image_id,
        changes=entry.tag.changes,
        rollback_of=entry.tag.rollback_of,
    )
