"""The routes that create, change and remove tasks and LRPs.

To "desire" is Diego's word for creating one. To "apply" creates it or brings it up to date.
"""

import asyncio
from contextlib import suppress

from aiohttp import web
from msgspec.structs import replace

from rep.api.changes import changes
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
from rep.backends.protocol import Backend, BackendError
from rep.bbs.embedded import events
from rep.bbs.embedded.lrps import redefinition
from rep.cluster.core import Cluster
from rep.model.api import Applied, Change
from rep.model.definitions import DesiredLRP, DesiredLRPUpdate
from rep.model.masking import masked, unmasked
from rep.model.placement import stored_rules
from rep.model.records import ActualLRPKey, Task, TaskState
from rep.model.rootfs import RootFSError, parse_rootfs
from rep.store.protocol import StoreError

_IMAGE_TIMEOUT_S = 3


class DesireRoutes:
    def __init__(self, cluster: Cluster, records: RecordRoutes, images: Backend) -> None:
        self._cluster = cluster
        self._bbs = cluster.bbs
        self._records = records
        self._images = images
        self._table = cluster.store.table("applied_images", str)
        self._image_ids = self._table.load()
        """By LRP, the id of the image that its rootfs named when it was last applied."""
        self._bbs.listen(self._note)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/tasks", self._desire_task),
            web.put("/api/tasks/{guid}", self._apply_task),
            web.delete("/api/tasks/{guid}", self._delete_task),
            web.post("/api/tasks/{guid}/cancel", self._cancel_task),
            web.post("/api/tasks/{guid}/remove", self._remove_finished_task),
            web.post("/api/lrps", self._desire_lrp),
            web.put("/api/lrps/{guid}", self._apply_lrp),
            web.patch("/api/lrps/{guid}", self._update_lrp),
            web.delete("/api/lrps/{guid}", self._remove_lrp),
            web.post("/api/lrps/{guid}/restart", self._restart_lrp),
            web.delete("/api/lrps/{guid}/instances/{index}", self._stop_instance),
        ]

    async def _desire_task(self, request: web.Request) -> web.Response:
        task = await read_body(request, Task)
        self._require_store()
        self._bbs.desire_task(task, strict=True)
        return await self._committed(masked(self._bbs.tasks[task.task_guid]), 201)

    async def _apply_task(self, request: web.Request) -> web.Response:
        task = _named(await read_body(request, Task), "task_guid", request)
        old = self._bbs.tasks.get(task.task_guid)
        self._bbs.check(task := unmasked(task, old))
        found = changes(old, task) if old else ()
        if old and not found:
            return await self._committed(Applied("unchanged"))
        if old and old.state in UNFINISHED:
            raise APIError(
                409,
                f'task "{old.task_guid}" has another definition, and has not finished. '
                "Wait for it, or remove it",
            )
        if not flag(request, "dry_run"):
            self._require_store()
            if old:
                self._remove_task(old)
            self._bbs.desire_task(task, strict=True)
        return await self._committed(Applied("replaced" if old else "created", found))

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
        task = find_task(self._bbs, request)
        if task.state in UNFINISHED:
            raise APIError(409, f'task "{task.task_guid}" has not finished. Cancel it first')
        self._remove_task(task)
        return await self._committed(None, 204)

    async def _desire_lrp(self, request: web.Request) -> web.StreamResponse:
        lrp = await read_body(request, DesiredLRP)
        self._require_store()
        self._bbs.desire_lrp(lrp)
        return await self._view(request, lrp.process_guid, 201)

    async def _apply_lrp(self, request: web.Request) -> web.Response:
        lrp = _named(await read_body(request, DesiredLRP), "process_guid", request)
        guid = lrp.process_guid
        self._bbs.check(lrp := unmasked(lrp, self._bbs.desired.get(guid)))
        image_id = await self._image_id(lrp)
        if old := self._bbs.desired.get(guid):
            applied = self._compare(old, lrp, image_id)
        else:
            applied = Applied("created")
        if flag(request, "dry_run"):
            return json_reply(applied)
        if applied.outcome != "unchanged":
            self._require_store()
        if old is None:
            self._bbs.desire_lrp(lrp)
        elif not self._bbs.redefine_lrp(lrp) and applied.outcome == "replaced":
            self._bbs.restart_lrp(guid)
        if image_id and image_id != self._image_ids.get(guid):
            self._image_ids[guid] = image_id
            self._table.put(guid, image_id)
        await self._bbs.caught_up(guid)
        return await self._committed(applied)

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
        guid = find_lrp(self._bbs, request).process_guid
        self._bbs.restart_lrp(guid)
        return await self._view(request, guid, 202)

    async def _stop_instance(self, request: web.Request) -> web.Response:
        lrp, index = find_lrp(self._bbs, request), number(request, "index") or 0
        if index not in self._bbs.actuals.get(lrp.process_guid, ()):
            raise APIError(404, f'"{lrp.process_guid}" has no instance {index}')
        stop = (
            self._bbs.replace_instance if flag(request, "replace") else self._bbs.retire_actual_lrp
        )
        stop(ActualLRPKey(lrp.process_guid, index, lrp.domain))
        return await self._committed(None, 202)

    def _compare(self, old: DesiredLRP, lrp: DesiredLRP, image_id: str) -> Applied:
        """Says what applying `lrp` over `old` would do. A new image of the same name counts."""
        lrp, must_replace = redefinition(old, lrp)
        found = changes(old, lrp)
        was = self._image_ids.get(lrp.process_guid, image_id)
        if image_id and was != image_id and old.rootfs == lrp.rootfs:
            found += (Change("image_id", was, image_id),)
            must_replace = True
        if must_replace:
            return Applied("replaced", found)
        return Applied("updated" if found else "unchanged", found)

    async def _image_id(self, lrp: DesiredLRP) -> str:
        """Returns the id of the LRP's image. Empty if that is slow or fails: a cell says why."""
        if self._cluster.config.backend == "docker":
            with suppress(TimeoutError, BackendError, RootFSError):
                async with asyncio.timeout(_IMAGE_TIMEOUT_S):
                    image = await self._images.image_defaults(
                        parse_rootfs(lrp.rootfs, default_stack=self._cluster.config.default_stack),
                        username=lrp.image_username,
                        password=lrp.image_password,
                    )
                    return image.id
        return ""

    def _remove_task(self, task: Task) -> None:
        if task.state is TaskState.COMPLETED:
            self._bbs.resolving_task(task.task_guid)
        self._bbs.delete_task(task.task_guid)
        self._cluster.output.forget(task.task_guid)

    def _require_store(self) -> None:
        """Refuses new work while the store cannot be written, as when the disk is full."""
        if problem := self._cluster.store.problem:
            raise StoreError(problem)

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

    def _note(self, event: events.Event) -> None:
        """Forgets an LRP's image id when the LRP is removed or its rootfs changes."""
        match event:
            case events.DesiredLRPChanged(before, lrp) if before.rootfs == lrp.rootfs:
                pass
            case events.DesiredLRPChanged(_, lrp) | events.DesiredLRPRemoved(lrp):
                if self._image_ids.pop(lrp.process_guid, None):
                    self._table.delete(lrp.process_guid)


def _named(definition: D, key: str, request: web.Request) -> D:
    """Sets the guid field `key` from the path. A body that names another guid is refused."""
    guid = request.match_info["guid"]
    if getattr(definition, key) not in ("", guid):
        raise APIError(400, f'{key}: is not the path\'s, "{guid}"')
    return replace(definition, **{key: guid})
