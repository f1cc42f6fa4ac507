"""From a reservation to a runtime container: cached dependencies, limits, and the create call."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

from rep.backends.protocol import BackendError, Container, ContainerSpec, Mount
from rep.base.clock import monotonic_s
from rep.base.errors import RepError
from rep.executor.app_log import AppLog
from rep.executor.container import RunRequest
from rep.executor.facilities import Facilities
from rep.executor.ledger import MB
from rep.executor.steps.download import downloaded, source_of
from rep.executor.transfers.protocol import TransferError
from rep.lager.logger import Logger
from rep.model.auction import Item
from rep.model.definitions import CachedDependency
from rep.model.duration import format_duration
from rep.model.rootfs import RootFSError, parse_rootfs

DEFAULT_MAX_PIDS = 4096
"""For work that names no limit: ample for an app, and short of a fork bomb."""


class CreateError(RepError):
    """Another cell might do better, so a task is rejected and not failed."""


async def create_container(
    request: RunRequest,
    item: Item,
    *,
    facilities: Facilities,
    cell_memory_mb: int,
    held: AsyncExitStack | None,
    maybe_exists: bool,
    app_log: AppLog,
    logger: Logger,
) -> tuple[Container, tuple[str, ...]]:
    """Also gives the cached directories that it has mounted, which `held` keeps for it."""
    async with facilities.creates:
        logger.info("creating-container")
        with logger.session("containerstore-create").span() as store:
            creation = _Creation(request, facilities, app_log, store.session("node-create"))
            creation.maybe_exists = maybe_exists
            try:
                with facilities.timings["create"].timing():
                    mounts = await creation.dependencies(held) if held else ()
                    container = await creation.create(item, mounts, cell_memory_mb)
            except CreateError as error:
                store.error("failed-to-create-container", error)
                raise
    return container, tuple(str(mount.source) for mount in mounts)


class _Creation:
    def __init__(
        self, request: RunRequest, facilities: Facilities, app_log: AppLog, logger: Logger
    ) -> None:
        self.maybe_exists = False
        self._request = request
        self._facilities = facilities
        self._app_log = app_log
        self._logger = logger

    async def create(self, item: Item, mounts: tuple[Mount, ...], cell_memory_mb: int) -> Container:
        if self._request.has_volume_mounts:
            unsupported = CreateError("failed to mount volume, errors: rep has no volume drivers")
            self._logger.error("failed-to-mount-volume", unsupported)
            raise unsupported
        if target := self._request.certificates_path:
            source = Path(self._facilities.config.trusted_system_certificates_path)
            mounts += (Mount(source, target, foreign=True),)
        cell = f"Cell {self._facilities.config.cell_id}"
        self._app_log.remark(f"{cell} creating container for instance {item.guid}")
        self._logger.info("creating-container-in-garden")
        started_s = monotonic_s()
        try:
            spec = self._spec(item, mounts, cell_memory_mb)
            container = await self._facilities.runtime.patiently(lambda: self._attempt(spec))
        except (BackendError, RootFSError, CreateError) as error:
            took = {"create-took": format_duration(monotonic_s() - started_s)}
            self._logger.error("failed-to-create-container-in-garden", error)
            self._logger.info("failed-to-create-container-in-garden", took)
            self._logger.error("failed-to-create-container", error)
            self._app_log.remark(
                f"{cell} failed to create container for instance {item.guid}: {error}"
            )
            raise CreateError(f"failed to create container: {error}") from error
        took = {"create-took": format_duration(monotonic_s() - started_s)}
        self._logger.info("created-container-in-garden", took)
        self._app_log.remark(f"{cell} successfully created container for instance {item.guid}")
        return container

    async def _attempt(self, spec: ContainerSpec) -> Container:
        # No step has run in what an unanswered attempt left, so it can simply go.
        if self.maybe_exists:
            await self._facilities.backend.destroy(spec.handle)
        self.maybe_exists = True
        return await self._facilities.backend.create(spec)

    def _spec(self, item: Item, mounts: tuple[Mount, ...], cell_memory_mb: int) -> ContainerSpec:
        request, config = self._request, self._facilities.config
        if request.privileged and not config.allow_privileged_containers:
            raise CreateError("privileged containers need allow_privileged_containers")
        cpu_shares = config.container_max_cpu_shares * request.cpu_weight // 100
        if config.set_cpu_weight and item.memory_mb:
            cpu_shares = item.memory_mb
        return ContainerSpec(
            handle=item.guid,
            rootfs=parse_rootfs(request.rootfs, default_stack=config.default_stack),
            memory_bytes=(item.memory_mb or cell_memory_mb) * MB,
            max_pids=item.max_pids or DEFAULT_MAX_PIDS,
            cpu_shares=cpu_shares,
            ports=request.ports if config.enable_unproxied_port_mappings else (),
            fixed_ports=request.fixed_ports,
            mounts=mounts,
            privileged=request.privileged,
            image_username=request.image_username,
            image_password=request.image_password,
        )

    async def dependencies(self, held: AsyncExitStack) -> tuple[Mount, ...]:
        wanted = self._request.cached_dependencies
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._fetch(each, held)) for each in wanted]
        except* TransferError as errors:
            raise CreateError("failed to download cached artifacts") from errors
        return tuple(task.result() for task in tasks)

    async def _fetch(self, dependency: CachedDependency, held: AsyncExitStack) -> Mount:
        name = dependency.name
        try:
            async with self._facilities.downloads:
                if name:
                    self._app_log.remark(f"Downloading {name}...")
                directory = self._facilities.transfers.fetch_directory(source_of(dependency))
                fetched = await held.enter_async_context(directory)
        except TransferError as error:
            data = {"cache-key": dependency.cache_key, "download-url": dependency.from_}
            self._logger.error("failed-fetching-cache-dependency", error, data)
            self._app_log.remark(f"Downloading {name or dependency.from_} failed: {error}")
            raise
        if name:
            self._app_log.remark(downloaded(name, fetched))
        return Mount(fetched.path, dependency.to)
