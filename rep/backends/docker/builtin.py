"""The builtin stack: the toolbox, a vcap user and little else. It also stores the toolbox."""

import hashlib
import os
import secrets
from collections.abc import AsyncIterator

from rep.backends.docker import toolbox
from rep.backends.docker.config import scratch_config
from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.images import Images
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.remains import first_file
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, BackendUnavailableError
from rep.base.shared import SharedWork

_REGISTRY_ANSWER_S = 4.0

# Lists the applets, if the shell has what the supervisor needs beyond POSIX.
_PROBE = """[ "$(echo a | { read -r -d '' -t 9.5 -n 1 x; echo "$x"; })" = $'\\141' ] && $0 --list"""


class BuiltinStack:
    def __init__(
        self, engine: Engine, threads: Threads, images: Images, inventory: Inventory, source: str
    ) -> None:
        self._engine = engine
        self._threads = threads
        self._images = images
        self._inventory = inventory
        self._source = source
        self._work = SharedWork()
        self._tag = ""
        self._toolbox_tar = b""

    async def image(self) -> Json:
        """Makes it again if it has been pruned."""
        if self._tag and (image := await self._images.find(self._tag)):
            return image
        await self._work.join("image", self._provide)
        return await self._images.get(self._tag)

    async def put_toolbox(self, container: str) -> None:
        if not self._toolbox_tar:
            await self._work.join("toolbox", self._load_toolbox)
        path = f"/containers/{container}/archive"
        await self._engine.upload("PUT", path, {"path": "/"}, _whole(self._toolbox_tar))

    async def _load_toolbox(self) -> None:
        busybox = await self._extract(await self.image(), toolbox.BUSYBOX)
        self._toolbox_tar = await self._threads.run(lambda: toolbox.toolbox_tar(busybox))

    async def _provide(self) -> None:
        architecture = (await self._engine.call(lambda sdk: sdk.info()))["Architecture"]
        if source := await self._images.find(self._source):
            await self._from_image(source, architecture)
            return
        on_host = await self._threads.run(
            lambda: toolbox.find_on_host(os.get_exec_path(), architecture)
        )
        if on_host and await self._is_built(on_host):
            return  # It stood in before, so the registry is not asked again.
        try:
            answer_s = _REGISTRY_ANSWER_S if on_host else None
            source = await self._images.ensure(self._source, answer_s=answer_s)
        except BackendUnavailableError:
            raise
        except BackendError as error:
            if not on_host:
                raise BackendError(
                    f"no toolbox: {error}. Load that image into the engine, or install a static "
                    "busybox for the engine's architecture (Debian and Ubuntu: busybox-static)"
                ) from error
            await self._build(on_host, "the busybox on this machine")
        else:
            await self._from_image(source, architecture)

    async def _from_image(self, source: Json, architecture: str) -> None:
        if not await self._is_built(source["Id"].encode()):
            busybox = await self._extract(source, "/bin/busybox")
            origin = f"/bin/busybox in {self._source}"
            if reason := toolbox.unfit(busybox, architecture):
                raise _unusable(origin, reason)
            await self._build(busybox, origin)

    async def _is_built(self, origin: bytes) -> bool:
        """Also settles the tag, which changes with the toolbox and with the stack's layout."""

        def digest() -> str:
            layout = toolbox.stack_tar(b"", ())
            return hashlib.sha256(layout + self._source.encode() + origin).hexdigest()[:16]

        self._tag = f"rep-stack:builtin-{await self._threads.run(digest)}"
        return await self._images.find(self._tag) is not None

    async def _extract(self, image: Json, path: str) -> bytes:
        try:
            async with (
                self._inventory.scratch(scratch_config(image["Id"], "")) as container,
                self._engine.stream(
                    "GET", f"/containers/{container}/archive", {"path": path}
                ) as reply,
            ):
                archive = await reply.read()
        except EngineError as error:
            raise _unusable(f"{path} in {self._source}", str(error)) from error
        return await self._threads.run(lambda: first_file(archive))

    async def _build(self, busybox: bytes, origin: str) -> None:
        """Tries the busybox in a throwaway image first, so that the tag never names a bad one."""
        trial = f"rep-stack:trial-{secrets.token_hex(6)}"
        tar = await self._threads.run(lambda: toolbox.stack_tar(busybox, ()))
        try:
            await self._images.import_tar(trial, _whole(tar))
            applets = (await self._inventory.output_of(trial, _PROBE)).split()
        finally:
            await self._images.remove(trial)
        if not applets:
            raise _unusable(origin, "it has no working shell, or too old a one")
        if missing := toolbox.NEEDED_APPLETS.difference(applets):
            raise _unusable(origin, f"it lacks {', '.join(sorted(missing))}")
        tar = await self._threads.run(lambda: toolbox.stack_tar(busybox, applets))
        await self._images.import_tar(self._tag, _whole(tar))


def _unusable(origin: str, reason: str) -> BackendError:
    return BackendError(
        f"{origin} cannot be the toolbox: {reason}. "
        "Set toolbox_image to an image with a full, static busybox, such as busybox:musl"
    )


async def _whole(data: bytes) -> AsyncIterator[bytes]:
    yield data
