"""Keeps the processes of a pushed app in step with its `web` LRP, and gives its tasks its secrets.

A push, or a rollback, changes only `web`. Once that version is healthy, the other process types
follow its release. So they also follow if the command that began the change has gone.
"""

import asyncio
from contextlib import suppress

from aiohttp import web
from msgspec.structs import replace

from rep.api.applying import Applying
from rep.api.replies import APIError, flag, json_reply, not_found
from rep.base.errors import RepError
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.cluster.blobs import BlobStore
from rep.cluster.core import Cluster
from rep.model import gojson
from rep.model.apps import (
    RELEASE_PROPERTY,
    Release,
    app_of,
    cache_prefix,
    other_processes,
    release_of,
)
from rep.model.definitions import DesiredLRP, Network
from rep.model.masking import unmasked
from rep.model.records import Task, TaskState
from rep.model.versions import VersionTag

_HEALTHY_WITHIN_S = 45
_RETRY_S = 30
_MAX_RELEASE_BYTES = 64 * 2**20


class Apps:
    def __init__(self, cluster: Cluster, applying: Applying, blobs: BlobStore) -> None:
        self._bbs = cluster.bbs
        self._store = cluster.store
        self._applying = applying
        self._blobs = blobs
        self._lock = asyncio.Lock()
        self._changed = asyncio.Event()
        """Is set, and replaced, whenever an app's `web` changes."""
        self._followed = dict.fromkeys(filter(None, map(app_of, self._bbs.desired.values())), 0)
        """For each app, the version of `web` that its other processes have, or 0."""
        self._due = set(self._followed)
        self._removed: set[str] = set()
        self._bbs.watch(self._note)
        cluster.spawn_loop(self._follow_for_ever())

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/api/apps/{guid}/processes", self._update_processes)]

    async def _update_processes(self, request: web.Request) -> web.Response:
        """Waits for the newest version to prove healthy, and has the other processes follow it."""
        name = request.match_info["guid"]
        with suppress(TimeoutError):
            await asyncio.wait_for(self._await_verdict(name), _HEALTHY_WITHIN_S)
        if not (leader := _web_of(self._bbs, name)):
            raise not_found("app", name)
        if self._bbs.last_good(name) is not leader:
            why = f": {failure.reason}" if (failure := self._bbs.desires[name].failure) else ""
            raise APIError(409, f"{name}'s other processes wait, since it is not healthy{why}")
        async with self._lock:
            await self._follow(name, scale=flag(request, "scale"))
        await self._store.commit()
        return json_reply(self._others(name))

    async def _await_verdict(self, name: str) -> None:
        """Returns once `web` is healthy, or fails anew: it may be getting over a failure."""
        earlier = self._bbs.desires[name].failure if _web_of(self._bbs, name) else None
        while (lrp := _web_of(self._bbs, name)) and lrp.instances:
            if self._bbs.last_good(name) is lrp or self._bbs.desires[name].failure is not earlier:
                return
            await self._changed.wait()

    def _note(self, guid: str) -> None:
        if _web_of(self._bbs, guid):
            self._followed.setdefault(guid, 0)
        elif self._followed.pop(guid, None) is not None:
            self._removed.add(guid)
        else:
            return
        self._due.add(guid)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _follow_for_ever(self) -> None:
        while True:
            changed, due, self._due = self._changed, self._due, set()
            for name in due:
                try:
                    async with self._lock:
                        await self._follow_if_behind(name)
                except RepError:  # A full disk, say. `rep push` gets the error from its own call.
                    self._due.add(name)
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _RETRY_S if self._due else None)

    async def _follow_if_behind(self, name: str) -> None:
        if name in self._removed or not _web_of(self._bbs, name):
            await self._remove(name)
        if self._bbs.last_good(name) and self._good_tag(name).number != self._followed.get(name):
            await self._follow(name, scale=False)

    async def _follow(self, name: str, *, scale: bool) -> None:
        """With `scale`, the manifest's numbers of instances apply even if the release is old."""
        if not (leader := self._bbs.last_good(name)) or not release_of(leader):
            return
        tag = self._good_tag(name)
        release = await self._read(name, release_of(leader))
        for lrp in release.others:
            if not _web_of(self._bbs, name):
                return
            if old := self._bbs.desired.get(lrp.process_guid):
                if app_of(old) != name:
                    raise APIError(409, f'another workload is called "{lrp.process_guid}"')
                is_new_push = release_of(old) != release_of(leader) and not tag.rollback_of
                if not (lrp.process_guid in release.counted and (scale or is_new_push)):
                    lrp = replace(lrp, instances=old.instances)
            await self._applying.apply(_like(lrp, leader), image_id=tag.pins.image_id)
        for guid in set(self._others(name)) - {lrp.process_guid for lrp in release.others}:
            self._bbs.remove_lrp(guid)
        if name in self._followed:
            self._followed[name] = tag.number

    async def _remove(self, name: str) -> None:
        """Removes what is left of an app whose `web` has been removed."""
        self._removed.discard(name)
        for guid in self._others(name):
            self._bbs.remove_lrp(guid)
        for task in [task for task in self._bbs.tasks.values() if app_of(task) == name]:
            if task.state is TaskState.COMPLETED:
                self._applying.remove_task(task)
        for blob in [blob for blob in self._blobs.blobs if blob.startswith(cache_prefix(name))]:
            await self._blobs.delete(blob)

    def _others(self, name: str) -> list[str]:
        return sorted(other_processes(self._bbs.desired, name))

    def _good_tag(self, name: str) -> VersionTag:
        desire = self._bbs.desires[name]
        return (desire.standby or desire).tag

    async def _read(self, name: str, blob_name: str) -> Release:
        blob = self._blobs.find(blob_name)
        with suppress(OSError, gojson.DecodeError):
            if blob and blob.size <= _MAX_RELEASE_BYTES:
                path = self._blobs.path(blob)
                return await asyncio.to_thread(lambda: gojson.decode(path.read_bytes(), Release))
        raise APIError(
            409, f'the release of "{name}", the blob {blob_name}, is lost; push it again'
        )


def on_its_app(task: Task, bbs: EmbeddedBBS) -> tuple[Task, VersionTag | None]:
    """Gives an app's task the secrets that it has masked, and the app's own image."""
    if not (leader := _web_of(bbs, app_of(task))):
        return task, None
    pins = bbs.desires[leader.process_guid].tag.pins
    is_on_droplet = release_of(task) == release_of(leader)
    return unmasked(task, leader), VersionTag(pins=pins) if is_on_droplet else None


def _web_of(bbs: EmbeddedBBS, name: str) -> DesiredLRP | None:
    lrp = bbs.desired.get(name)
    return lrp if lrp and app_of(lrp) == name else None


def _like(lrp: DesiredLRP, leader: DesiredLRP) -> DesiredLRP:
    """Gives a process of a release that release's name, and the secrets that `web` has."""
    properties = lrp.network.properties if lrp.network else {}
    network = Network(properties | {RELEASE_PROPERTY: release_of(leader)})
    return replace(unmasked(lrp, leader), network=network)
