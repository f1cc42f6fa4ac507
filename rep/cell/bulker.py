"""The bulk sync, which repairs whatever an event or a BBS call failed to do."""

import asyncio
from contextlib import AsyncExitStack, suppress

from rep.base.clock import monotonic_s
from rep.base.nursery import Nursery, cancel
from rep.bbs.errors import BBSError
from rep.cell.operation_queue import OperationQueue
from rep.cell.operations import Operations
from rep.executor.steps.errors import StoppedError
from rep.executor.steps.stop import Stop
from rep.lager.logger import Logger
from rep.model.config import Config
from rep.model.duration import format_duration
from rep.output.meter import NO_METER, Meter


class Bulker:
    """Periodically queues an operation for every guid that the cell or the BBS knows of."""

    def __init__(
        self,
        operations: Operations,
        queue: OperationQueue,
        *,
        config: Config,
        logger: Logger,
        meter: Meter = NO_METER,
    ) -> None:
        self._meter = meter
        self._operations = operations
        self._queue = queue
        self._config = config
        self._logger = logger
        self._interval_s: float = config.polling_interval
        self._due = asyncio.Event()
        self._hurry = Stop()
        """Ends a routine sync's wait for its turn."""
        self._evacuating = self._suspended = False

    def sync_now(self) -> None:
        self._due.set()
        self._hurry.request()

    def evacuate(self) -> None:
        """Syncs at once, and from now on at the interval for an evacuation."""
        self._logger.info("notified-of-evacuation")
        self._interval_s = self._config.evacuation_polling_interval
        self._evacuating = True
        self.sync_now()

    def start(self, nursery: Nursery) -> None:
        self._task = nursery.spawn(self._run())

    def suspend(self) -> None:
        """Queues no more operations, not even those of a sync that is under way."""
        self._suspended = True

    async def stop(self, signal_name: str) -> None:
        self._logger.info("received-signal", {"signal": signal_name})
        await cancel(self._task)
        self._logger.info("finished")

    async def _run(self) -> None:
        self._logger.info("starting", {"interval": format_duration(self._interval_s)})
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._interval_s):
                    await self._due.wait()
            async with AsyncExitStack() as turn:
                if not self._evacuating:
                    with suppress(StoppedError):
                        async with self._hurry.interrupts():
                            await turn.enter_async_context(self._queue.crowd())
                self._due.clear()
                self._hurry = Stop()
                with self._logger.session("sync").span(last="finished") as logger:
                    started_s = monotonic_s()
                    await self._sync(logger)
                    self._meter.duration("RepBulkSyncDuration", monotonic_s() - started_s)

    async def _sync(self, logger: Logger) -> None:
        try:
            batch = await self._operations.batch(logger)
        except BBSError as error:
            logger.error("failed-to-generate-operations", error)
            return
        if not self._suspended:
            for guid, operation in batch.items():
                self._queue.push(guid, operation)
