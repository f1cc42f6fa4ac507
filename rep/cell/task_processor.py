"""Takes a task from its reservation to its result."""

from contextlib import suppress

from rep.backends.protocol import BackendError, FileTooLargeError
from rep.bbs.errors import BBSError, RefusedError, ResourceNotFoundError
from rep.bbs.protocol import BBS
from rep.cell import run_request
from rep.cell.processor import Processor
from rep.executor.container import Container, State
from rep.executor.errors import ExecutorError
from rep.executor.executor import Executor
from rep.lager.logger import MUTED, Logger
from rep.lager.vocabulary import Trait
from rep.model.config import Config
from rep.model.records import TaskState
from rep.model.validation import InvalidDefinitionError
from rep.store.protocol import Store, commit_if_possible

MAX_RESULT_BYTES = 51200
_NO_RESULT = "failed to fetch result"


class TaskProcessor(Processor):
    """Starts a reserved task, and reports and deletes a completed one."""

    def __init__(self, *, executor: Executor, bbs: BBS, store: Store, config: Config) -> None:
        super().__init__(executor=executor, bbs=bbs, config=config)
        self._store = store

    async def process(self, container: Container, logger: Logger) -> None:
        logger = logger.session("task-processor")
        if container.deleting:
            await self._delete(container, logger)
        elif container.state is not State.COMPLETED:
            await self._process_active(container, logger)
        # Only the stored record has the outcome, so it stays until the BBS has answered.
        elif await self._report(container, logger):
            await self._delete(container, logger)

    async def _process_active(self, container: Container, logger: Logger) -> None:
        """Tells the BBS that the task is on this cell, and runs it if it is only reserved yet."""
        try:
            if await self._is_superseded(container, logger):
                await self._delete(container, logger)
                return
        except BBSError as error:
            logger.error("failed-fetching-task", error)
            return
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
        self._executor.confirm(container)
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
        pins = self._client.pins(container.guid)
        try:
            request = run_request.for_task(pins.redirected(task))
        except InvalidDefinitionError as error:
            logger.error("failed-to-construct-run-request", error)
            self._fail_reservation(container, str(error))
        else:
            container.metric_tags = run_request.task_tags(task)
            self._run(container, request, pins, logger)

    async def _is_superseded(self, container: Container, logger: Logger) -> bool:
        """Whether the BBS now has a newer task with this guid.

        `start_task` goes by guid alone, so it would give that task to this old container.
        """
        doubted = container.unlisted or self._executor.is_unconfirmed(container)
        created_at_ns = container.request.created_at_ns if container.request else 0
        if doubted and created_at_ns:
            with suppress(ResourceNotFoundError):
                task = await self._bbs(container, logger).task(container.guid)
                if task.created_at != created_at_ns:
                    logger.info("task-was-desired-again")
                    return True
        container.unlisted = False
        return False

    async def _report(self, container: Container, logger: Logger) -> bool:
        """Reports a task's outcome. Gives whether the BBS now has it, or has no use for it."""
        if container.reported:
            try:
                if not await self._is_awaited(container, logger):
                    return True
            except BBSError as error:
                logger.error("failed-fetching-task", error)
                return isinstance(error, ResourceNotFoundError)
        else:
            await self.store_outcome(container, logger)
        if container.deleting:
            return True
        if container.failed and container.retryable:
            return await self._reject(container, logger)
        reason, result = container.failure_reason, container.result or ""
        if not (container.request and container.request.result_file):
            logger.info("no result file tag found")
        quiet = reason == _NO_RESULT and logger.has(Trait.QUIET_WITHOUT_RESULT)
        progress = MUTED if quiet else logger
        progress.info("completing-task")
        try:
            await self._bbs(container, logger).complete_task(
                container.guid,
                self._config.cell_id,
                failure_reason=reason,
                result=result,
                cause=container.failure_cause,
            )
        except BBSError as error:
            logger.error("failed-completing-task", error)
            return isinstance(error, RefusedError)
        progress.info("succeeded-completing-task")
        return True

    async def store_outcome(self, container: Container, logger: Logger) -> None:
        """Fetches the result file and stores the outcome, which then needs no container."""
        path = container.request.result_file if container.request else ""
        if path and (container.network or not container.failed):
            quiet = container.failed and not logger.has(Trait.RESULT_AFTER_FAILURE)
            try:
                container.result = await self._fetch_result(
                    container, path, MUTED if quiet else logger
                )
            except (BackendError, ExecutorError):
                container.failure_reason = container.failure_reason or _NO_RESULT
        container.reported = True
        self._executor.save(container)
        await commit_if_possible(self._store)

    async def _is_awaited(self, container: Container, logger: Logger) -> bool:
        """Whether the BBS still lacks the outcome. A second rejection would count twice."""
        task = await self._bbs(container, logger).task(container.guid)
        if task.state is TaskState.RUNNING and task.cell_id == self._config.cell_id:
            return True
        logger.info("task-outcome-not-awaited", {"task-state": task.state.value})
        return False

    async def _reject(self, container: Container, logger: Logger) -> bool:
        """Hands the task back for another cell to try. Gives whether the BBS has answered."""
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
        except FileTooLargeError as error:
            logger.error("failed-fetching-container-result-too-large", error)
            raise
        except (BackendError, ExecutorError) as error:
            logger.error("failed-fetching-container-result-stream-from-executor", error)
            raise
        logger.info("succeeded-fetching-container-result")
        return data.decode(errors="replace")
