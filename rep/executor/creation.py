"""Turns a reservation into a container of the backend."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from rep.backends import protocol as backends
from rep.base.clock import elapsed_ns, monotonic_s
from rep.executor.app_log import AppLog
from rep.executor.container import Container, RunRequest
from rep.executor.errors import CreateError
from rep.executor.extensions.extension import Extension, Plan
from rep.executor.ledger import MB
from rep.executor.runtime import Runtime
from rep.executor.steps.timed_setup import SETUP_FAILED
from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait
from rep.model.config import Config
from rep.model.duration import format_duration
from rep.model.rootfs import RootFSError, parse_rootfs

DEFAULT_MAX_PIDS = 4096
"""For work that names no limit: ample for an app, and short of a fork bomb."""
_CREATION = ("GardenContainerCreationSucceededDuration", "GardenContainerCreationFailedDuration")


def cpu_shares(config: Config, record: Container) -> int:
    """A container's weight for the CPU. 0 leaves the runtime's default."""
    if config.set_cpu_weight and record.item.memory_mb:
        return record.item.memory_mb
    weight = record.request.cpu_weight if record.request else 0
    return config.container_max_cpu_shares * weight // 100


class Creator:
    """Creates containers, with their limits and with what the extensions add."""

    def __init__(
        self,
        config: Config,
        runtime: Runtime,
        extensions: Sequence[Extension],
        *,
        cell_memory_mb: int,
    ) -> None:
        self._config = config
        self._runtime = runtime
        self._extensions = extensions
        self._cell_memory_mb = cell_memory_mb
        self._pool = asyncio.Semaphore(config.create_work_pool_size)

    async def create(
        self,
        record: Container,
        request: RunRequest,
        *,
        may_exist: bool,
        app_log: AppLog,
        logger: Logger,
    ) -> backends.Container:
        """Has the extensions prepare a container, and creates it. Raises `CreateError`.

        Their notes and variables go into `record`. With `may_exist`, a leftover is destroyed first.
        """
        for extension in self._extensions:
            await extension.wait_turn(record, request, app_log)
        async with self._pool:
            logger.info("creating-container")
            with logger.session("containerstore-create").span() as store:
                plan = Plan(record, request, app_log, store.session("node-create"))
                started_s = monotonic_s()
                try:
                    for extension in self._extensions:
                        await extension.prepare(plan)
                    container = await self._create(plan, may_exist=may_exist)
                except CreateError as error:
                    took = {"duration": elapsed_ns(started_s)}
                    plan.logger.error("container-setup-failed", error, took)
                    app_log.meter.duration(SETUP_FAILED, monotonic_s() - started_s)
                    store.error("failed-to-create-container", error)
                    raise
                self._runtime.timings["create"].observe(monotonic_s() - started_s)
        if plan.notes:
            record.notes = plan.notes
        if plan.variables:
            record.request = replace(request, env={**request.env, **plan.variables})
        return container

    async def restore(self, record: Container) -> None:
        """Has the extensions take up a container of an earlier run."""
        for extension in self._extensions:
            await extension.restore(record)

    async def release(self, record: Container, logger: Logger) -> None:
        """Has the extensions undo their work, last first. Call it once the container is gone."""
        for extension in reversed(self._extensions):
            await extension.release(record, logger)

    async def _create(self, plan: Plan, *, may_exist: bool) -> backends.Container:
        backend, logger = self._runtime.backend, plan.logger
        cell, instance = f"Cell {self._config.cell_id}", f"for instance {plan.record.guid}"

        async def attempt() -> backends.Container:
            nonlocal may_exist
            if may_exist:  # No step has run in what an unanswered attempt left, so it can go.
                await backend.destroy(spec.handle)
            may_exist = True
            return await backend.create(spec)

        if plan.request.checks or logger.has(Trait.CHECK_MOUNTS_FOR_ALL):
            logger.info("adding-healthcheck-bindmounts")
        plan.app_log.remark(f"{cell} creating container {instance}")
        logger.info("creating-container-in-garden")
        started_s = monotonic_s()
        try:
            spec = self._spec(plan)
            with self._runtime.meter.timing(*_CREATION):
                container = await self._runtime.retry(attempt)
        except (backends.BackendError, RootFSError, CreateError) as error:
            took = {"create-took": format_duration(monotonic_s() - started_s)}
            logger.error("failed-to-create-container-in-garden", error)
            logger.info("failed-to-create-container-in-garden", took)
            logger.error("failed-to-create-container", error)
            plan.app_log.complain(f"{cell} failed to create container {instance}: {error}")
            raise CreateError(f"failed to create container: {error}") from error
        took = {"create-took": format_duration(monotonic_s() - started_s)}
        logger.info("created-container-in-garden", took)
        logger.debug("container-created", {"address": container.network.container_address})
        plan.app_log.remark(f"{cell} successfully created container {instance}")
        return container

    def _spec(self, plan: Plan) -> backends.ContainerSpec:
        request, item, config = plan.request, plan.record.item, self._config
        if request.privileged and not config.allow_privileged_containers:
            raise CreateError("privileged containers need allow_privileged_containers")
        if any(mount.writable for mount in plan.mounts):
            plan.needs.add(backends.Capability.WRITABLE_MOUNTS)
        if missing := sorted(plan.needs - self._runtime.backend.capabilities):
            raise CreateError(f"the {config.backend} backend has no {' and no '.join(missing)}")
        ports = request.ports if config.enable_unproxied_port_mappings else ()
        role: Literal["client", "server"] = "server" if request.long_running else "client"
        return backends.ContainerSpec(
            handle=item.guid,
            rootfs=parse_rootfs(request.rootfs, default_stack=config.default_stack),
            memory_bytes=(item.memory_mb or self._cell_memory_mb) * MB + plan.memory_bytes,
            max_pids=item.max_pids or DEFAULT_MAX_PIDS,
            disk_bytes=item.disk_mb * MB,
            cpu_shares=cpu_shares(config, plan.record),
            ports=ports + tuple(plan.ports),
            fixed_ports=request.fixed_ports,
            mounts=tuple(plan.mounts),
            libraries=plan.libraries,
            egress=plan.egress,
            privileged=request.privileged,
            image_id=request.image_id,
            image_username=request.image_username,
            image_password=request.image_password,
            naming=role if self._runtime.has_names else "",
        )
