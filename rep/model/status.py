"""Statuses: one word for how an instance, a task or an LRP is doing, finer than Diego's states."""

from typing import Literal

from rep.model.cause import Cause, CauseKind
from rep.model.records import ORDINARY, SUSPECT, ActualLRP, ActualLRPState, Task, TaskState

Status = Literal[
    "pending", "unplaced", "starting", "running", "unready", "crashed", "replacing",
    "stopping", "stopped", "succeeded", "failed", "cancelled", "waiting",
]  # fmt: skip
"""The status of a task or an LRP."""

Fate = Literal["", "suspect", "stopping"]
"""What has become of a cell's work before its records say so: the cell has died, or is exiting."""

_CANCELLED = "task was cancelled"
"""The failure reason that Diego gives a cancelled task. Its record has no other sign of that."""


def instance_state(actual: ActualLRP) -> str:
    """Returns an instance's status. Only an instance can be `leaving` or `suspect`."""
    if actual.presence != ORDINARY:
        return "suspect" if actual.presence == SUSPECT else "leaving"
    if actual.state is ActualLRPState.RUNNING:
        return "running" if actual.routable.routable else "unready"
    if actual.state is ActualLRPState.UNCLAIMED:
        return "unplaced" if actual.placement_error else "pending"
    return "starting" if actual.state is ActualLRPState.CLAIMED else "crashed"


def crash_reason(actual: ActualLRP) -> str:
    """Returns why an instance last crashed, or "" if it never has."""
    crashed = actual.crash_count or actual.crash_reason
    return crash_words(actual.crash_reason, actual.crash_cause) if crashed else ""


def crash_words(reason: str, cause: Cause | None) -> str:
    """Returns a crash's reason, with words of our own where Diego's is empty."""
    if not reason and cause == Cause(CauseKind.EXITED, 0):
        return "Exited with status 0, but an LRP must keep running"
    return reason or "no reason given"


def task_state(task: Task) -> Status:
    """Returns a task's status."""
    if task.state is TaskState.PENDING:
        return "unplaced" if task.rejection_reason else "pending"
    if task.state is TaskState.RUNNING:
        return "running"
    if task.failed:
        return "cancelled" if task.failure_reason == _CANCELLED else "failed"
    return "succeeded"


def task_reason(task: Task) -> str:
    """Returns why a pending task has no cell, or why a finished one failed."""
    return task.rejection_reason if task.state is TaskState.PENDING else task.failure_reason
