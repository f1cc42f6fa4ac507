"""The containers of one owner: a directory each, under the cell's state."""

import asyncio
import hashlib
import shutil
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec
import psutil

from rep.backends.process.container import HostContainer
from rep.backends.process.directory import ContainerDir, Record
from rep.backends.process.files import remove_tree
from rep.backends.process.ports import reserved_ports
from rep.backends.process.process_table import ProcessTable, kill_all, measure
from rep.backends.process.threads import in_thread
from rep.backends.protocol import (
    BackendError,
    Capability,
    Capacity,
    ContainerNotFoundError,
    ContainerSpec,
    ImageDefaults,
    Libraries,
    Owner,
    Progress,
    Usage,
)
from rep.base.nursery import Nursery
from rep.model.rootfs import DockerImage, OtherRootFS, Preloaded, RootFS
from rep.model.volumes import Volume

T = TypeVar("T")


class ProcessBackend:
    """The `Backend` protocol, with a directory and a supervisor for each container."""

    shell = "/bin/sh"
    engine_url = ""
    capabilities: frozenset[Capability] = frozenset()

    def __init__(self, *, owner: Owner, root: Path, stacks: Collection[str]) -> None:
        # A cell id may hold any character, so it cannot name a directory.
        self._home = (
            root / hashlib.sha256(f"{owner.uuid}/{owner.cell_id}".encode()).hexdigest()[:16]
        )
        self.errors = 0
        self._stacks = stacks
        self._nursery = Nursery(on_error=lambda _: None)  # `wait` raises it.
        # Fewer than the loop's threads, so that a burst never holds up output and statuses.
        self._turns = asyncio.Semaphore(3)
        self._destroying: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def availability(self) -> AsyncIterator[str]:
        """Yields nothing: the runtime is this machine, which has no outages."""
        yield await asyncio.Future[str]()

    async def ping(self) -> None:
        """Does nothing: the runtime is this machine."""

    async def prepare(self) -> None:
        self._home = await in_thread(f"use {self._home}", self._prepare)

    async def close(self) -> None:
        await self._nursery.close()

    async def capacity(self) -> Capacity:
        return await in_thread(
            "measure the machine",
            lambda: Capacity(psutil.virtual_memory().total, shutil.disk_usage(self._home).total),
        )

    async def image_defaults(
        self,
        rootfs: RootFS,
        *,
        username: str = "",
        password: str = "",
        progress: Progress | None = None,
        refresh: bool = False,
    ) -> ImageDefaults:
        raise BackendError("an image needs the docker backend")

    async def libraries(self, program: Path, image: str) -> Libraries:
        raise BackendError(f"the process backend has no {Capability.PROXY}")

    async def check_firewall(self, helper_image: str) -> None:
        raise BackendError(f"the process backend has no {Capability.EGRESS_RULES}")

    async def check_live_mounts(self, directory: Path, feature: str) -> None:
        pass

    async def create(self, spec: ContainerSpec) -> HostContainer:
        match spec.rootfs:
            case DockerImage(reference):
                raise BackendError(f'the image "{reference}" needs the docker backend')
            case OtherRootFS(scheme):
                raise BackendError(f'unsupported rootfs scheme "{scheme}"')
            case Preloaded(stack) if stack not in self._stacks:
                raise BackendError(f'unknown stack "{stack}"')
        if spec.privileged:
            raise BackendError("a privileged container needs the docker backend")
        async with self._turns:
            return await self._call(f'create container "{spec.handle}"', lambda: self._create(spec))

    async def lookup(self, handle: str) -> HostContainer:
        return await in_thread(f'look up container "{handle}"', lambda: self._lookup(handle))

    async def handles(self) -> set[str]:
        return set(await self._call("list containers", self._containers))

    async def destroy(self, handle: str) -> None:
        async with self._destroying.setdefault(handle, asyncio.Lock()), self._turns:
            await self._call(f'destroy container "{handle}"', lambda: self._destroy(handle))

    async def volumes(self) -> list[Volume]:
        return []

    async def remove_volume(self, name: str) -> None:
        raise BackendError("a volume needs the docker backend")

    async def usage(
        self, handles: Collection[str] | None = None, *, disk: bool = True
    ) -> Mapping[str, Usage]:
        return await self._call("measure containers", lambda: self._usage(handles, disk=disk))

    async def _call(self, doing: str, work: Callable[[], T]) -> T:
        try:
            return await in_thread(doing, work)
        except BackendError:
            self.errors += 1
            raise

    def _prepare(self) -> Path:
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._home.resolve()

    def _containers(self) -> dict[str, ContainerDir]:
        """Lists the directories by handle. A listing is exact even on a disk that ignores case."""
        return {path.name: ContainerDir(path) for path in self._home.iterdir() if path.is_dir()}

    def _lookup(self, handle: str) -> HostContainer:
        container = self._containers().get(handle)
        if container is None or (record := container.record()) is None:
            raise ContainerNotFoundError(f'container "{handle}" not found')
        return HostContainer(container, record, nursery=self._nursery)

    def _create(self, spec: ContainerSpec) -> HostContainer:
        container = ContainerDir(self._home / spec.handle)
        container.path.mkdir()
        root = container.root
        root.make_dir("/tmp")
        root.make_dir("/home/vcap")
        for mount in sorted(spec.mounts, key=lambda mount: root.resolve(mount.target)):
            place = root.link if mount.live_for else root.copy_in
            place(mount.source, mount.target)
        mounted_bytes = root.size_bytes()
        container.start_supervisor()
        with reserved_ports(self._home.parent, spec) as dynamic:
            held = [(port, "tcp") for port in dynamic.values()]
            held += [(port.host, port.protocol) for port in spec.fixed_ports]
            record = Record(list(spec.host_ports(dynamic).items()), mounted_bytes, held)
            container.record_file.write_bytes(msgspec.json.encode(record))
        return HostContainer(container, record, nursery=self._nursery)

    def _destroy(self, handle: str) -> None:
        if container := self._containers().get(handle):
            container.record_file.unlink(missing_ok=True)
            kill_all(container)
            remove_tree(container.path)

    def _usage(self, handles: Collection[str] | None, *, disk: bool) -> dict[str, Usage]:
        table, usage = ProcessTable(), {}
        for handle, container in self._containers().items():
            if handles is not None and handle not in handles:
                continue
            with suppress(OSError):
                if (record := container.record()) and (pid := container.supervisor_pid()):
                    usage[handle] = measure(container, record, table.family(pid), disk=disk)
        return usage
