"""The operations that events and the bulk sync put on the queue."""

from contextlib import suppress
from functools import partial

from rep.bbs.errors import BBSError
from rep.bbs.protocol import BBS
from rep.cell.lrp_processor import LRPProcessor
from rep.cell.operation_queue import Operation
from rep.cell.task_processor import TaskProcessor
from rep.executor.container import Container
from rep.executor.errors import UnknownContainerError
from rep.executor.executor import Executor
from rep.lager.logger import Logger
from rep.model.auction import LRPItem
from rep.model.config import Config
from rep.model.records import ActualLRP, TaskState

_NO_CONTAINER = "task container does not exist"


class Operations:
    def __init__(self, *, executor: Executor, bbs: BBS, config: Config) -> None:
        self._executor = executor
        self._bbs = bbs
        self._cell_id = config.cell_id
        self._tasks = TaskProcessor(executor=executor, bbs=bbs, config=config)
        self._lrps = LRPProcessor(executor=executor, bbs=bbs, config=config)

    def for_container(self, guid: str, logger: Logger) -> Operation:
        return partial(self._process, guid, logger)

    async def batch(self, logger: Logger) -> dict[str, Operation]:
        """One operation for each guid that the cell or the BBS knows of. Raises `BBSError`."""
        logger = logger.session("batch-operations")
        logger.info("started")
        logger.info("getting-containers-lrps-and-tasks")
        failure = "failed-to-retrieve-lrp-groups"
        try:
            logger.session("do-request")
            actuals = await self._bbs.actual_lrps_on(self._cell_id)
            failure = "failed-to-retrieve-tasks"
            logger.session("do-request")
            tasks = await self._bbs.tasks_on(self._cell_id)
        except BBSError as error:
            logger.error(failure, error)
            logger.error("failed-getting-containers-lrps-and-tasks", error)
            raise
        containers = self._executor.containers(logger)
        logger.info("succeeded-getting-containers-lrps-and-tasks")
        batch: dict[str, Operation] = {}
        for actual in actuals:
            batch[actual.instance_guid] = partial(self._residual_lrp, actual, logger)
        for task in tasks:
            # A rejected task is still listed under its last cell.
            if task.state is TaskState.RUNNING:
                batch[task.task_guid] = partial(self._residual_task, task.task_guid, logger)
        for container in containers:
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
            logger = logger.with_data({"container-state": container.state.value})
            if isinstance(container.item, LRPItem):
                await self._lrps.process(container, container.item, logger)
            else:
                await self._tasks.process(container, logger)

    async def _residual_task(self, guid: str, logger: Logger) -> None:
        logger = logger.session("executing-residual-task-operation", {"task-guid": guid})
        with logger.span(last="finished"):
            if self._is_absent(guid, logger):
                try:
                    await self._bbs.complete_task(
                        guid, self._cell_id, failure_reason=_NO_CONTAINER, result=_NO_CONTAINER
                    )
                except BBSError as error:
                    logger.error("failed-to-fail-task", error)

    async def _residual_lrp(self, actual: ActualLRP, logger: Logger) -> None:
        keys = {"lrp-key": actual.key, "lrp-instance-key": actual.instance_key}
        logger = logger.session("executing-residual-instance-lrp-operation", keys)
        with logger.span(last="finished"), suppress(BBSError):
            if self._is_absent(actual.instance_guid, logger):
                await self._bbs.remove_actual_lrp(actual.key, actual.instance_key)

    def _is_absent(self, guid: str, logger: Logger) -> bool:
        """Looks again, because the container may have appeared since the listing."""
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
