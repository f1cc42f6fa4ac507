"""Mounts directories: bound if the engine sees the agent's files, and else copied in."""

import posixpath
import secrets
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from rep.backends.docker import config
from rep.backends.docker.builtin import BuiltinStack
from rep.backends.docker.engine import Engine, EngineError, Json
from rep.backends.docker.exact_mounts import require_exact
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.link import Link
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
        self._inventory = inventory
        self._builtin = builtin
        self._work_dir = work_dir
        self._probes = SharedWork()
        self._visible: dict[int | Path, bool] = {}

    async def declare(self, mount: Mount, labels: Mapping[str, str]) -> Json:
        """The engine's form of a mount: a bind, a named volume, or one that `fill` must fill."""
        target = posixpath.normpath("/" + mount.target.lstrip("/"))
        if mount.volume:
            return await self.volumes.declare(mount.volume, target, writable=mount.writable)
        if mount.exact:  # `settle` finds out whether the engine sees it.
            return config.bind(str(mount.source), target, writable=mount.writable)
        source = await self._threads.disk(lambda: mount.source.resolve(strict=True))
        place = source if mount.foreign else (await self._threads.disk(source.stat)).st_dev
        if place not in self._visible:
            await self._probes.join(place, lambda: self._probe(place, source, mount.foreign))
        if self._visible[place]:
            return config.bind(str(source), target, writable=mount.writable)
        if mount.writable:
            raise BackendError(f"cannot mount {source} for writing: the engine does not share it")
        if mount.live_for:
            raise BackendError(
                f"{mount.live_for} needs an engine that sees the agent's files, "
                f"and this one cannot mount {source}"
            )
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

    async def _probe(self, place: int | Path, source: Path, foreign: bool) -> None:
        info = await self._engine.get("/info")
        if "name=selinux" in (info.get("SecurityOptions") or ()):
            self._visible[place] = False  # Containers could see the files, but not read them.
        elif foreign:
            self._visible[place] = await self._sees_same_inode(source)
        else:
            self._visible[place] = await self._sees_new_file(source.parent)

    async def _sees_same_inode(self, directory: Path) -> bool:
        """Whether the engine sees this very directory, and not a namesake. Writes nothing."""
        image = (await self._builtin.image())["Id"]
        ours = await self._threads.disk(directory.stat)
        try:
            theirs = await self._inventory.output_of(
                image, "$0 stat -c '%d %i %Z' /probe", [config.bind(str(directory), "/probe")]
            )
        except EngineError:
            return False
        return theirs.strip() == f"{ours.st_dev} {ours.st_ino} {int(ours.st_ctime)}"

    async def _sees_new_file(self, directory: Path) -> bool:
        """Whether the engine sees a new file with a random name in this directory."""
        image = (await self._builtin.image())["Id"]
        token = directory / f".rep-probe-{secrets.token_hex(8)}"
        scratch = config.scratch_config(image, "", [config.bind(str(token), "/probe/token")])
        try:
            await self._threads.run(token.touch)
        except OSError:
            return False
        try:
            async with (
                self._inventory.scratch(scratch) as container,
                self._engine.stream(
                    "HEAD", f"/containers/{container}/archive", {"path": "/probe/token"}
                ),
            ):
                return True
        except EngineError:
            return False
        finally:
            await self._threads.disk(lambda: token.unlink(missing_ok=True))


def _pack(source: Path, into: BinaryIO) -> None:
    def read_only(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        entry.mode = 0o555 if entry.isdir() or entry.mode & 0o111 else 0o444
        return entry

    with tarfile.open(fileobj=into, mode="w") as tar:
        tar.add(source, arcname=".", filter=read_only)
    into.seek(0)
