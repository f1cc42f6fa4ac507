"""What the task and LRP processors have in common."""

from dataclasses import replace

from rep.backends.protocol import BackendError
from rep.bbs.protocol import BBS
from rep.executor.container import Container, RunRequest, State
from rep.executor.errors import ExecutorError, UnknownContainerError
from rep.executor.executor import Executor
from rep.lager.logger import Logger
from rep.model.auction import LRPItem
from rep.model.config import Config
from rep.model.records import ActualLRPInstanceKey
from rep.model.versions import Pins


class Processor:
    """Takes the next step for a container, by its current state.

    `process` may be called twice in one state, and not at all in another.
    """

    def __init__(self, *, executor: Executor, bbs: BBS, config: Config) -> None:
        self._executor = executor
        self._config = config
        self._client = bbs

    def _bbs(self, container: Container, logger: Logger) -> BBS:
        """The BBS, for one call. Each call takes a session number."""
        return self._client.caller(logger.session("do-request"), container.trace_id)

    def _instance(self, item: LRPItem) -> ActualLRPInstanceKey:
        return ActualLRPInstanceKey(item.instance_guid, self._config.cell_id)

    def _run(self, container: Container, request: RunRequest, pins: Pins, logger: Logger) -> None:
        if pins.image_id:
            request = replace(request, image_id=pins.image_id)
        logger.info("running-container")
        try:
            self._executor.run(container, request, logger)
        except ExecutorError as error:
            # It was stopped, expired or deleted meanwhile, and whoever did that follows it up.
            _log_failure(logger, "failed-running-container", error)
        else:
            logger.info("succeeded-running-container")

    def _fail_reservation(self, container: Container, reason: str) -> None:
        """Fails a reservation whose definition cannot be run."""
        if container.state is State.RESERVED:
            self._executor.fail(container, reason)

    def _stop(self, container: Container, logger: Logger) -> None:
        logger.info("stopping-container")
        try:
            self._executor.stop(container.guid, logger)
        except UnknownContainerError as error:  # It was deleted meanwhile.
            logger.info("failed-stopping-container", {"error": str(error)})
        else:
            logger.info("succeeded-stopping-container")

    async def _delete(self, container: Container, logger: Logger) -> None:
        """Deletes the container. After a failure its record stays, for the next sync."""
        logger.info("deleting-container")
        try:
            await self._executor.delete(container, logger)
        except (ExecutorError, BackendError) as error:
            _log_failure(logger, "failed-deleting-container", error)
        else:
            logger.info("succeeded-deleting-container")


def _log_failure(logger: Logger, action: str, error: Exception) -> None:
    if isinstance(error, UnknownContainerError):
        logger.info(action, {"error": str(error)})
    else:
        logger.error(action, error)
