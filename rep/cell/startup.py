"""What must be known and done before a cell can be built."""

from collections.abc import Collection

from rep.backends.protocol import Backend, BackendError
from rep.base.clock import Clock, elapsed_ns, monotonic_s
from rep.executor.ledger import total_resources
from rep.executor.reapers import destroy_strays
from rep.lager.logger import Logger
from rep.lager.render import rfc3339
from rep.model.auction import Resources
from rep.model.config import Config
from rep.model.presence import CellCapacity


async def prepare_runtime(
    backend: Backend, *, known: Collection[str], config: Config, clock: Clock, logger: Logger
) -> Resources:
    """Pings the backend, removes our containers that are not `known`, and gives the capacity."""
    logger.info("garden-healthcheck-rootfs", {"rootfs": config.stacks[config.default_stack]})
    await _ping(backend, logger.session("wait-for-garden", {"initialTime:": rfc3339(clock())}))
    await backend.prepare()
    await destroy_strays(backend, logger, known=known)
    total = total_resources(config, await backend.capacity())
    capacity = CellCapacity(total.memory_mb, total.disk_mb, total.containers)
    logger.info("initial-capacity", {"capacity": capacity})
    return total


async def _ping(backend: Backend, logger: Logger) -> None:
    started_s = monotonic_s()

    def waited() -> dict[str, int]:
        return {"wait-time-ns:": elapsed_ns(started_s)}

    logger.info("ping-garden", waited())
    try:
        await backend.ping()
    except BackendError as error:
        logger.error("failed-to-ping-garden", error)
        raise
    logger.info("ping-garden-success", waited())
