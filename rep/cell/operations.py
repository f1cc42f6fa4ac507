"""The operations that events and the bulk sync put on the queue.

"Residual" is Diego's word for work that the BBS lists on this cell, but that has no container.
"""

import asyncio
from contextlib import suppress
from functools import partial

from rep.bbs.errors import BBSError
from rep.bbs.protocol import BBS
from rep.cell.evacuation_processor import EvacuationProcessor
from rep.cell.lrp_processor import LRPProcessor
from rep.cell.operation_queue import Operation
from rep.cell.task_processor import TaskProcessor
from rep.executor.container import Container
from rep.executor.errors import UnknownContainerError
from rep.executor.executor import Executor
from rep.lager.logger import Logger
from rep.lager.render import silent_logger
from rep.model.auction import LRPItem
from rep.model.config import Config
from rep.model.records import ActualLRP, TaskState
from rep.store.protocol import Store

_NO_CONTAINER = "task container does not exist"


class Operations:
    """Makes operations: each looks at one guid as it is then, and takes the next step."""

    def __init__(
        self,
        *,
        executor: Executor,
        bbs: BBS,
        store: Store,
        config: Config,
        evacuating: asyncio.Event,
    ) -> None:
        self._executor = executor
        self._bbs = bbs
        self._cell_id = config.cell_id
        self._tasks = TaskProcessor(executor=executor, bbs=bbs, store=store, config=config)
        self._evacuating = evacuating
        self._evacuation = EvacuationProcessor(executor=executor, bbs=bbs, config=config)
        self._lrps = LRPProcessor(executor=executor, bbs=bbs, config=config)

    def for_container(self, guid: str, logger: Logger) -> Operation:
        """An operation that hands the container to the processor for its kind of work."""
        return partial(self._process, guid, logger)

    async def store_outcome(self, container: Container) -> None:
        """Stores a task's outcome for the next run to report, silently: Diego has no such step."""
        if not container.reported:
            await self._tasks.store_outcome(container, silent_logger())

    async def batch(self, logger: Logger) -> dict[str, Operation]:
        """One operation for each guid that the cell or the BBS knows of. Raises `BBSError`."""
        logger = logger.session("batch-operations")
        logger.info("started")
        logger.info("getting-containers-lrps-and-tasks")
        failure = "failed-to-retrieve-lrp-groups"
        try:
            actuals = await self._call(logger).actual_lrps_on(self._cell_id)
            failure = "failed-to-retrieve-tasks"
            tasks = await self._call(logger).tasks_on(self._cell_id)
        except BBSError as error:
            logger.error(failure, error)
            logger.error("failed-getting-containers-lrps-and-tasks", error)
            raise
        containers = self._executor.containers(logger)
        logger.info("succeeded-getting-containers-lrps-and-tasks")
        batch: dict[str, Operation] = {}
        by_instance: dict[str, list[ActualLRP]] = {}
        for actual in actuals:
            by_instance.setdefault(actual.instance_guid, []).append(actual)
        for guid, records in by_instance.items():
            batch[guid] = partial(self._residual_lrp, records, logger)
        for task in tasks:
            # A rejected task is still listed under its last cell.
            if task.state is TaskState.RUNNING:
                batch[task.task_guid] = partial(self._residual_task, task.task_guid, logger)
        for container in containers:
            if not container.tentative:
                if container.guid not in batch:
                    container.unlisted = True
                batch[container.guid] = self.for_container(container.guid, logger)
        logger.info("succeeded", {"batch-size": len(batch)})
        return batch

    async def _process(self, guid: str, logger: Logger) -> None:
        logger = logger.session("executing-container-operation", {"container-guid": guid})
        with logger.span(last="finished"):
            container = self._fetch(guid, logger)
            if container is None:
                logger.info("skipped-because-container-does-not-exist")
                return
            if container.tentative:  # The operation was meant for an earlier one of this guid.
                return
            logger = logger.with_data({"container-state": container.state.value})
            if isinstance(container.item, LRPItem):
                processor = self._evacuation if self._evacuating.is_set() else self._lrps
                await processor.process(container, container.item, logger)
            else:
                await self._tasks.process(container, logger)

    async def _residual_task(self, guid: str, logger: Logger) -> None:
        """Fails a task that the BBS has as running here, but that has no container."""
        logger = logger.session("executing-residual-task-operation", {"task-guid": guid})
        with logger.span(last="finished"):
            if self._is_absent(guid, logger):
                try:
                    await self._call(logger).complete_task(
                        guid, self._cell_id, failure_reason=_NO_CONTAINER, result=_NO_CONTAINER
                    )
                except BBSError as error:
                    logger.error("failed-to-fail-task", error)

    async def _residual_lrp(self, records: list[ActualLRP], logger: Logger) -> None:
        """Removes the BBS's records of an instance that has no container. It may have two."""
        key, instance = records[0].key, records[0].instance_key
        evacuating = any(record.presence == "EVACUATING" for record in records)
        ordinary = any(record.presence != "EVACUATING" for record in records)
        kind = "joint" if evacuating and ordinary else "instance" if ordinary else "evacuating"
        keys = {"lrp-key": key, "lrp-instance-key": instance}
        logger = logger.session(f"executing-residual-{kind}-lrp-operation", keys)
        with logger.span(last="finished"):
            if not self._is_absent(instance.instance_guid, logger):
                return
            if ordinary:
                with suppress(BBSError):
                    await self._call(logger).remove_actual_lrp(key, instance)
            if evacuating:
                with suppress(BBSError):
                    await self._call(logger).remove_evacuating_actual_lrp(key, instance)

    def _call(self, logger: Logger) -> BBS:
        """The BBS, for one call. Each call takes a session number."""
        return self._bbs.caller(logger.session("do-request"))

    def _is_absent(self, guid: str, logger: Logger) -> bool:
        """Whether the guid still has no container. One may have appeared since the listing."""
        container = self._fetch(guid, logger)
        if container:
            logger.info("skipped-because-container-exists")
        return container is None

    def _fetch(self, guid: str, logger: Logger) -> Container | None:
        lookup = logger.session("get-container", {"guid": guid})
        container = self._executor.find(guid)
        if container is None:
            lookup.error("failed-to-get-container", UnknownContainerError())
            logger.info("failed-fetch-container", {"error": str(UnknownContainerError())})
        return container
