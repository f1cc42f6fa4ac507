"""Takes a task from its reservation to its result."""

from rep.backends.protocol import BackendError, BackendUnavailableError, FileTooLargeError
from rep.bbs.errors import BBSError, RefusedError, ResourceNotFoundError
from rep.cell import run_request
from rep.cell.processor import Processor
from rep.executor.container import Container, State
from rep.executor.errors import ExecutorError
from rep.lager.logger import Logger

MAX_RESULT_BYTES = 51200


class TaskProcessor(Processor):
    async def process(self, container: Container, logger: Logger) -> None:
        logger = logger.session("task-processor")
        if container.deleting:
            await self._delete(container, logger)
        elif container.state is not State.COMPLETED:
            await self._process_active(container, logger)
        # An outcome lives in the container, so the container stays until the BBS has answered.
        elif await self._report(container, logger):
            await self._delete(container, logger)

    async def _process_active(self, container: Container, logger: Logger) -> None:
        logger.info("starting-task")
        try:
            started = await self._bbs(container, logger).start_task(
                container.guid, self._config.cell_id
            )
        except BBSError as error:
            logger.error("failed-starting-task", error)
            if isinstance(error, RefusedError):
                await self._delete(container, logger)
            return
        logger.info("succeeded-starting-task" if started else "task-already-started")
        # "Already started" while still reserved means that an earlier reply was lost.
        if container.state is not State.RESERVED:
            return
        try:
            task = await self._bbs(container, logger).task(container.guid)
        except BBSError as error:
            logger.error("failed-fetching-task", error)
            if isinstance(error, ResourceNotFoundError):
                await self._delete(container, logger)
            return
        self._run(container, run_request.for_task(task), logger)

    async def _report(self, container: Container, logger: Logger) -> bool:
        if container.failed and container.retryable:
            return await self._reject(container, logger)
        reason, result = container.failure_reason, ""
        if not reason and container.request and (path := container.request.result_file):
            try:
                result = await self._fetch_result(container, path, logger)
            except BackendUnavailableError:
                return False
            except (BackendError, ExecutorError):
                reason = "failed to fetch result"
        if container.deleting:
            return True
        logger.info("completing-task")
        try:
            await self._bbs(container, logger).complete_task(
                container.guid, self._config.cell_id, failure_reason=reason, result=result
            )
        except BBSError as error:
            logger.error("failed-completing-task", error)
            return isinstance(error, RefusedError)
        logger.info("succeeded-completing-task")
        return True

    async def _reject(self, container: Container, logger: Logger) -> bool:
        logger.info("rejecting-task")
        try:
            await self._bbs(container, logger).reject_task(container.guid, container.failure_reason)
        except BBSError as error:
            logger.error("failed-rejecting-task", error)
            return isinstance(error, RefusedError)
        return True

    async def _fetch_result(self, container: Container, path: str, logger: Logger) -> str:
        logger.info("fetching-container-result")
        try:
            data = await self._executor.read(
                container, path, limit_bytes=MAX_RESULT_BYTES, logger=logger
            )
        except FileTooLargeError:
            logger.error("failed-fetching-container-result-too-large")
            raise
        except (BackendError, ExecutorError) as error:
            logger.error("failed-fetching-container-result-stream-from-executor", error)
            raise
        logger.info("succeeded-fetching-container-result")
        return data.decode(errors="replace")
