"""The `Backend` that runs real containers."""

import copy
import re
from collections.abc import AsyncIterator, Collection, Mapping
from functools import partial
from pathlib import Path

from rep.backends.docker import config, reports, toolbox
from rep.backends.docker.container import DockerContainer
from rep.backends.docker.endpoint import Endpoint
from rep.backends.docker.engine import CALL_TIMEOUT_S, EngineError
from rep.backends.docker.host import Host
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.link import Link
from rep.backends.docker.usage import sample
from rep.backends.protocol import (
    BackendUnavailableError,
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
from rep.lager.logger import Logger
from rep.model.config import PullPolicy
from rep.model.rootfs import RootFS
from rep.model.volumes import Volume

_PORT_TAKEN = re.compile("already allocated|already in use")


class DockerBackend:
    """One cell's containers on an engine."""

    shell = toolbox.SHELL

    def __init__(
        self,
        *,
        owner: Owner,
        stacks: Mapping[str, str],
        toolbox_image: str,
        work_dir: Path,
        logger: Logger,
        pull_policy: PullPolicy = "missing",
        publish_address: str = "127.0.0.1",
        endpoint: Endpoint | None = None,
        timeout_s: float = CALL_TIMEOUT_S,
    ) -> None:
        self._logger = logger
        self._publish_address = publish_address
        self._host = Host(
            owner=owner,
            stacks=stacks,
            toolbox_image=toolbox_image,
            pull_policy=pull_policy,
            work_dir=work_dir,
            logger=logger,
            endpoint=endpoint,
            timeout_s=timeout_s,
        )
        self._host.users.add(self)
        self.kept_images = self._host.kept_images
        self._engine = self._host.engine
        self._inventory = self._host.inventory
        self._containers: dict[str, DockerContainer] = {}

    def sibling(self, owner: Owner, *, logger: Logger | None = None) -> "DockerBackend":
        """A backend for another cell, which shares this one's `Host`. Close each by itself."""
        other = copy.copy(self)
        other._logger = logger or self._logger
        other._inventory = self._host.inventory  # It knows which scratch containers are in use.
        if owner != other._inventory.owner:
            other._inventory = Inventory(self._engine, owner, other._logger)
        other._containers = {}
        self._host.users.add(other)
        return other

    @property
    def capabilities(self) -> frozenset[Capability]:
        # Podman publishes ports on each of a container's networks, which a rename would disturb.
        names = () if self._engine.is_podman else (Capability.NAMES,)
        always = Capability.WRITABLE_MOUNTS, Capability.PROXY, Capability.EGRESS_RULES
        return frozenset({*always, Capability.VOLUMES, *names})

    @property
    def errors(self) -> int:
        return self._engine.errors

    @property
    def engine_url(self) -> str:
        return self._engine.url

    def availability(self) -> AsyncIterator[str]:
        return self._host.watch.availability()

    async def ping(self) -> None:
        await self._engine.ping()

    async def prepare(self) -> None:
        await self._host.prepare()

    async def close(self) -> None:
        while self._containers:
            _, container = self._containers.popitem()
            await container.link.close(BackendUnavailableError("the Docker backend is closed"))
        if self._inventory is not self._host.inventory:
            await self._inventory.close()
        await self._host.leave(self)

    async def capacity(self) -> Capacity:
        return await self._host.capacity()

    async def image_defaults(
        self,
        rootfs: RootFS,
        *,
        username: str = "",
        password: str = "",
        progress: Progress | None = None,
        refresh: bool = False,
    ) -> ImageDefaults:
        image = await self._host.stacks.image(rootfs, username, password, progress, refresh=refresh)
        return reports.image_defaults(image)

    async def libraries(self, program: Path, image: str) -> Libraries:
        return await self._host.helpers.libraries(program, image)

    async def check_firewall(self, helper_image: str) -> None:
        await self._host.helpers.check_firewall(helper_image)

    async def check_live_mounts(self, directory: Path, feature: str) -> None:
        await self._host.mounts.require_shared(directory, feature)

    async def create(self, spec: ContainerSpec) -> DockerContainer:
        host = self._host
        if spec.naming == "server":  # First, so that a client which starts beside it finds it.
            await host.names.provide()
        image, has_toolbox = await host.stacks.image_for(spec)
        labels = self._inventory.labels(spec.handle)
        mounts = [await host.mounts.declare(mount, labels) for mount in spec.mounts]
        own_mounts = [config.volume(config.DISK_DIR, labels)]
        if not has_toolbox:
            own_mounts.append(await host.toolbox.declare())
        wanted = config.container_config(
            spec,
            image=image,
            mounts=[*mounts, *own_mounts],
            labels=labels,
            publish_address=self._publish_address,
            podman=self._engine.is_podman,
        )
        platform = host.stacks.platform(spec.rootfs)
        async with host.starts.slot():
            container = await self._inventory.create(spec.handle, wanted, platform)
            if spec.libraries:
                await host.helpers.put_libraries(container, spec.libraries)
            for mount, declared in zip(spec.mounts, mounts, strict=True):
                await host.mounts.fill(container, mount, declared)
            await self._start(container, spec)
        if spec.naming:
            await host.names.join(spec.handle, container)
        if spec.egress:  # Only the supervisor runs so far.
            cluster = await host.names.subnet() if spec.naming else None
            await host.helpers.confine(container, spec.handle, spec.egress, cluster)
        started = await self.lookup(spec.handle)
        await host.mounts.settle(started.id, started.link, spec.mounts)
        return started

    async def lookup(self, handle: str) -> DockerContainer:
        inspected = await self._inventory.inspect(handle)
        if not inspected or not reports.was_started(inspected):
            raise ContainerNotFoundError(f"container {handle} is not running")
        if (known := self._containers.get(handle)) and known.id == inspected["Id"]:
            return known
        logger = self._logger.with_data({"handle": handle})
        link = Link(self._engine, inspected, handle=handle, logger=logger)
        rename = partial(self._host.names.assign, handle, inspected["Id"])
        container = DockerContainer(self._engine, self._host.threads, link, inspected, rename)
        self._containers[handle] = container
        if known:
            await known.link.close(ContainerNotFoundError(f"container {handle} was replaced"))
        return container

    async def handles(self) -> set[str]:
        return await self._inventory.handles()

    async def destroy(self, handle: str) -> None:
        await self._let_go(handle)
        await self._host.names.settle(handle)
        async with self._host.removals.slot():
            await self._inventory.remove(handle)
        await self._let_go(handle)  # It may have been looked up meanwhile.

    async def volumes(self) -> list[Volume]:
        return await self._host.mounts.volumes.list()

    async def remove_volume(self, name: str) -> None:
        await self._host.mounts.volumes.remove(name)

    async def usage(
        self, handles: Collection[str] | None = None, *, disk: bool = True
    ) -> Mapping[str, Usage]:
        listed = await self._inventory.list()
        wanted = {each: listed[each] for each in listed if handles is None or each in handles}
        return await sample(self._engine, wanted, self._logger, disk=disk)

    async def _let_go(self, handle: str) -> None:
        if container := self._containers.pop(handle, None):
            await container.link.close(ContainerNotFoundError(f"container {handle} was destroyed"))

    async def _start(self, container: str, spec: ContainerSpec) -> None:
        try:
            await self._engine.command("POST", f"/containers/{container}/start")
        except EngineError as error:
            said = str(error)
            named = [port for port in spec.fixed_ports if re.search(rf":{port.host}\b", said)]
            if len(named) == 1 and _PORT_TAKEN.search(said):
                raise named[0].taken() from error
            raise
