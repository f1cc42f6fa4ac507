"""The task state machine. Each rule gives the next record, or raises the BBS's refusal."""

from msgspec.structs import replace

from rep.bbs.errors import InvalidStateTransitionError, RunningOnDifferentCellError
from rep.bbs.reasons import stored_reason
from rep.model.records import Task, TaskState

MAX_RETRIES = 3


def pending(task: Task, old: Task | None, now_ns: int) -> Task:
    """Makes a new task of `task`'s definition. It keeps the rejections of a pending `old`."""
    rejected = old if old and old.state is TaskState.PENDING else Task()
    return replace(
        task,
        state=TaskState.PENDING,
        created_at=now_ns,
        updated_at=now_ns,
        first_completed_at=0,
        cell_id="",
        result="",
        failed=False,
        failure_reason="",
        failure_cause=None,
        rejection_count=rejected.rejection_count,
        rejection_reason=rejected.rejection_reason,
    )


def start(task: Task, cell_id: str, now_ns: int) -> Task:
    if task.state is TaskState.RUNNING and task.cell_id == cell_id:
        return task
    if task.state is not TaskState.PENDING:
        raise InvalidStateTransitionError(task.state, TaskState.RUNNING)
    return replace(task, state=TaskState.RUNNING, cell_id=cell_id, updated_at=now_ns)


def complete(task: Task, cell_id: str, now_ns: int, *, failure_reason: str, result: str) -> Task:
    if task.state is not TaskState.RUNNING:
        raise InvalidStateTransitionError(task.state, TaskState.COMPLETED)
    if task.cell_id != cell_id:
        raise RunningOnDifferentCellError(task.cell_id, cell_id)
    return _completed(task, now_ns, failure_reason, result)


def fail(task: Task, reason: str, now_ns: int) -> Task:
    """Ends a task by the BBS's own decision, such as a cancellation."""
    _require_unfinished(task, TaskState.COMPLETED)
    return _completed(task, now_ns, reason, "")


def reject(task: Task, reason: str, now_ns: int) -> Task:
    """Puts the task back to Pending or, after `MAX_RETRIES` rejections, fails it."""
    _require_unfinished(task, TaskState.PENDING)
    rejected = replace(
        task,
        state=TaskState.PENDING,
        rejection_count=task.rejection_count + 1,
        rejection_reason=stored_reason(reason),
        updated_at=now_ns,
    )
    return fail(rejected, reason, now_ns) if task.rejection_count >= MAX_RETRIES else rejected


def resolving(task: Task, now_ns: int) -> Task:
    if task.state is not TaskState.COMPLETED:
        raise InvalidStateTransitionError(task.state, TaskState.RESOLVING)
    return replace(task, state=TaskState.RESOLVING, updated_at=now_ns)


def require_resolving(task: Task) -> None:
    """Raises unless the task is Resolving, the only state in which it may be deleted."""
    if task.state is not TaskState.RESOLVING:
        raise InvalidStateTransitionError(task.state, TaskState.RESOLVING)


def _require_unfinished(task: Task, target: TaskState) -> None:
    if task.state not in (TaskState.PENDING, TaskState.RUNNING):
        raise InvalidStateTransitionError(task.state, target)


def _completed(task: Task, now_ns: int, failure_reason: str, result: str) -> Task:
    return replace(
        task,
        state=TaskState.COMPLETED,
        cell_id="",
        failed=bool(failure_reason),
        failure_reason=stored_reason(failure_reason),
        result=result,
        updated_at=now_ns,
        first_completed_at=now_ns,
    )
