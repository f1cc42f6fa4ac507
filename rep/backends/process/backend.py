"""The containers of one owner: a directory each, under the cell's state."""

import asyncio
import fcntl
import hashlib
import shutil
import socket
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec
import psutil

from rep.backends.process.census import Census, kill_all, measure
from rep.backends.process.container import LOOPBACK, HostContainer
from rep.backends.process.directory import ContainerDir, Record
from rep.backends.process.files import remove_tree
from rep.backends.process.threads import in_thread
from rep.backends.protocol import (
    BackendError,
    Capacity,
    ContainerNotFoundError,
    ContainerSpec,
    Owner,
    Usage,
)
from rep.base.nursery import Nursery
from rep.model.rootfs import DockerImage, OtherRootFS, Preloaded


class ProcessBackend:
    shell = "/bin/sh"

    def __init__(self, *, owner: Owner, root: Path, stacks: Collection[str]) -> None:
        # A cell id may hold any character, so it cannot name a directory.
        self._home = (
            root / hashlib.sha256(f"{owner.uuid}/{owner.cell_id}".encode()).hexdigest()[:16]
        )
        self._stacks = stacks
        self._nursery = Nursery(on_error=lambda _: None)  # `wait` raises it.
        # Fewer than the loop's threads, so that a burst never holds up output and statuses.
        self._turns = asyncio.Semaphore(3)
        self._destroying: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def ping(self) -> None:
        """The runtime is this machine, which is there."""

    async def prepare(self) -> None:
        self._home = await in_thread(f"use {self._home}", self._prepare)

    async def close(self) -> None:
        await self._nursery.close()

    async def capacity(self) -> Capacity:
        return await in_thread(
            "measure the machine",
            lambda: Capacity(psutil.virtual_memory().total, shutil.disk_usage(self._home).total),
        )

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
            return await in_thread(f'create container "{spec.handle}"', lambda: self._create(spec))

    async def lookup(self, handle: str) -> HostContainer:
        return await in_thread(f'look up container "{handle}"', lambda: self._lookup(handle))

    async def handles(self) -> set[str]:
        return set(await in_thread("list containers", self._containers))

    async def destroy(self, handle: str) -> None:
        async with self._destroying.setdefault(handle, asyncio.Lock()), self._turns:
            await in_thread(f'destroy container "{handle}"', lambda: self._destroy(handle))

    async def usage(self) -> Mapping[str, Usage]:
        return await in_thread("measure containers", self._usage)

    def _prepare(self) -> Path:
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._home.resolve()

    def _containers(self) -> dict[str, ContainerDir]:
        """Going by the listing keeps handles exact on a disk that ignores case."""
        return {path.name: ContainerDir(path) for path in self._home.iterdir() if path.is_dir()}

    def _lookup(self, handle: str) -> HostContainer:
        container = self._containers().get(handle)
        if container is None:
            raise ContainerNotFoundError(f'container "{handle}" not found')
        return HostContainer(container, container.require_record(), nursery=self._nursery)

    def _create(self, spec: ContainerSpec) -> HostContainer:
        container = ContainerDir(self._home / spec.handle)
        container.path.mkdir()
        root = container.root
        root.make_dir("/tmp")
        root.make_dir("/home/vcap")
        for mount in sorted(spec.mounts, key=lambda mount: root.resolve(mount.target)):
            root.copy_in(mount.source, mount.target)
        mounted_bytes = root.size_bytes()
        container.start_supervisor()
        with self._free_ports(len(spec.ports)) as free:
            record = Record(list(zip(spec.ports, free, strict=True)), mounted_bytes)
            container.record_file.write_bytes(msgspec.json.encode(record))
        return HostContainer(container, record, nursery=self._nursery)

    @contextmanager
    def _free_ports(self, count: int) -> Iterator[list[int]]:
        """Ports to record before the block ends. A port is taken even if nothing listens yet."""
        with ExitStack() as held:
            cells = self._home.parent
            fcntl.flock(held.enter_context((cells / "ports.lock").open("w")), fcntl.LOCK_EX)
            records = (ContainerDir(path).record() for path in cells.glob("*/*/") if count)
            taken = {port for record in records if record for _, port in record.host_ports}
            yield list(islice((port for port in _unused_ports(held) if port not in taken), count))

    def _destroy(self, handle: str) -> None:
        if container := self._containers().get(handle):
            container.record_file.unlink(missing_ok=True)
            kill_all(container)
            remove_tree(container.path)

    def _usage(self) -> dict[str, Usage]:
        census, usage = Census(), {}
        for handle, container in self._containers().items():
            with suppress(OSError):
                if (record := container.record()) and (pid := container.supervisor_pid()):
                    usage[handle] = measure(container, record, census.family(pid))
        return usage


def _unused_ports(held: ExitStack) -> Iterator[int]:
    """Each stays bound until `held` closes, so the kernel never offers it twice."""
    while True:
        probe = held.enter_context(socket.socket())
        probe.bind((LOOPBACK, 0))
        yield probe.getsockname()[1]
