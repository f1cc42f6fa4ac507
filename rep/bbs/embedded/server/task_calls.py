"""The handlers of `/v1/tasks`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.server.calls import (
    UNREADABLE,
    Call,
    CallRequest,
    Created,
    Json,
    Listing,
    require_room,
)
from rep.bbs.errors import InvalidRequestError, InvalidStateTransitionError, RefusedError
from rep.bbs.reasons import NO_REASON
from rep.bbs.wire import routes
from rep.bbs.wire.routes import Route
from rep.model import gojson
from rep.model.layers import without_layers
from rep.model.masking import with_masked_files
from rep.model.records import Task
from rep.store.protocol import Store


class TaskCalls:
    def __init__(self, bbs: EmbeddedBBS, store: Store) -> None:
        self._bbs = bbs
        self._store = store

    def calls(self) -> list[Call]:
        write = partial(Call, writes=True)
        guid, on_cell = ("task_guid",), ("task_guid", "cell_id")
        return [
            Call(routes.TASKS, self._list),
            Call(routes.TASK, self._get, guid),
            Call(routes.TASKS.before_r3(), self._list_r2),
            Call(routes.TASK.before_r3(), self._get_r2, guid),
            write(_route("desire.r2", "DesireTaskRequest"), self._desire, ("task_definition",)),
            write(routes.START_TASK, self._start, on_cell),
            write(routes.COMPLETE_TASK, self._complete, on_cell),
            write(routes.REJECT_TASK, self._reject, guid),
            write(_route("fail", "FailTaskRequest"), self._fail, (*guid, "failure_reason")),
            write(_route("cancel"), self._cancel, guid),
            write(_route("resolving"), self._resolving, guid),
            write(_route("delete"), self._delete, guid),
        ]

    async def _list(self, request: CallRequest) -> Listing:
        return Listing("Task", await self._matching(request))

    async def _list_r2(self, request: CallRequest) -> Listing:
        return Listing("Task", map(without_layers, await self._matching(request)))

    async def _matching(self, request: CallRequest) -> Iterator[Task]:
        domain, cell_id = request.body["domain"], request.body["cell_id"]
        tasks = await self._bbs.tasks_on(cell_id) if cell_id else self._bbs.tasks.values()
        return map(with_masked_files, [task for task in tasks if domain in ("", task.domain)])

    async def _get(self, request: CallRequest) -> Json:
        return {"task": await self._bbs.task(request.body["task_guid"])}

    async def _get_r2(self, request: CallRequest) -> Json:
        return {"task": without_layers(await self._bbs.task(request.body["task_guid"]))}

    async def _desire(self, request: CallRequest) -> Created:
        task = gojson.convert(request.body["task_definition"] | request.body, Task)
        require_room(self._store)
        self._bbs.desire_task(task, request.trace_id, strict=True)
        return Created(partial(self._undo_desire, task.task_guid))

    def _undo_desire(self, guid: str) -> None:
        for step in (self._bbs.cancel_task, self._bbs.resolving_task, self._bbs.delete_task):
            with suppress(RefusedError):
                step(guid)

    async def _start(self, request: CallRequest) -> Json:
        body = request.body
        return {"should_start": await self._bbs.start_task(body["task_guid"], body["cell_id"])}

    async def _complete(self, request: CallRequest) -> None:
        body = request.body
        reason = (body["failure_reason"] or NO_REASON) if body["failed"] else ""
        await self._bbs.complete_task(
            body["task_guid"], body["cell_id"], failure_reason=reason, result=body["result"]
        )

    async def _reject(self, request: CallRequest) -> None:
        if not request.body["rejection_reason"]:
            raise InvalidRequestError("Invalid field: failure_reason")  # So Diego calls it.
        try:
            await self._bbs.reject_task(request.body["task_guid"], request.body["rejection_reason"])
        except InvalidStateTransitionError as error:
            raise InvalidRequestError(UNREADABLE) from error

    async def _fail(self, request: CallRequest) -> None:
        self._bbs.fail_task(request.body["task_guid"], request.body["failure_reason"])

    async def _cancel(self, request: CallRequest) -> None:
        self._bbs.cancel_task(request.body["task_guid"])

    async def _resolving(self, request: CallRequest) -> None:
        self._bbs.resolving_task(request.body["task_guid"])

    async def _delete(self, request: CallRequest) -> None:
        self._bbs.delete_task(request.body["task_guid"])


def _route(name: str, request: str = "TaskGuidRequest") -> Route:
    return Route(f"/v1/tasks/{name}", request, "TaskLifecycleResponse")
