"""Gives each root filesystem its image."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rep.backends.docker.builtin import BuiltinStack
from rep.backends.docker.engine import Json
from rep.backends.docker.images import Images, Login
from rep.backends.docker.threads import Threads
from rep.backends.protocol import BackendError, ContainerSpec, Progress
from rep.base.errors import did_you_mean
from rep.base.shared import SharedWork
from rep.model.config import PullPolicy
from rep.model.rootfs import BUILTIN_STACK, DockerImage, Preloaded, RootFS, parse_platform

_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst")


class Stacks:
    def __init__(
        self,
        sources: Mapping[str, str],
        images: Images,
        builtin: BuiltinStack,
        threads: Threads,
        pull_policy: PullPolicy,
    ) -> None:
        self._pull_policy = pull_policy
        self._default_platform = default_platform()
        self._sources = sources
        self._images = images
        self._builtin = builtin
        self._threads = threads
        self._imports = SharedWork()
        self._tags: dict[str, str] = {}

    async def prepare(self) -> None:
        await self._builtin.image()  # Whatever the stacks are, it holds the toolbox.
        for stack in self._sources:
            await self._stack(stack)

    async def image_for(self, spec: ContainerSpec) -> tuple[Json, bool]:
        """A container's image, the pinned one if there is a pin, and whether it has the toolbox.

        A pinned stack that has been removed gives way to the present one. An image does not.
        """
        rootfs, pinned = spec.rootfs, spec.image_id
        platform = self.platform(rootfs)
        if pinned and isinstance(rootfs, DockerImage):
            return await self._pinned(spec, platform), False
        named = await self.image(rootfs, spec.image_username, spec.image_password)
        if pinned not in ("", named["Id"]) and (older := await self._images.find(pinned, platform)):
            return older, False  # Its own toolbox may not suit this release's supervisor.
        is_builtin = isinstance(rootfs, Preloaded) and self._sources[rootfs.stack] == BUILTIN_STACK
        return named, is_builtin

    def platform(self, rootfs: RootFS) -> str:
        """The platform to ask the engine for, if any. What rep imports itself has only one."""
        match rootfs:
            case DockerImage(platform=platform):
                return platform or self._default_platform
            case Preloaded(stack) if is_image(self._sources.get(stack, BUILTIN_STACK)):
                return self._default_platform
        return ""

    async def image(
        self,
        rootfs: RootFS,
        username: str,
        password: str,
        progress: Progress | None = None,
        *,
        refresh: bool = False,
    ) -> Json:
        match rootfs:
            case Preloaded(stack):
                return await self._stack(stack)
            case DockerImage():
                image = replace(rootfs, platform=self.platform(rootfs))
                if self._pull_policy == "always":
                    return await self._images.refresh(image, Login(username, password), progress)
                login = Login(username, password) if username or password else None
                if refresh:
                    return await self._images.refresh(image, login, progress)
                return await self._images.ensure(image, login, progress=progress)
            case other:
                raise BackendError(f'the rootfs scheme "{other.scheme}" is not supported')

    async def from_source(self, source: str, platform: str = "") -> Json:
        """The image that the operator names as for a stack: `builtin`, a tar or an image."""
        if source == BUILTIN_STACK:
            return await self._builtin.image()
        if is_tar(source):
            return await self._imported(source)
        return await self._images.ensure(DockerImage(source, platform))

    async def _pinned(self, spec: ContainerSpec, platform: str) -> Json:
        """The pinned image. If it has been removed, a pull of its name may bring it back."""
        image = await self._images.find(spec.image_id, platform) or await self.image(
            spec.rootfs, spec.image_username, spec.image_password
        )
        if image["Id"] != spec.image_id:
            raise BackendError(
                f"this version's image, {spec.image_id[:19]}, has been removed, and its name now "
                "stands for another; `rep apply` makes a version of that one"
            )
        return image

    async def _stack(self, stack: str) -> Json:
        if (source := self._sources.get(stack)) is None:
            raise BackendError(f'no such stack: "{stack}"{did_you_mean(stack, self._sources)}')
        try:
            return await self.from_source(source, self._default_platform)
        except BackendError as error:
            if source != BUILTIN_STACK:
                error.args = (f'stack "{stack}" ({source}): {error}',)
            raise

    async def _imported(self, source: str) -> Json:
        if source in self._tags and (image := await self._images.find(self._tags[source])):
            return image
        await self._imports.join(source, lambda: self._import(source))
        return await self._images.get(self._tags[source])

    async def _import(self, source: str) -> None:
        tag = await self._threads.disk(lambda: tag_of(Path(source)))
        if not await self._images.find(tag):
            async with self._threads.open(Path(source), "rb") as file:
                await self._images.import_tar(tag, self._threads.chunks(file))
        self._tags[source] = tag


def default_platform() -> str:
    try:
        return parse_platform(os.environ.get("DOCKER_DEFAULT_PLATFORM", ""))
    except ValueError as error:
        raise BackendError(f"DOCKER_DEFAULT_PLATFORM: {error}") from None


def is_image(source: str) -> bool:
    return source != BUILTIN_STACK and not is_tar(source)


def is_tar(source: str) -> bool:
    """Whether a stack's source names a file, and not an image."""
    return source.startswith(("/", ".")) or source.endswith(_TAR_SUFFIXES)


def tag_of(tar: Path) -> str:
    """A tar's tag, from its path, size and times: hashing a gigabyte would slow every start."""
    status = tar.stat()
    identity = (str(tar.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return f"rep-stack:tar-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]}"
