"""The builtin stack: the toolbox, a vcap user and little else. It also stores the toolbox.

Its tag holds the toolbox's digest, and is given only once that toolbox has passed the self-test.
So the engine itself remembers a pass, for every cell that uses it.
"""

import hashlib
import os
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace

from rep.backends.docker import selftest, toolbox
from rep.backends.docker.config import scratch_config
from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.images import Images
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.remains import first_file
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, BackendUnavailableError
from rep.base.shared import SharedWork
from rep.model.rootfs import DEFAULT_TOOLBOX, DockerImage

_REGISTRY_ANSWER_S = 4.0
_FORMER_DEFAULT = "busybox:musl"
"""An engine with no registry may have only this one."""

# Lists the applets, if the shell has what the supervisor needs beyond POSIX.
_PROBE = """[ "$(echo a | { read -r -d '' -t 9.5 -n 1 x; echo "$x"; })" = $'\\141' ] && $0 --list"""


@dataclass(frozen=True, slots=True)
class Candidate:
    """A busybox that may become the toolbox: an image's, or this machine's own program."""

    origin: str
    image_id: str = ""
    program: bytes = field(default=b"", repr=False)
    stands_in: bool = False
    """It is used only if `toolbox_image` cannot be pulled."""


class UnusableToolboxError(BackendError):
    def __init__(self, candidate: Candidate, reason: str) -> None:
        self.candidate = candidate
        self.problem = f"{candidate.origin} cannot be the toolbox: {reason}"
        self.remedy = (
            "Set toolbox_image, or REP_TOOLBOX_IMAGE, to an image with a full, static busybox "
            f"that the engine has or can pull, such as {DEFAULT_TOOLBOX}"
        )
        super().__init__(f"{self.problem}. {self.remedy}")


class BuiltinStack:
    """Finds a toolbox, tests it, and builds the stack's image from it."""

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

    async def image(self) -> Json:
        """The stack's image, which is built first if the engine lacks it."""
        if self._tag and (image := await self._images.find(self._tag)):
            return image
        await self._work.join("image", self._provide)
        return await self._images.get(self._tag)

    async def examine(self) -> Candidate | None:
        """Self-tests the toolbox that needs no pull, and says which it is. Keeps nothing.

        Gives None if there is none, and raises `UnusableToolboxError` if it fails.
        """
        candidate = await self._in_engine(self._source) or await self._stand_in()
        if not candidate:
            return None
        await self._try(candidate)
        return candidate

    async def _provide(self) -> None:
        candidate = await self._in_engine(self._source) or await self._pulled_or_stand_in()
        tag = await self._tag_of(candidate)
        if not await self._images.find(tag):
            busybox, applets = await self._try(candidate)
            tar = await self._threads.run(lambda: toolbox.stack_tar(busybox, applets))
            await self._images.import_tar(tag, _whole(tar))
        self._tag = tag

    async def _pulled_or_stand_in(self) -> Candidate:
        stand_in = await self._stand_in()
        if stand_in and await self._images.find(await self._tag_of(stand_in)):
            return stand_in  # It stood in before, so the registry is not asked again.
        try:
            image = await self._images.ensure(
                DockerImage(self._source, self._engine.platform),
                answer_s=_REGISTRY_ANSWER_S if stand_in else None,
            )
        except BackendUnavailableError:
            raise
        except BackendError as error:
            if stand_in:
                return stand_in
            raise BackendError(
                f"no toolbox: {error}. Load that image into the engine, or install a static "
                "busybox for the engine's architecture (Debian and Ubuntu: busybox-static)"
            ) from error
        return Candidate(f"/bin/busybox in {self._source}", image["Id"])

    async def _in_engine(self, reference: str) -> Candidate | None:
        image = await self._images.find(reference, self._engine.platform)
        return Candidate(f"/bin/busybox in {reference}", image["Id"]) if image else None

    async def _stand_in(self) -> Candidate | None:
        if self._source == DEFAULT_TOOLBOX and (former := await self._in_engine(_FORMER_DEFAULT)):
            return replace(former, stands_in=True)
        program = await self._threads.run(
            lambda: toolbox.find_on_host(os.get_exec_path(), self._engine.architecture)
        )
        if not program:
            return None
        return Candidate("the busybox on this machine", program=program, stands_in=True)

    async def _tag_of(self, candidate: Candidate) -> str:
        """The stack's tag: a digest of the toolbox, of its scripts and of the stack's layout."""

        def digest() -> str:
            texts = "\0".join((self._source, candidate.image_id, *selftest.SCRIPTS)).encode()
            return hashlib.sha256(toolbox.stack_tar(candidate.program, ()) + texts).hexdigest()

        return f"rep-stack:builtin-{(await self._threads.run(digest))[:16]}"

    async def _try(self, candidate: Candidate) -> tuple[bytes, list[str]]:
        """Tests a busybox in a throwaway image, and gives the program and its applets."""
        busybox = candidate.program or await self._extract(candidate.image_id, "/bin/busybox")
        if reason := toolbox.unfit(busybox, self._engine.architecture):
            raise UnusableToolboxError(candidate, reason)
        trial = f"rep-stack:trial-{secrets.token_hex(6)}"
        tar = await self._threads.run(lambda: toolbox.stack_tar(busybox, ()))
        try:
            await self._images.import_tar(trial, _whole(tar))
            applets = (await self._inventory.output_of(trial, _PROBE)).split()
            if not applets:
                raise selftest.SelfTestError("it has no working shell, or too old a one")
            if missing := toolbox.NEEDED_APPLETS.difference(applets):
                raise selftest.SelfTestError(f"it lacks {', '.join(sorted(missing))}")
            image = await self._images.get(trial)
            await selftest.self_test(self._engine, self._threads, self._inventory, image)
        except selftest.SelfTestError as error:
            raise UnusableToolboxError(candidate, str(error)) from error
        finally:
            await self._images.remove(trial)
        return busybox, applets

    async def _extract(self, image_id: str, path: str) -> bytes:
        """Reads one file of an image. Empty if there is no such file."""
        scratch = scratch_config(image_id, "")
        async with self._inventory.scratch(scratch, self._engine.platform) as container:
            try:
                async with self._engine.stream(
                    "GET", f"/containers/{container}/archive", {"path": path}
                ) as reply:
                    archive = await reply.read()
            except EngineError as error:
                if error.status != 404:
                    raise
                return b""
        return await self._threads.run(lambda: first_file(archive))


async def _whole(data: bytes) -> AsyncIterator[bytes]:
    yield data
