"""Turns events of the BBS and the cells into `Happening`s, which say what happened."""

from typing import NamedTuple

from msgspec.structs import replace

from rep.api.changes import changes
from rep.bbs.embedded import events
from rep.cluster.members import Member
from rep.model.api import Happening
from rep.model.definitions import DesiredLRP
from rep.model.duration import format_duration
from rep.model.masking import masked
from rep.model.records import ORDINARY, ActualLRP, ActualLRPState, Task, TaskState
from rep.model.status import crash_words, instance_state, task_state

_MAX_REASON = 300
_MAX_FIELDS = 5


class _Words(NamedTuple):
    """The fields of a `Happening` that say what happened."""

    status: str
    message: str
    detail: str


_REMOVED = _Words("removed", "removed", "")


def describe(event: events.Event, number: int, at: int) -> Happening:
    """Returns the brief form of a BBS event, with `number` as its id."""
    match event:
        case events.ActualLRPInstanceChanged():
            message = _instance_change(event.before, event.after)
            return _of_instance(event.type, number, at, event.after, message)
        case events.ActualLRPInstanceCreated():
            actual = event.actual_lrp
            return _of_instance(event.type, number, at, actual, _instance_message(actual))
        case events.ActualLRPInstanceRemoved(actual):
            return _of_instance(event.type, number, at, actual, "removed")
        case events.ActualLRPCrashed(key, instance, count, reason):
            reason = crash_words(reason, event.crash_cause)
            message = f"crash {count}: {reason[:_MAX_REASON]}"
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
                message=message,
                detail=message,
                reason=reason[:_MAX_REASON],
                cause=event.crash_cause,
                outdated=event.outdated,
            )
        case events.TaskCreated(task) | events.TaskChanged(_, task) | events.TaskRemoved(task):
            words = _REMOVED if isinstance(event, events.TaskRemoved) else _task_words(task)
            was_on = event.before.cell_id if isinstance(event, events.TaskChanged) else ""
            return Happening(
                id=number,
                at=at,
                type=event.type,
                guid=task.task_guid,
                cell_id=task.cell_id or was_on,
                state=task.state.value,
                **words._asdict(),
            )
        case events.DesiredLRPCreated(lrp):
            detail = f"with {lrp.instances} instance{'' if lrp.instances == 1 else 's'}"
            words = _Words("desired", f"desired, {detail}", detail)
        case events.DesiredLRPChanged(old, lrp):
            words = _lrp_change(old, lrp)
        case events.DesiredLRPRemoved(lrp):
            words = _REMOVED
    return Happening(id=number, at=at, type=event.type, guid=lrp.process_guid, **words._asdict())


def describe_cell(member: Member, number: int, at: int) -> Happening:
    """Returns the event that tells how a cell is doing now."""
    status, detail = member.status, member.problem[:_MAX_REASON]
    if status == "evacuating" and not detail:
        timeout = format_duration(member.config.evacuation_timeout)
        detail = f"what is left after {timeout} is stopped"
    return Happening(
        id=number,
        at=at,
        type="cell_changed",
        cell_id=member.config.cell_id,
        state=status,
        status=status,
        message=f"{status}: {detail}" if detail else status,
        detail=detail,
    )


def without_passwords(event: events.Event) -> events.Event:
    fields = {key: getattr(event, key) for key in event.__struct_fields__}
    hidden: dict[str, object] = {k: masked(v) for k, v in fields.items() if isinstance(v, Task)}
    hidden |= {k: masked(v) for k, v in fields.items() if isinstance(v, DesiredLRP)}
    return replace(event, **hidden)


def _of_instance(kind: str, number: int, at: int, actual: ActualLRP, message: str) -> Happening:
    gone = kind == events.ActualLRPInstanceRemoved.type
    status = "stopped" if gone else instance_state(actual)
    return Happening(
        id=number,
        at=at,
        type=kind,
        guid=actual.process_guid,
        index=actual.index,
        instance_guid=actual.instance_guid,
        cell_id=actual.cell_id,
        state=actual.state.value,
        status=status,
        message=message,
        detail="" if gone or message == status else message,
    )


def _instance_message(actual: ActualLRP) -> str:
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
            else _instance_message(after)
        )
    if after.presence == ORDINARY:
        return "back with its cell"
    return "being replaced" if after.presence == "EVACUATING" else "its cell has gone"


def _task_words(task: Task) -> _Words:
    status = task_state(task)
    if task.state is TaskState.PENDING:
        reason = task.rejection_reason[:_MAX_REASON]
        message = f"not placed: {reason}" if reason else "waiting for a cell"
        return _Words(status, message, message)
    if task.state is TaskState.COMPLETED and task.failed:
        reason = task.failure_reason[:_MAX_REASON]
        message = f"failed: {reason}"
        return _Words(status, message, reason if status == "failed" else message)
    if task.state in (TaskState.RUNNING, TaskState.COMPLETED):
        return _Words(status, status, "")
    message = task.state.value.lower()
    return _Words(status, message, message)


def _lrp_change(before: DesiredLRP, after: DesiredLRP) -> _Words:
    status = "changed" if before.instances == after.instances else "scaled"
    fields = [change.field for change in changes(before, after)]
    if not fields:
        return _Words(status, "restarted or updated", "restarted or updated")
    if fields == ["instances"]:
        detail = f"from {before.instances} to {after.instances}"
        return _Words(status, f"scaled {detail}", detail)
    listed = ", ".join(fields[:_MAX_FIELDS]) + (", ..." if len(fields) > _MAX_FIELDS else "")
    message = f"changed {listed}"
    return _Words(status, message, listed if status == "changed" else message)
