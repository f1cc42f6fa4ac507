"""Queues an operation for each container that the executor reports a change of."""

import asyncio
from contextlib import suppress

from rep.cell.operation_queue import OperationQueue
from rep.cell.operations import Operations
from rep.executor.container import Container
from rep.executor.executor import Executor
from rep.lager.logger import Logger

_LAST_REPORTS_TIMEOUT_S = 3


class EventConsumer:
    """Listens to the executor from `start` until `stop`."""

    def __init__(
        self, executor: Executor, operations: Operations, queue: OperationQueue, *, root: Logger
    ) -> None:
        """Takes two session numbers of `root`, under which the operations log."""
        self._executor = executor
        self._operations = operations
        self._queue = queue
        self._root = root
        self._logger = root.session("event-consumer")
        self._stream_logger = root.session("operation-stream")

    def start(self) -> None:
        with (
            self._logger.span(last="started"),
            self._stream_logger.span("subscribing", "succeeded-subscribing"),
        ):
            self._executor.subscribe(self._on_event)

    async def stop(self, signal_name: str, *, report_outcomes: bool) -> None:
        """Ends every operation, after a last try to report the tasks that have ended already."""
        self._logger.info("received-signal", {"signal": signal_name})
        self._executor.subscribe(None)
        if report_outcomes:
            await self._report_outcomes()
        await self._queue.close()
        self._logger.info("finished")

    async def _report_outcomes(self) -> None:
        owed = [container for container in self._executor.containers() if container.owes_outcome]
        for container in owed:
            self._on_event(container)
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPORTS_TIMEOUT_S):
                for container in owed:
                    await self._queue.idle(container.guid)

    def _on_event(self, container: Container) -> None:
        self._queue.push(container.guid, self._operations.for_container(container.guid, self._root))
