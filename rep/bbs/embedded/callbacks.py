"""Tells a task's owner, at its `completion_callback_url`, how it ended."""

from http import HTTPStatus
from typing import Protocol

from rep.base.errors import RepError
from rep.lager.logger import Logger
from rep.model import gojson
from rep.model.records import Task

ATTEMPTS = 3
_TRY_AGAIN = (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class CallbackError(RepError):
    pass


class CallbackClient(Protocol):
    async def post(self, url: str, body: bytes) -> int:
        """Gives the status. Raises `TimeoutError` or `CallbackError`."""


async def deliver(client: CallbackClient, task: Task, logger: Logger) -> bool:
    """Whether the owner has heard."""
    data = {"task-guid": task.task_guid}
    for _ in range(ATTEMPTS):
        try:
            status = await client.post(task.completion_callback_url, _body(task))
        except TimeoutError as error:
            logger.error("failed-task-callback", error, data)
        except CallbackError as error:
            logger.error("failed-task-callback", error, data)
            return False
        else:
            if status not in _TRY_AGAIN:
                return True
            logger.error("failed-task-callback", CallbackError(f"status {status}"), data)
    return False


def _body(task: Task) -> bytes:
    return gojson.encode_verbatim(
        {
            "task_guid": task.task_guid,
            "failed": task.failed,
            "failure_reason": task.failure_reason,
            "result": gojson.valid_text(task.result),
            **({"annotation": task.annotation} if task.annotation else {}),
            "created_at": task.created_at,
        }
    )
