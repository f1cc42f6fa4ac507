"""Removes every container when the cell shuts down."""

import asyncio
from contextlib import suppress

from rep.backends.protocol import Backend, BackendError
from rep.base.errors import RepError
from rep.executor.container import Container
from rep.executor.errors import ExecutorError
from rep.executor.executor import Executor
from rep.lager.logger import Logger


class CleanupError(RepError):
    pass


async def clean_up(
    executor: Executor, backend: Backend, *, hurry: asyncio.Event, logger: Logger
) -> None:
    """Workloads get their grace period, unless `hurry` is set."""
    logger.info("stopping-all-containers")
    containers = executor.containers(logger)
    async with asyncio.TaskGroup() as group:
        impatience = group.create_task(_destroy_when(hurry, containers, backend))
        logger.info("sending-signal-to-containers")
        deletions = group.create_task(delete_all(executor, containers, logger))
        logger.info("sent-signal-to-containers")
        logger.info("waiting-for-containers-to-stop")
        await deletions
        impatience.cancel()
    if left := executor.containers():
        logger.info("failed-to-cleanup-all-containers")
        raise CleanupError(
            f"{len(left)} of the containers could not be removed; "
            "the next start with this state_dir removes them"
        )
    logger.info("stopped-containers-successfully")


async def delete_all(executor: Executor, containers: list[Container], logger: Logger) -> None:
    """Failures are logged, and leave the record in place."""

    async def delete(container: Container) -> None:
        with suppress(ExecutorError, BackendError):
            await executor.delete(container, logger)

    async with asyncio.TaskGroup() as group:
        for container in containers:
            group.create_task(delete(container))


async def _destroy_when(
    hurry: asyncio.Event, containers: list[Container], backend: Backend
) -> None:
    await hurry.wait()
    destroying = (backend.destroy(container.guid) for container in containers)
    await asyncio.gather(*destroying, return_exceptions=True)
