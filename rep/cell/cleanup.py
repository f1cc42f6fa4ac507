"""Removes every container when the cell shuts down. What has not begun waits for the next run."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from rep.backends.protocol import Backend, BackendError
from rep.base.errors import RepError
from rep.executor.container import Container, State
from rep.executor.errors import ExecutorError
from rep.executor.executor import Executor
from rep.executor.runtime import Runtime
from rep.lager.logger import Logger

_OUTAGE_PATIENCE_S = 10


class CleanupError(RepError):
    pass


async def clean_up(
    executor: Executor,
    backend: Backend,
    runtime: Runtime,
    *,
    seal: Callable[[Container], Awaitable[None]],
    hurry: asyncio.Event,
    logger: Logger,
) -> None:
    """Workloads get their grace period, unless `hurry` is set. `seal` stores a task's outcome."""

    async def remove(container: Container) -> None:
        if container.owes_outcome:
            await seal(container)
        # Nothing awaits from here to the stop, so no step begins that the record would not show.
        if container.owes_outcome or _awaits_creation(container):
            executor.keep_record(container)
        await _delete(executor, container, logger)

    logger.info("stopping-all-containers")
    containers = [each for each in executor.containers(logger) if _must_go(each)]
    async with asyncio.TaskGroup() as group:
        impatience = group.create_task(_destroy_when(hurry, containers, backend))
        logger.info("sending-signal-to-containers")
        deletions = group.create_task(_for_all(containers, remove))
        logger.info("sent-signal-to-containers")
        logger.info("waiting-for-containers-to-stop")
        away_s = 0
        while not deletions.done() and away_s < (1 if hurry.is_set() else _OUTAGE_PATIENCE_S):
            await asyncio.wait([deletions], timeout=1)
            away_s = away_s + 1 if runtime.problem else 0
        deletions.cancel()
        impatience.cancel()
    if left := [each for each in containers if executor.find(each.guid)]:
        logger.info("failed-to-cleanup-all-containers")
        raise CleanupError(
            f"{len(left)} of the containers could not be removed; "
            "`rep clean`, or the next start with this state_dir, removes them"
        )
    logger.info("stopped-containers-successfully")


async def delete_all(executor: Executor, containers: list[Container], logger: Logger) -> None:
    """Failures are logged, and leave the record in place."""
    await _for_all(containers, lambda container: _delete(executor, container, logger))


async def _for_all(
    containers: list[Container], step: Callable[[Container], Coroutine[Any, Any, None]]
) -> None:
    async with asyncio.TaskGroup() as group:
        for container in containers:
            group.create_task(step(container))


async def _delete(executor: Executor, container: Container, logger: Logger) -> None:
    with suppress(ExecutorError, BackendError):
        await executor.delete(container, logger)


def _awaits_creation(container: Container) -> bool:
    return container.state is State.INITIALIZING and not container.deleting


def _must_go(container: Container) -> bool:
    return container.state is not State.RESERVED or container.deleting


async def _destroy_when(
    hurry: asyncio.Event, containers: list[Container], backend: Backend
) -> None:
    await hurry.wait()
    # One that has ended has no grace period to lose, but may have a result to be read.
    destroying = (backend.destroy(each.guid) for each in containers if not each.owes_outcome)
    await asyncio.gather(*destroying, return_exceptions=True)
