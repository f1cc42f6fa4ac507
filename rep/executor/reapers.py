"""The loops that keep the cell's records and the runtime's containers in agreement."""

from collections.abc import AsyncIterable, Collection
from itertools import filterfalse

from rep.backends.protocol import Backend, BackendError, BackendUnavailableError
from rep.base.clock import monotonic_s
from rep.base.nursery import for_all
from rep.executor.container import State
from rep.executor.executor import Executor
from rep.executor.steps.errors import MISSING_CONTAINER
from rep.lager.logger import Logger

_EXISTING = (State.CREATED, State.RUNNING)


async def prune_reservations(
    executor: Executor, expiry_s: float, rounds: AsyncIterable[None], logger: Logger
) -> None:
    """Fails each reservation that has had no definition for `expiry_s`."""
    async for _ in rounds:
        for container in executor.containers():
            if container.state is not State.RESERVED or container.tentative:
                continue
            if monotonic_s() - container.reserved_at_s >= expiry_s:
                logger.info("expired-container", {"guid": container.guid})
                executor.fail(container, "expired container")


async def reap_containers(executor: Executor, rounds: AsyncIterable[None], logger: Logger) -> None:
    """Fails records whose container has gone, and destroys containers that have no record."""
    async for _ in rounds:
        with logger.span():
            await _reap(executor, executor.runtime.backend, logger)


async def _reap(executor: Executor, backend: Backend, logger: Logger) -> None:
    # Records first: a container created after the listing would look missing.
    expected = [each for each in executor.containers() if each.state in _EXISTING]
    with logger.session("reap-extra-garden-containers").span() as extra:
        try:
            handles = await backend.handles()
        except BackendError as error:
            extra.or_else(logger).error("failed-to-fetch-containers", error)
            return
        await _destroy_unknown(executor, backend, handles, extra.or_else(logger))
    with logger.session("reap-missing-garden-containers").span() as missing:
        for container in expected:
            if container.guid not in handles and container.state in _EXISTING:
                missing.or_else(logger).info("reaped-missing-container", {"guid": container.guid})
                executor.fail(container, MISSING_CONTAINER)


async def _destroy_unknown(
    executor: Executor, backend: Backend, handles: Collection[str], logger: Logger
) -> None:
    for handle in sorted(filterfalse(executor.knows, handles)):
        if not executor.knows(handle):
            try:
                with executor.borrow(handle):
                    await backend.destroy(handle)
            except BackendError as error:
                logger.error("failed-to-destroy-container", error, {"handle": handle})


async def destroy_strays(backend: Backend, logger: Logger, *, known: Collection[str]) -> None:
    """Removes the runtime containers that are this cell's, but of which it has no record."""

    async def destroy(handle: str) -> None:
        logger.info("executor-destroying-container", {"container-handle": handle})
        try:
            await backend.destroy(handle)
        except BackendUnavailableError:
            raise
        except BackendError as error:  # The others can still go. The reaper tries again.
            logger.error("executor-left-stray-container", error, {"handle": handle})
        else:
            logger.info("executor-destroyed-stray-container", {"handle": handle})

    logger.info("executor-fetching-containers-to-destroy")
    handles = sorted((await backend.handles()).difference(known))
    logger.info("executor-fetched-containers-to-destroy", {"num-containers": len(handles)})
    await for_all(handles, destroy)
