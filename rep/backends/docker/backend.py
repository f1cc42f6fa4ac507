"""The `Backend` that runs real containers."""

import asyncio
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from rep.backends.docker import config, toolbox
from rep.backends.docker.builtin import BuiltinStack
from rep.backends.docker.container import DockerContainer
from rep.backends.docker.endpoint import Endpoint
from rep.backends.docker.engine import Engine
from rep.backends.docker.images import Images
from rep.backends.docker.inventory import Inventory
from rep.backends.docker.link import Link
from rep.backends.docker.mounts import Mounts
from rep.backends.docker.stacks import Stacks
from rep.backends.docker.threads import Threads
from rep.backends.docker.usage import sample
from rep.backends.protocol import (
    BackendError,
    BackendUnavailableError,
    Capacity,
    ContainerNotFoundError,
    ContainerSpec,
    Owner,
    Usage,
)
from rep.lager.logger import Logger

# More at once only adds latency. The bound on removals leaves threads for other calls.
_CONCURRENT_STARTS = 4
_CONCURRENT_REMOVALS = 4


class DockerBackend:
    shell = toolbox.SHELL

    def __init__(
        self,
        *,
        owner: Owner,
        stacks: Mapping[str, str],
        toolbox_image: str,
        work_dir: Path,
        logger: Logger,
        publish_address: str = "127.0.0.1",
        endpoint: Endpoint | None = None,
    ) -> None:
        self._logger = logger
        self._publish_address = publish_address
        self._threads = threads = Threads()
        self._engine = engine = Engine(endpoint, threads)
        self._inventory = inventory = Inventory(engine, owner, logger)
        images = Images(engine, threads, logger)
        self._builtin = BuiltinStack(engine, threads, images, inventory, toolbox_image)
        self._stacks = Stacks(stacks, images, self._builtin, threads)
        self._mounts = Mounts(engine, threads, inventory, self._builtin, work_dir)
        self._starts = asyncio.Semaphore(_CONCURRENT_STARTS)
        self._removals = asyncio.Semaphore(_CONCURRENT_REMOVALS)
        self._containers: dict[str, DockerContainer] = {}
        self._supervisor = ""

    async def ping(self) -> None:
        await self._engine.ping()

    async def prepare(self) -> None:
        await self.ping()
        self._supervisor = await self._threads.disk(
            lambda: files("rep.backends.docker").joinpath("supervisor.sh").read_text("ascii")
        )
        await self._stacks.prepare()

    async def close(self) -> None:
        while self._containers:
            _, container = self._containers.popitem()
            await container.link.close(BackendUnavailableError("the Docker backend is closed"))
        await self._inventory.close()
        await self._threads.close()

    async def capacity(self) -> Capacity:
        """The engine's, which may be a virtual machine's. Only a container can see its disk."""
        info = await self._engine.call(lambda sdk: sdk.info())
        image = await self._builtin.image()
        report = await self._inventory.output_of(image["Id"], "$0 stat -f -c '%b %S' /")
        try:
            blocks, block_bytes = map(int, report.split())
        except ValueError:
            raise BackendError("cannot measure the Docker engine's disk") from None
        return Capacity(memory_bytes=info["MemTotal"], disk_bytes=blocks * block_bytes)

    async def create(self, spec: ContainerSpec) -> DockerContainer:
        image = await self._stacks.image(spec)
        labels = self._inventory.labels(spec.handle)
        mounts = [await self._mounts.declare(mount, labels) for mount in spec.mounts]
        needs_toolbox = not self._stacks.has_toolbox(spec)
        wanted = config.container_config(
            spec,
            image=image,
            mounts=[*mounts, config.volume(toolbox.DIRECTORY, labels)] if needs_toolbox else mounts,
            labels=labels,
            supervisor=self._supervisor,
            publish_address=self._publish_address,
        )
        async with self._starts:
            container = await self._inventory.create(spec.handle, wanted)
            if needs_toolbox:
                await self._builtin.put_toolbox(container)
            for mount, declared in zip(spec.mounts, mounts, strict=True):
                await self._mounts.fill(container, mount, declared)
            await self._engine.call(lambda sdk: sdk.start(container))
        return await self.lookup(spec.handle)

    async def lookup(self, handle: str) -> DockerContainer:
        inspected = await self._inventory.inspect(handle)
        if not inspected or not inspected["State"]["Running"]:
            raise ContainerNotFoundError(f"container {handle} is not running")
        if (known := self._containers.get(handle)) and known.id == inspected["Id"]:
            return known
        logger = self._logger.with_data({"handle": handle})
        link = Link(self._engine, inspected, handle=handle, logger=logger)
        container = DockerContainer(self._engine, self._threads, link, inspected)
        self._containers[handle] = container
        if known:
            await known.link.close(ContainerNotFoundError(f"container {handle} was replaced"))
        return container

    async def handles(self) -> set[str]:
        return set(await self._inventory.list())

    async def destroy(self, handle: str) -> None:
        if container := self._containers.pop(handle, None):
            await container.link.close(ContainerNotFoundError(f"container {handle} was destroyed"))
        async with self._removals:
            await self._inventory.remove(handle)

    async def usage(self) -> Mapping[str, Usage]:
        return await sample(self._engine, await self._inventory.list(), self._logger)
