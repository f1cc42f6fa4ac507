"""The bulk sync, which repairs whatever an event or a BBS call failed to do."""

import asyncio
from contextlib import suppress

from rep.bbs.errors import BBSError
from rep.cell.operation_queue import OperationQueue
from rep.cell.operations import Operations
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.model.duration import format_duration


async def run_bulker(
    operations: Operations,
    queue: OperationQueue,
    *,
    evacuating: asyncio.Event,
    config: Config,
    logger: Logger,
) -> None:
    logger.info("starting", {"interval": format_duration(config.polling_interval)})
    while not evacuating.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(config.polling_interval):
                await evacuating.wait()
            break
        await _sync(operations, queue, logger)
    logger.info("notified-of-evacuation")
    while True:
        await _sync(operations, queue, logger)
        await asyncio.sleep(config.evacuation_polling_interval)


async def _sync(operations: Operations, queue: OperationQueue, logger: Logger) -> None:
    with logger.session("sync").span(last="finished") as sync:
        try:
            batch = await operations.batch(sync)
        except BBSError as error:
            sync.error("failed-to-generate-operations", error)
            return
        for guid, operation in batch.items():
            queue.push(guid, operation)
