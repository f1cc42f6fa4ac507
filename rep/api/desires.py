"""The routes that create, change and remove tasks and LRPs.

To "desire" is Diego's word for creating one. To "apply" creates it or brings it up to date.
"""

from aiohttp import web
from msgspec.structs import replace

from rep.api.applying import Applying
from rep.api.apps import on_its_app
from rep.api.records import UNFINISHED, RecordRoutes, find_lrp, find_task
from rep.api.replies import (
    APIError,
    D,
    flag,
    json_reply,
    lrp_reply,
    number,
    read_body,
)
from rep.api.versions import find_workload
from rep.api.volumes import require_mountable
from rep.cluster.core import Cluster
from rep.model.apps import app_of
from rep.model.definitions import DesiredLRP, DesiredLRPUpdate
from rep.model.masking import masked
from rep.model.placement import stored_rules
from rep.model.records import ActualLRPKey, Task
from rep.store.protocol import StoreError


class DesireRoutes:
    def __init__(self, cluster: Cluster, records: RecordRoutes, applying: Applying) -> None:
        self._cluster = cluster
        self._bbs = cluster.bbs
        self._records = records
        self._applying = applying

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/tasks", self._desire_task),
            web.put("/api/tasks/{guid}", self._apply_task),
            web.delete("/api/tasks/{guid}", self._delete_task),
            web.post("/api/tasks/{guid}/cancel", self._cancel_task),
            web.post("/api/tasks/{guid}/remove", self._remove_finished_task),
            web.post("/api/tasks/{guid}/restart", self._restart_task),
            web.post("/api/lrps", self._desire_lrp),
            web.put("/api/lrps/{guid}", self._apply_lrp),
            web.patch("/api/lrps/{guid}", self._update_lrp),
            web.delete("/api/lrps/{guid}", self._remove_lrp),
            web.post("/api/lrps/{guid}/restart", self._restart_lrp),
            web.delete("/api/lrps/{guid}/instances/{index}", self._stop_instance),
            web.post("/api/versions/{guid}/rollback", self._roll_back),
        ]

    async def _desire_task(self, request: web.Request) -> web.Response:
        task, tag = on_its_app(await read_body(request, Task), self._bbs)
        await self._applying.admit(task)
        self._applying.require_store()
        self._bbs.desire_task(task, strict=True, tag=tag)
        return await self._committed(masked(self._bbs.tasks[task.task_guid]), 201)

    async def _apply_task(self, request: web.Request) -> web.Response:
        return await self._apply(
            request, _named(await read_body(request, Task), "task_guid", request)
        )

    async def _restart_task(self, request: web.Request) -> web.Response:
        self._applying.run_again(task := self._finished_task(request))
        return await self._committed(masked(self._bbs.tasks[task.task_guid]), 202)

    async def _delete_task(self, request: web.Request) -> web.Response:
        if find_task(self._bbs, request).state in UNFINISHED:
            return await self._cancel_task(request)
        return await self._remove_finished_task(request)

    async def _cancel_task(self, request: web.Request) -> web.Response:
        task = find_task(self._bbs, request)
        if task.state not in UNFINISHED:
            raise APIError(409, f'task "{task.task_guid}" has already finished')
        self._bbs.cancel_task(task.task_guid)
        return await self._committed(masked(self._bbs.tasks[task.task_guid]))

    async def _remove_finished_task(self, request: web.Request) -> web.Response:
        self._applying.remove_task(self._finished_task(request))
        return await self._committed(None, 204)

    async def _desire_lrp(self, request: web.Request) -> web.StreamResponse:
        lrp = await read_body(request, DesiredLRP)
        await self._applying.admit(lrp)
        self._applying.require_store()
        self._bbs.desire_lrp(lrp)
        return await self._view(request, lrp.process_guid, 201)

    async def _apply_lrp(self, request: web.Request) -> web.Response:
        lrp = _named(await read_body(request, DesiredLRP), "process_guid", request)
        return await self._apply(request, lrp)

    async def _update_lrp(self, request: web.Request) -> web.StreamResponse:
        update = await read_body(request, DesiredLRPUpdate)
        lrp = find_lrp(self._bbs, request)
        if update.instances not in (None, lrp.instances) and stored_rules(lrp).is_global:
            raise APIError(409, f'"{lrp.process_guid}" is global: it has one instance on each cell')
        self._bbs.update_lrp(lrp.process_guid, update)
        return await self._view(request, lrp.process_guid)

    async def _remove_lrp(self, request: web.Request) -> web.Response:
        self._bbs.remove_lrp(guid := find_lrp(self._bbs, request).process_guid)
        await self._bbs.caught_up(guid)
        return await self._committed(None, 204)

    async def _restart_lrp(self, request: web.Request) -> web.StreamResponse:
        await require_mountable(self._cluster, find_lrp(self._bbs, request))
        guid = find_lrp(self._bbs, request).process_guid
        self._bbs.restart_lrp(guid)
        return await self._view(request, guid, 202)

    async def _stop_instance(self, request: web.Request) -> web.Response:
        if flag(request, "replace"):
            await require_mountable(self._cluster, find_lrp(self._bbs, request))
        lrp, index = find_lrp(self._bbs, request), number(request, "index") or 0
        if index not in self._bbs.actuals.get(lrp.process_guid, ()):
            raise APIError(404, f'"{lrp.process_guid}" has no instance {index}')
        stop = (
            self._bbs.replace_instance if flag(request, "replace") else self._bbs.retire_actual_lrp
        )
        stop(ActualLRPKey(lrp.process_guid, index, lrp.domain))
        return await self._committed(None, 202)

    async def _roll_back(self, request: web.Request) -> web.Response:
        key = find_workload(self._bbs, request)
        if key.kind == "lrp" and (app := app_of(self._bbs.desired[key.guid])) not in ("", key.guid):
            raise APIError(
                409, f'"{key.guid}" follows its app; `rep rollback {app}` takes it along'
            )
        return await self._committed(await self._applying.roll_back(key, number(request, "to")))

    async def _apply(self, request: web.Request, definition: Task | DesiredLRP) -> web.Response:
        dry_run = flag(request, "dry_run")
        applied = await self._applying.apply(definition, dry_run=dry_run)
        reply = applied if flag(request, "numbered") else replace(applied, version=0)
        return json_reply(reply) if dry_run else await self._committed(reply)

    def _finished_task(self, request: web.Request) -> Task:
        if (task := find_task(self._bbs, request)).state in UNFINISHED:
            raise APIError(409, f'task "{task.task_guid}" has not finished. Cancel it first')
        return task

    async def _view(self, request: web.Request, guid: str, status: int = 200) -> web.StreamResponse:
        """Replies with an LRP that has just changed, once all its instances have followed."""
        desired = self._bbs.desired[guid]
        await self._bbs.caught_up(guid)
        view = self._records.view(desired, request)
        await self._commit()
        return await lrp_reply(request, view, status)

    async def _committed(self, body: object, status: int = 200) -> web.Response:
        """Waits until the change is on disk, and then replies with `body`."""
        await self._commit()
        return web.Response(status=status) if body is None else json_reply(body, status)

    async def _commit(self) -> None:
        try:
            await self._cluster.store.commit()
        except StoreError as error:
            raise StoreError(f"the change is made, but a restart would undo it: {error}") from error


def _named(definition: D, key: str, request: web.Request) -> D:
    """Sets the guid field `key` from the path. A body that names another guid is refused."""
    guid = request.match_info["guid"]
    if getattr(definition, key) not in ("", guid):
        raise APIError(400, f'{key}: is not the path\'s, "{guid}"')
    return replace(definition, **{key: guid})
