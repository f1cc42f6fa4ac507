"""What the cells of one process share: the engine, its images, and the bounds on its work."""

import asyncio
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rep.backends.docker.builtin import BuiltinStack
from rep.backends.docker.endpoint import Endpoint
from rep.backends.docker.engine import Engine, Json
from rep.backends.docker.images import Images
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.kept import KeptImages
from rep.backends.docker.mounts import Mounts
from rep.backends.docker.names import Names
from rep.backends.docker.rescuers import Rescuers
from rep.backends.docker.stacks import Stacks
from rep.backends.docker.threads import Threads
from rep.backends.docker.toolbox_volume import ToolboxVolume
from rep.backends.docker.watch import Watch
from rep.backends.protocol import BackendError, Capacity, Owner
from rep.base.pool import WorkPool
from rep.base.shared import SharedWork
from rep.lager.logger import Logger
from rep.model.config import PullPolicy

if TYPE_CHECKING:
    from rep.backends.docker.helpers import Helpers

# More at once only adds latency.
_CONCURRENT_STARTS = 4
_CONCURRENT_REMOVALS = 4
_LONGEST_S = 10.0


class Host:
    def __init__(
        self,
        *,
        owner: Owner,
        stacks: Mapping[str, str],
        toolbox_image: str,
        pull_policy: PullPolicy,
        work_dir: Path,
        logger: Logger,
        endpoint: Endpoint | None,
        timeout_s: float,
    ) -> None:
        """`owner` owns the scratch containers, and sweeps them after a crash."""
        self.threads = threads = Threads()
        self.engine = engine = Engine(endpoint, threads, timeout_s)
        self.watch = Watch(engine)
        self.inventory = inventory = Inventory(engine, owner, logger)
        images = Images(engine, threads, logger)
        self.builtin = BuiltinStack(engine, threads, images, inventory, toolbox_image)
        self.toolbox = ToolboxVolume(engine, inventory, self.builtin)
        self.stacks = Stacks(stacks, images, self.builtin, threads, pull_policy)
        self.kept_images = KeptImages(engine, images, owner.uuid)
        self.mounts = Mounts(engine, threads, inventory, self.builtin, work_dir)
        lasting_dir = work_dir.parent  # Each start makes `work_dir` anew.
        self.names = Names(engine, owner.uuid, Rescuers(threads, lasting_dir))
        self.starts = WorkPool(_CONCURRENT_STARTS, longest_s=_LONGEST_S)
        self.removals = WorkPool(_CONCURRENT_REMOVALS, longest_s=_LONGEST_S)
        self.users: set[object] = set()
        self._work = SharedWork()
        self._prepared = False
        self._capacity: Capacity | None = None

    @cached_property
    def helpers(self) -> "Helpers":
        from rep.backends.docker.helpers import Helpers  # Most cells never need them.

        return Helpers(self.engine, self.threads, self.inventory, self.stacks)

    async def prepare(self) -> None:
        if not self._prepared:
            await self._work.join("prepare", self._prepare)

    async def capacity(self) -> Capacity:
        while self._capacity is None:
            await self._work.join("capacity", self._measure)
        return self._capacity

    async def leave(self, user: object) -> None:
        self.users.discard(user)
        if not self.users:
            await asyncio.gather(self.names.close(), self.toolbox.close())
            await self.inventory.close()
            await self.threads.close()

    async def _prepare(self) -> None:
        await self.engine.ping()
        await self.stacks.prepare()
        await self.names.restore()
        await self.toolbox.sweep()
        self._prepared = True

    async def _measure(self) -> None:
        """Measures the engine's machine. In a virtual one, only a container can see the disk."""
        info = await self.engine.get("/info")
        disk_bytes = await self.threads.run(lambda: _local_disk_bytes(info))
        if not disk_bytes:
            image = await self.builtin.image()
            report = await self.inventory.output_of(image["Id"], "$0 stat -f -c '%b %S' /")
            try:
                blocks, block_bytes = map(int, report.split())
            except ValueError:
                raise BackendError("cannot measure the Docker engine's disk") from None
            disk_bytes = blocks * block_bytes
        self._capacity = Capacity(memory_bytes=info["MemTotal"], disk_bytes=disk_bytes)


def _local_disk_bytes(info: Json) -> int:
    """The size of the engine's disk, or 0 unless its directory is on this machine."""
    try:
        root, here = Path(info["DockerRootDir"]), os.uname()
        if (info["Name"], info["KernelVersion"]) != (here.nodename, here.release):
            return 0
        # Other drivers keep their layers elsewhere.
        disk = os.statvfs(root / "overlay2") if info["Driver"] == "overlay2" else None
    except (OSError, LookupError):
        return 0
    return disk.f_blocks * disk.f_frsize if disk else 0
