"""Pins a version's image and files, and keeps them for as long as that version is kept."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Protocol

import msgspec

from rep.backends.protocol import Backend, BackendError, BackendUnavailableError
from rep.bbs.embedded import events
from rep.cluster.blobs import BlobStore
from rep.cluster.core import Cluster
from rep.model.api import BLOB_URL
from rep.model.definitions import DesiredLRP
from rep.model.records import Task
from rep.model.rootfs import DockerImage, RootFSError, parse_rootfs
from rep.model.versions import NO_PINS, Pins, downloads

_IMAGE_TIMEOUT_S = 10
_SWEEP_DELAY_S = 15
"""Lets replaced containers go first, since the engine keeps an image that one of them uses."""
_RETRY_S = 300
_LAST_SWEEP_S = 5
_ETAG_AT_END = re.compile(r"-([0-9a-f]{32})\Z")


class ImageKeeper(Protocol):
    """A backend's way to protect images from pruning."""

    async def keep(self, image_id: str) -> bool: ...

    async def release(self, image_id: str) -> None: ...

    async def ids(self) -> set[str]: ...


class Pinning:
    """Finds what a definition's names stand for, and protects that from being replaced."""

    def __init__(self, cluster: Cluster, backend: Backend, blobs: BlobStore) -> None:
        self._cluster = cluster
        self._backend = backend
        self._blobs = blobs
        self._keeper: ImageKeeper | None = getattr(backend, "kept_images", None)
        self._lock = asyncio.Lock()
        self._arriving = Counter[str]()
        """The images of versions that are being applied."""
        self._may_have_spare = asyncio.Event()
        self._kept: set[str] = set()
        """The images that may have a tag of ours."""
        if self._keeper:
            self._kept = self._wanted()
            cluster.bbs.listen(self._note)
            cluster.spawn_loop(self._sweep_for_ever(self._keeper))

    async def image_id(self, definition: Task | DesiredLRP) -> str | None:
        """The id of the definition's image. Empty if there is none, and None if nobody can say."""
        if self._keeper is None:
            return ""
        config = self._cluster.config
        try:
            rootfs = parse_rootfs(definition.rootfs, default_stack=config.default_stack)
            async with asyncio.timeout(_IMAGE_TIMEOUT_S):
                image = await self._backend.image_defaults(
                    rootfs,
                    username=definition.image_username,
                    password=definition.image_password,
                )
        except (TimeoutError, BackendUnavailableError):
            return None
        except (BackendError, RootFSError):  # A cell will say why.
            return ""
        return image.id

    async def copy_blobs(self, definition: Task | DesiredLRP) -> dict[str, str]:
        """Copies each blob that the definition downloads in one exact state. Maps their URLs."""
        urls = {}
        for download in downloads(msgspec.to_builtins(definition)):
            url, state = download["from"], _ETAG_AT_END.search(download["cache_key"])
            name = url.removeprefix(BLOB_URL)
            is_blob = name != url and download["cache_key"][:-33].endswith(name)
            if state and is_blob and (copy := await self._blobs.freeze(name, state[1])):
                urls[url] = copy.url
        return urls

    @asynccontextmanager
    async def keeping(self, image_id: str) -> AsyncIterator[bool]:
        """Protects an image while its version is stored. Gives False if the engine lacks it."""
        if not (self._keeper and image_id):
            yield True
            return
        self._arriving[image_id] += 1
        self._kept.add(image_id)
        try:
            is_there = True
            with suppress(BackendError):  # The sweep tags it once the engine answers.
                async with self._lock:
                    is_there = await self._keeper.keep(image_id)
            yield is_there
        finally:
            self._arriving -= Counter([image_id])
            self._may_have_spare.set()

    async def close(self) -> None:
        """Sweeps once more if an image has become spare, as the cluster may never run again."""
        if self._keeper and self._kept - self._wanted():
            with suppress(BackendError, TimeoutError):
                async with asyncio.timeout(_LAST_SWEEP_S):
                    await self._sweep(self._keeper)

    def missing_blob(self, definition: Task | DesiredLRP, pins: Pins) -> str:
        """The name of a blob that the version downloads and the cluster lacks, if there is one."""
        for download in downloads(msgspec.to_builtins(definition)):
            url = pins.urls.get(download["from"], download["from"])
            if (name := str(url).removeprefix(BLOB_URL)) != url and not self._blobs.find(name):
                return name
        return ""

    def needs_exact_image(self, definition: Task | DesiredLRP) -> bool:
        """Whether a version cannot run without its image. A stack is the cell's to replace."""
        return isinstance(parse_rootfs(definition.rootfs, default_stack=""), DockerImage)

    def _note(self, event: events.Event) -> None:
        if isinstance(event, events.DesiredLRPRemoved | events.TaskRemoved) and self._kept:
            self._may_have_spare.set()

    def _wanted(self) -> set[str]:
        pinned = {pins.image_id for _, pins in self._cluster.versions.in_use()}
        return (pinned | self._arriving.keys()) - {""}

    async def _sweep_for_ever(self, keeper: ImageKeeper) -> None:
        await self._check_inherited(keeper)
        self._may_have_spare.set()
        while True:
            await self._may_have_spare.wait()
            await asyncio.sleep(_SWEEP_DELAY_S)
            self._may_have_spare.clear()
            with suppress(BackendError):
                if await self._sweep(keeper):
                    continue
            with suppress(TimeoutError):
                await asyncio.wait_for(self._may_have_spare.wait(), _RETRY_S)
            self._may_have_spare.set()

    async def _sweep(self, keeper: ImageKeeper) -> bool:
        """Keeps the images that versions pin, and no others. Gives whether none is left over."""
        async with self._lock:
            kept, wanted = await keeper.ids(), self._wanted()
            self._kept = kept | wanted
            for image_id in wanted - kept:
                await keeper.keep(image_id)
            for image_id in kept - wanted:
                await keeper.release(image_id)
            return kept <= wanted or await keeper.ids() <= wanted

    async def _check_inherited(self, keeper: ImageKeeper) -> None:
        """Unpins each image that an older release noted and that has been pruned since."""
        bbs = self._cluster.bbs
        for guid in self._cluster.versions.inherited:
            with suppress(BackendError):
                pins = bbs.tag(guid, is_task=False).pins if guid in bbs.desired else NO_PINS
                is_gone = pins.image_id and not await keeper.keep(pins.image_id)
                if is_gone and guid in bbs.desired and bbs.desires[guid].tag.pins is pins:
                    bbs.pin(guid, NO_PINS, is_task=False)
