"""Waits for an evacuating cell to empty."""

import asyncio
from contextlib import suppress

from rep.executor.container import Container
from rep.executor.executor import Executor
from rep.lager.logger import Logger
from rep.model.auction import LRPItem
from rep.model.config import Config

_NAMED = 20


async def run_evacuator(
    executor: Executor, *, evacuating: asyncio.Event, config: Config, logger: Logger
) -> None:
    """Returns when it is time to exit."""
    logger.info("started")
    await evacuating.wait()
    logger.info("notified-of-evacuation")
    interval_s = config.evacuation_polling_interval
    try:
        async with asyncio.timeout(config.evacuation_timeout):
            progress = logger.session("evacuating")
            progress.info("started")
            while containers := executor.containers(progress):
                data = {"polling-interval": round(interval_s * 1e9)}
                progress.info("evacuation-incomplete", data)
                progress.info("awaiting", {"awaited": list(map(_name, containers[:_NAMED]))})
                with suppress(TimeoutError):
                    async with asyncio.timeout(interval_s):
                        for container in containers:
                            await executor.wait_gone(container.guid)
            progress.info("succeeded")
    except TimeoutError:
        logger.error("failed-to-evacuate-before-timeout")
    else:
        logger.info("evacuation-complete")


def _name(container: Container) -> str:
    item = container.item
    if isinstance(item, LRPItem):
        return f"a replacement for {item.process_guid}/{item.index}"
    return f"the end of task {item.guid}"
