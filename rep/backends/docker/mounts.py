"""Mounts directories: bound if the engine sees the agent's files, and else copied in."""

import posixpath
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from rep.backends.docker import config
from rep.backends.docker.builtin import BuiltinStack
from rep.backends.docker.engine import Engine, Json
from rep.backends.docker.exact_mounts import require_exact
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.link import Link
from rep.backends.docker.sharing import Sharing
from rep.backends.docker.threads import Threads
from rep.backends.docker.volumes import NamedVolumes
from rep.backends.protocol import BackendError, Mount
from rep.base.shared import SharedWork


class Mounts:
    def __init__(
        self,
        engine: Engine,
        threads: Threads,
        inventory: Inventory,
        builtin: BuiltinStack,
        work_dir: Path,
    ) -> None:
        self.volumes = NamedVolumes(engine, inventory.owner.uuid)
        self._engine = engine
        self._threads = threads
        self._sharing = Sharing(engine, threads, inventory)
        self._builtin = builtin
        self._work_dir = work_dir
        self._probes = SharedWork()
        self._visible: dict[int | Path, bool] = {}
        self._shared: set[Path] = set()

    async def declare(self, mount: Mount, labels: Mapping[str, str]) -> Json:
        """The engine's form of a mount: a bind, a named volume, or one that `fill` must fill."""
        target = posixpath.normpath("/" + mount.target.lstrip("/"))
        if mount.volume:
            return await self.volumes.declare(mount.volume, target, writable=mount.writable)
        if mount.exact:  # `settle` finds out whether the engine sees it.
            return config.bind(str(mount.source), target, writable=mount.writable)
        source = await self._threads.disk(lambda: mount.source.resolve(strict=True))
        if mount.live_for:
            await self.require_shared(source.parent, mount.live_for)
            return config.bind(str(source), target, writable=mount.writable)
        place = source if mount.foreign else (await self._threads.disk(source.stat)).st_dev
        if place not in self._visible:
            await self._probes.join(place, lambda: self._probe(place, source, mount.foreign))
        if self._visible[place]:
            return config.bind(str(source), target, writable=mount.writable)
        if mount.writable:
            raise BackendError(f"cannot mount {source} for writing: the engine does not share it")
        return config.volume(target, labels)

    async def fill(self, container: str, mount: Mount, declared: Json) -> None:
        if declared["Type"] == "bind" or mount.volume:
            return
        # Through a file, because a transfer that stalls locks its container.
        spool = await self._threads.disk(lambda: tempfile.TemporaryFile(dir=self._work_dir))  # noqa: SIM115
        try:
            await self._threads.disk(lambda: _pack(mount.source.resolve(), spool))
            path, params = f"/containers/{container}/archive", {"path": declared["Target"]}
            await self._engine.upload("PUT", path, params, self._threads.chunks(spool))
        finally:
            await self._threads.disk(spool.close)

    async def settle(self, container: str, link: Link, mounts: Sequence[Mount]) -> None:
        """Checks and completes the mounts of a container that has started, and has run nothing."""
        for mount in mounts:
            if mount.exact:
                await require_exact(self._engine, self._threads, container, mount)
        await self.volumes.make_writable(container, link, mounts)

    async def require_shared(self, directory: Path, feature: str) -> None:
        """Raises `BackendError` unless containers can follow the changes below a directory."""
        directory = await self._threads.disk(directory.resolve)

        async def probe() -> None:
            image = await self._builtin.image()
            await self._sharing.require(directory, image["Id"], feature=feature)

        if self._shared.isdisjoint((directory, *directory.parents)):
            await self._probes.join((directory, feature), probe)
            self._shared.add(directory)

    async def _probe(self, place: int | Path, source: Path, foreign: bool) -> None:
        sharing, image = self._sharing, (await self._builtin.image())["Id"]
        if await sharing.has_selinux():
            self._visible[place] = False
        elif foreign:
            self._visible[place] = await sharing.sees_same_inode(source, image)
        else:
            self._visible[place] = await sharing.sees_new_file(source.parent, image)


def _pack(source: Path, into: BinaryIO) -> None:
    def read_only(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        entry.mode = 0o555 if entry.isdir() or entry.mode & 0o111 else 0o444
        return entry

    with tarfile.open(fileobj=into, mode="w") as tar:
        tar.add(source, arcname=".", filter=read_only)
    into.seek(0)
