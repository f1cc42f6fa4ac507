"""Waits for an evacuating cell to empty."""

import asyncio
from contextlib import suppress

from rep.base.nursery import Nursery, cancel
from rep.executor.container import Container
from rep.executor.executor import Executor
from rep.lager.logger import Logger
from rep.model.auction import LRPItem
from rep.model.config import Config

_MAX_LOGGED = 20


class Evacuator:
    """Ends the cell once it has evacuated, or once `evacuation_timeout` has passed."""

    def __init__(self, executor: Executor, config: Config, logger: Logger) -> None:
        self._executor = executor
        self._config = config
        self._logger = logger

    def start(self, nursery: Nursery, *, evacuating: asyncio.Event, ended: asyncio.Event) -> None:
        self._task = nursery.spawn(self._run(evacuating, ended))

    async def stop(self, signal_name: str) -> None:
        if not self._task.done():
            self._logger.info("signaled", {"signal": signal_name})
            await cancel(self._task)
        self._logger.info("finished")

    async def _run(self, evacuating: asyncio.Event, ended: asyncio.Event) -> None:
        self._logger.info("started")
        await evacuating.wait()
        self._logger.info("notified-of-evacuation")
        try:
            async with asyncio.timeout(self._config.evacuation_timeout):
                await self._until_empty(self._logger.session("evacuating"))
        except TimeoutError:
            self._logger.error("failed-to-evacuate-before-timeout")
        else:
            self._logger.info("evacuation-complete")
        ended.set()

    async def _until_empty(self, logger: Logger) -> None:
        interval_s = self._config.evacuation_polling_interval
        logger.info("started")
        while containers := self._executor.containers(logger):
            logger.info("evacuation-incomplete", {"polling-interval": round(interval_s * 1e9)})
            logger.info("awaiting", {"awaited": list(map(_awaited, containers[:_MAX_LOGGED]))})
            with suppress(TimeoutError):
                async with asyncio.timeout(interval_s):
                    for container in containers:
                        await self._executor.wait_gone(container.guid)
        logger.info("succeeded")


def _awaited(container: Container) -> str:
    """What the evacuation is waiting for, in words for the log."""
    item = container.item
    if isinstance(item, LRPItem):
        return f"a replacement for {item.process_guid}/{item.index}"
    return f"the end of task {item.guid}"
