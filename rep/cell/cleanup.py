"""Removes every container when the cell shuts down. What has not begun waits for the next run."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from signal import Signals

from rep.backends.protocol import Backend, BackendError
from rep.base.errors import RepError
from rep.base.nursery import for_all
from rep.executor.container import Container, State
from rep.executor.errors import ExecutorError
from rep.executor.executor import Executor
from rep.lager.logger import Logger

_LONGEST_OUTAGE_S = 10


class CleanupError(RepError):
    pass


class Cleanup:
    """The last part of a cell to stop. `seal` stores the outcome of a task that has ended."""

    def __init__(
        self, executor: Executor, seal: Callable[[Container], Awaitable[None]], logger: Logger
    ) -> None:
        self._executor = executor
        self._seal = seal
        self._logger = logger

    def start(self) -> None:
        self._logger.info("started")

    async def stop(self, cause: Signals, *, keep_containers: bool, hurry: asyncio.Event) -> None:
        """Workloads get their grace period, unless `hurry` is set. Raises `CleanupError`."""
        self._logger.info("signalled", {"signal": cause.value})
        try:
            if keep_containers:
                self._logger.info("keeping-containers", {"count": len(self._executor.containers())})
            else:
                await _remove_all(self._executor, self._seal, hurry, self._logger)
        finally:
            self._logger.info("complete")


async def _remove_all(
    executor: Executor,
    seal: Callable[[Container], Awaitable[None]],
    hurry: asyncio.Event,
    logger: Logger,
) -> None:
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
        impatience = group.create_task(_destroy_when(hurry, containers, executor.runtime.backend))
        logger.info("sending-signal-to-containers")
        deletions = group.create_task(for_all(containers, remove))
        logger.info("sent-signal-to-containers")
        logger.info("waiting-for-containers-to-stop")
        away_s = 0
        while not deletions.done() and away_s < (1 if hurry.is_set() else _LONGEST_OUTAGE_S):
            await asyncio.wait([deletions], timeout=1)
            away_s = away_s + 1 if executor.runtime.problem else 0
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
    """Deletes containers side by side. A failure is logged, and leaves the record in place."""
    await for_all(containers, lambda container: _delete(executor, container, logger))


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
