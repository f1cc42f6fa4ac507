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
from rep.lager.vocabulary import Trait
from rep.model.auction import LRPItem, TaskItem

_LONGEST_OUTAGE_S = 10


class CleanupError(RepError):
    """Some containers could not be removed."""


class Cleanup:
    """Removes the containers at a shutdown, as the last part of a cell to stop."""

    def __init__(
        self,
        executor: Executor,
        store_outcome: Callable[[Container], Awaitable[None]],
        logger: Logger,
    ) -> None:
        self._executor = executor
        self._store_outcome = store_outcome
        self._logger = logger

    def start(self) -> None:
        self._logger.info("started")

    async def stop(
        self,
        cause: Signals,
        *,
        keep_containers: bool,
        evacuating: bool,
        hurry: asyncio.Event,
        interrupted: Callable[[str], None],
    ) -> None:
        """Removes them, with their grace period unless `hurry` is set. Raises `CleanupError`.

        `interrupted` takes the guid of each task that this cuts short.
        """
        self._logger.info("signalled", {"signal": cause.value})
        try:
            if keep_containers:
                self._logger.info("keeping-containers", {"count": len(self._executor.containers())})
            else:
                left = self._executor.containers() if evacuating else []
                self._count_stranded(left)
                for container in filter(_must_go, left):
                    self._executor.remark(container, "reached evacuation timeout for instance")
                await _remove_all(
                    self._executor, self._store_outcome, interrupted, hurry, self._logger
                )
        finally:
            self._logger.info("complete")

    def _count_stranded(self, left: list[Container]) -> None:
        """Logs how many of the containers that an evacuation has left are running instances."""
        self._logger.session("stranded-instances")  # Takes the number of Diego's call to the BBS.
        instances = (each for each in left if isinstance(each.item, LRPItem))
        count = sum(1 for each in instances if each.state is State.RUNNING)
        self._logger.info("finished-evacuating", {"stranded-evacuating-actual-lrps": count})
        self._executor.runtime.meter.gauge("StrandedEvacuatingActualLRPs", count)


async def _remove_all(
    executor: Executor,
    store_outcome: Callable[[Container], Awaitable[None]],
    interrupted: Callable[[str], None],
    hurry: asyncio.Event,
    logger: Logger,
) -> None:
    """Deletes the containers, and gives up if the backend stays away."""

    async def remove(container: Container) -> None:
        if container.owes_outcome:
            await store_outcome(container)
        # The next run reports or starts these. Nothing awaits from here to the stop, so no step
        # begins that the kept record would not show.
        if container.owes_outcome or _awaits_creation(container):
            executor.keep_record(container)
        elif isinstance(container.item, TaskItem) and not container.deleting:
            interrupted(container.guid)
        await _delete(executor, container, logger)

    lists_again = logger.has(Trait.LISTING_AFTER_CLEANUP)
    logger.info("stopping-all-containers")
    executor.runtime.shutting_down = True
    containers = [each for each in executor.containers(logger) if _must_go(each)]
    async with asyncio.TaskGroup() as group:
        forced = group.create_task(_destroy_when(hurry, containers, executor.runtime.backend))
        logger.info("sending-signal-to-containers")
        deletions = group.create_task(for_all(containers, remove))
        logger.info("sent-signal-to-containers")
        if not lists_again:
            logger.info("waiting-for-containers-to-stop")
        outage_s = 0
        while not deletions.done() and outage_s < (1 if hurry.is_set() else _LONGEST_OUTAGE_S):
            await asyncio.wait([deletions], timeout=1)
            outage_s = outage_s + 1 if executor.runtime.problem else 0
            if lists_again and not deletions.done():
                logger.info("waiting-for-containers-to-stop")
        deletions.cancel()
        forced.cancel()
    remaining = set(executor.containers(logger if lists_again else None))
    if left := remaining.intersection(containers):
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
    """Whether a shutdown deletes it. A mere reservation is left for the next run."""
    return container.state is not State.RESERVED or container.deleting


async def _destroy_when(
    hurry: asyncio.Event, containers: list[Container], backend: Backend
) -> None:
    """Destroys the containers with no grace period, once `hurry` is set."""
    await hurry.wait()
    # One that has ended has no grace period to lose, but may have a result to be read.
    destroying = (backend.destroy(each.guid) for each in containers if not each.owes_outcome)
    await asyncio.gather(*destroying, return_exceptions=True)
