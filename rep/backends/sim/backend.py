"""The `Backend` protocol, on a simulated machine."""

import re
import time
from collections.abc import AsyncIterator, Collection, Mapping
from pathlib import Path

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
from rep.backends.sim.container import SimContainer
from rep.backends.sim.world import SimWorld
from rep.model.rootfs import OtherRootFS, Preloaded, RootFS
from rep.model.volumes import Volume

_CAPACITY = Capacity(memory_bytes=16384 * 2**20, disk_bytes=131072 * 2**20)
_RUNTIME_CHECK = re.compile("check-[0-9a-f-]{36}")
_NO_USAGE = Usage(cpu_ns=0, memory_bytes=0, disk_bytes=0)


class SimBackend:
    """One owner's containers in a `SimWorld`, whose profile times each call and may fail it."""

    shell = "/bin/sh"
    engine_url = ""
    capabilities = frozenset(Capability)

    def __init__(
        self, *, owner: Owner, stacks: Collection[str], world: SimWorld | None = None
    ) -> None:
        self._stacks = stacks
        self.world = world or SimWorld()
        self._containers = self.world.containers.setdefault(owner, {})

    @property
    def errors(self) -> int:
        return self.world.errors

    async def availability(self) -> AsyncIterator[str]:
        reported = ""
        while True:
            while self.world.outage == reported:
                await self.world.changed.wait()
            yield (reported := self.world.outage)

    async def ping(self) -> None:
        self.world.require_available()

    async def prepare(self) -> None:
        self.world.require_available()

    async def close(self) -> None:
        pass

    async def capacity(self) -> Capacity:
        self.world.require_available()
        return _CAPACITY

    async def image_defaults(
        self,
        rootfs: RootFS,
        *,
        username: str = "",
        password: str = "",
        progress: Progress | None = None,
        refresh: bool = False,
    ) -> ImageDefaults:
        self.world.require_available()
        return ImageDefaults()

    async def libraries(self, program: Path, image: str) -> Libraries:
        self.world.require_available()
        return Libraries()

    async def check_firewall(self, helper_image: str) -> None:
        self.world.require_available()

    async def check_live_mounts(self, directory: Path, feature: str) -> None:
        pass

    async def create(self, spec: ContainerSpec) -> SimContainer:
        match spec.rootfs:
            case OtherRootFS(scheme):
                raise BackendError(f'unsupported rootfs scheme "{scheme}"')
            case Preloaded(stack) if stack not in self._stacks:
                raise BackendError(f'unknown stack "{stack}"')
        world = self.world
        world.require_available()
        await world.spend(world.profile.durations.create)
        # The cell's check of the runtime is spared, or chance could keep it from starting.
        if not _RUNTIME_CHECK.fullmatch(spec.handle) and world.fails(
            world.profile.failures.create, "fail-creates"
        ):
            raise BackendError("simulated failure")
        if spec.handle in self._containers:
            raise BackendError(f'container "{spec.handle}" already exists')
        for mount in spec.mounts:
            if mount.volume:
                world.volumes.setdefault(mount.volume.name, time.time_ns())
        container = self._containers[spec.handle] = SimContainer(world, spec, world.connect(spec))
        world.require_available()  # An outage that began meanwhile loses only the reply.
        return container

    async def lookup(self, handle: str) -> SimContainer:
        self.world.require_available()
        if handle not in self._containers:
            raise ContainerNotFoundError(f'container "{handle}" not found')
        return self._containers[handle]

    async def handles(self) -> set[str]:
        self.world.require_available()
        return set(self._containers)

    async def destroy(self, handle: str) -> None:
        self.world.require_available()
        await self.world.spend(self.world.profile.durations.destroy)
        if container := self._containers.pop(handle, None):
            container.vanish()
        self.world.require_available()

    async def volumes(self) -> list[Volume]:
        return [Volume(name=name, created_at=at) for name, at in self.world.volumes.items()]

    async def remove_volume(self, name: str) -> None:
        self.world.volumes.pop(name, None)

    async def usage(
        self, handles: Collection[str] | None = None, *, disk: bool = True
    ) -> Mapping[str, Usage]:
        self.world.require_available()
        alive = (handle for handle, each in self._containers.items() if not each.dead)
        return {handle: _NO_USAGE for handle in alive if handles is None or handle in handles}

    def end(self, handle: str, *, status: int, result: bytes) -> bool:
        """Ends the container's held and long-running processes. False if it has none just now."""
        container = self._containers.get(handle)
        held = [p for p in container.processes.values() if p.held] if container else []
        for process in held:
            process.end(status, result)
        return bool(held)
