"""Says in a few words what an event means."""

from msgspec.structs import replace

from rep.api.changes import changes
from rep.api.replies import masked
from rep.bbs.embedded import events
from rep.model.api import Happening
from rep.model.definitions import DesiredLRP
from rep.model.records import ORDINARY, ActualLRP, ActualLRPState, Task, TaskState
from rep.model.status import instance_state, task_state

_MAX_REASON = 300
_MAX_FIELDS = 5


def describe(event: events.Event, number: int, at: int) -> Happening:
    match event:
        case events.ActualLRPInstanceChanged(before, actual):
            return _of_instance(event.type, number, at, actual, _instance_change(before, actual))
        case events.ActualLRPInstanceCreated(actual):
            return _of_instance(event.type, number, at, actual, _instance_state(actual))
        case events.ActualLRPInstanceRemoved(actual):
            return _of_instance(event.type, number, at, actual, "removed")
        case events.ActualLRPCrashed(key, instance, count, reason):
            return Happening(
                id=number,
                at=at,
                type=event.type,
                guid=key.process_guid,
                index=key.index,
                instance_guid=instance.instance_guid,
                cell_id=instance.cell_id,
                state=ActualLRPState.CRASHED.value,
                status="crashed",
                message=f"crash {count}: {reason[:_MAX_REASON]}",
                reason=reason[:_MAX_REASON],
                cause=event.crash_cause,
            )
        case events.TaskCreated(task) | events.TaskChanged(_, task) | events.TaskRemoved(task):
            gone = isinstance(event, events.TaskRemoved)
            was_on = event.before.cell_id if isinstance(event, events.TaskChanged) else ""
            return Happening(
                id=number,
                at=at,
                type=event.type,
                guid=task.task_guid,
                cell_id=task.cell_id or was_on,
                state=task.state.value,
                status="removed" if gone else task_state(task),
                message="removed" if gone else _task_state(task),
            )
        case events.DesiredLRPCreated(lrp):
            status = "desired"
            message = f"desired, with {lrp.instances} instance{'' if lrp.instances == 1 else 's'}"
        case events.DesiredLRPChanged(old, lrp):
            status = "changed" if old.instances == lrp.instances else "scaled"
            message = _desire_change(old, lrp)
        case events.DesiredLRPRemoved(lrp):
            status = message = "removed"
    return Happening(
        id=number, at=at, type=event.type, guid=lrp.process_guid, status=status, message=message
    )


def without_passwords(event: events.Event) -> events.Event:
    fields = {key: getattr(event, key) for key in event.__struct_fields__}
    hidden: dict[str, object] = {k: masked(v) for k, v in fields.items() if isinstance(v, Task)}
    hidden |= {k: masked(v) for k, v in fields.items() if isinstance(v, DesiredLRP)}
    return replace(event, **hidden)


def _of_instance(kind: str, number: int, at: int, actual: ActualLRP, message: str) -> Happening:
    gone = kind == events.ActualLRPInstanceRemoved.type
    return Happening(
        id=number,
        at=at,
        type=kind,
        guid=actual.process_guid,
        index=actual.index,
        instance_guid=actual.instance_guid,
        cell_id=actual.cell_id,
        state=actual.state.value,
        status="stopped" if gone else instance_state(actual),
        message=message,
    )


def _instance_state(actual: ActualLRP) -> str:
    match actual.state:
        case ActualLRPState.CLAIMED:
            return "starting"
        case ActualLRPState.RUNNING:
            return "running" if actual.serving else "running, but not routed"
        case ActualLRPState.CRASHED:
            return "crashed"
    if actual.placement_error:
        return f"not placed: {actual.placement_error[:_MAX_REASON]}"
    return "waiting for a cell"


def _instance_change(before: ActualLRP, after: ActualLRP) -> str:
    if before.presence == after.presence:
        return (
            "no longer routed"
            if before.serving and after.placed and not after.serving
            else _instance_state(after)
        )
    if after.presence == ORDINARY:
        return "back with its cell"
    return "being replaced" if after.presence == "EVACUATING" else "its cell has gone"


def _task_state(task: Task) -> str:
    if task.state is TaskState.PENDING:
        reason = task.rejection_reason[:_MAX_REASON]
        return f"not placed: {reason}" if reason else "waiting for a cell"
    if task.state is TaskState.COMPLETED:
        return f"failed: {task.failure_reason[:_MAX_REASON]}" if task.failed else "succeeded"
    return task.state.value.lower()


def _desire_change(before: DesiredLRP, after: DesiredLRP) -> str:
    fields = [change.field for change in changes(before, after)]
    if fields == ["instances"]:
        return f"scaled from {before.instances} to {after.instances}"
    more = ", ..." if len(fields) > _MAX_FIELDS else ""
    return f"changed {', '.join(fields[:_MAX_FIELDS])}{more}" if fields else "restarted or updated"
