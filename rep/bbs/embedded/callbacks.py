"""Tells a task's owner, at its `completion_callback_url`, how it ended."""

from http import HTTPStatus
from typing import Protocol

from rep.base.errors import RepError
from rep.base.retry import retry
from rep.lager.logger import Logger
from rep.model import gojson
from rep.model.records import Task

ATTEMPTS = 3
_TRY_AGAIN = (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class CallbackError(RepError):
    """The callback could not be posted."""


class _BusyError(CallbackError):
    """The owner answered 503 or 504, so another try may succeed."""


class CallbackClient(Protocol):
    async def post(self, url: str, body: bytes) -> int:
        """Posts JSON and returns the status. Raises `TimeoutError` or `CallbackError`."""


async def deliver(client: CallbackClient, task: Task, logger: Logger) -> bool:
    """Posts the outcome, and gives whether the owner has heard."""

    async def attempt() -> None:
        try:
            status = await client.post(task.completion_callback_url, _body(task))
            if status in _TRY_AGAIN:
                raise _BusyError(f"status {status}")
        except (TimeoutError, CallbackError) as error:
            logger.error("failed-task-callback", error, {"task-guid": task.task_guid})
            raise

    try:
        await retry(attempt, on=(TimeoutError, _BusyError), pauses=[0] * (ATTEMPTS - 1))
    except (TimeoutError, CallbackError):
        return False
    return True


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
