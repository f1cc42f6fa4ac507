"""What really happened to each container, from the BBS's records and never from the log."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from rep.base.clock import Clock
from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.cell.cell import Cell
from rep.model.records import SUSPECT, ActualLRP, ActualLRPState, Task, TaskState

Outcome = Literal[
    "starting",
    "running",
    "succeeded",
    "failed",
    "rejected",
    "cancelled",
    "crashed",
    "stopped",
    "evacuated",
    "lost",
]

# A task's record has nothing but Diego's fixed words to tell these from a failure of its own.
_NOT_ITS_OWN_FAILURES: dict[str, Outcome] = {
    "task was cancelled": "cancelled",
    "cell disappeared before completion": "lost",
    "task container does not exist": "lost",
}


class Stay(Struct, kw_only=True):
    """One container's stay on a cell. A task that is tried again has one for each try."""

    guid: str
    kind: Literal["task", "lrp"]
    cell_id: str
    domain: str
    process_guid: str | None = None
    index: int | None = None
    placed_at_ns: int
    running_at_ns: int | None = None
    ended_at_ns: int | None = None
    outcome: Outcome = "starting"
    reason: str = ""


class InjectedFault(Struct):
    cell_id: str
    kind: str
    from_ns: int
    until_ns: int | None = None


class Truth(Struct):
    """The document that `--truth` writes."""

    containers: list[Stay] = []
    faults: list[InjectedFault] = []


class Witness:
    """Follows a BBS's events, and keeps a `Truth` up to date."""

    def __init__(
        self, truth: Truth, bbs: EmbeddedBBS, cell_of: Callable[[str], Cell | None], clock: Clock
    ) -> None:
        """`cell_of` gives a cell unless it is away. `clock` must not advance when it is read."""
        self._truth = truth
        self._cell_of = cell_of
        self._clock = clock
        self._tasks: dict[str, Stay] = {}
        self._instances: dict[str, Stay] = {}
        bbs.listen(self._on_event)

    def _on_event(self, event: events.Event) -> None:
        match event:
            case events.TaskChanged(before, after):
                self._task_changed(before, after)
            case events.ActualLRPCrashed():
                stay = self._instances.pop(event.instance.instance_guid, None)
                self._end(stay, "crashed", event.crash_reason)
            case events.ActualLRPInstanceCreated(actual):
                self._instance_is(actual)
            case events.ActualLRPInstanceChanged(before, after):
                if before.instance_guid != after.instance_guid:
                    self._instance_left(before)
                self._instance_is(after)
            case events.ActualLRPInstanceRemoved(actual):
                self._instance_left(actual)

    def _task_changed(self, before: Task, task: Task) -> None:
        if task.state is not TaskState.RUNNING:
            stay = self._tasks.pop(task.task_guid, None)
            if task.rejection_count > before.rejection_count:
                self._end(stay, "rejected", task.rejection_reason)
            elif task.failed:
                reason = task.failure_reason
                self._end(stay, _NOT_ITS_OWN_FAILURES.get(reason, "failed"), reason)
            else:
                self._end(stay, "succeeded")
        elif task.task_guid not in self._tasks:
            self._tasks[task.task_guid] = stay = Stay(
                guid=task.task_guid,
                kind="task",
                cell_id=task.cell_id,
                domain=task.domain,
                placed_at_ns=self._clock(),
                running_at_ns=self._clock(),
                outcome="running",
            )
            self._truth.containers.append(stay)

    def _instance_is(self, actual: ActualLRP) -> None:
        if not actual.placed:
            return
        if (stay := self._instances.get(actual.instance_guid)) is None:
            self._instances[actual.instance_guid] = stay = Stay(
                guid=actual.instance_guid,
                kind="lrp",
                cell_id=actual.cell_id,
                domain=actual.domain,
                process_guid=actual.process_guid,
                index=actual.index,
                placed_at_ns=self._clock(),
            )
            self._truth.containers.append(stay)
        if actual.presence == SUSPECT:
            self._end(stay, "lost")  # Unless its cell comes back with it.
        elif actual.state is ActualLRPState.RUNNING:
            stay.outcome, stay.ended_at_ns = "running", None
            stay.running_at_ns = stay.running_at_ns or self._clock()

    def _instance_left(self, actual: ActualLRP) -> None:
        """The BBS only removes the record, whatever the cause. The cell's own record has that."""
        if (stay := self._instances.pop(actual.instance_guid, None)) is None or stay.ended_at_ns:
            return
        cell = self._cell_of(actual.cell_id)
        container = cell.executor.find(actual.instance_guid) if cell else None
        if cell is None or container is None:
            self._end(stay, "lost")
        elif container.failed and not container.stopped:
            self._end(stay, "crashed", container.failure_reason)
        else:
            self._end(stay, "evacuated" if cell.evacuating.is_set() else "stopped")

    def _end(self, stay: Stay | None, outcome: Outcome, reason: str = "") -> None:
        if stay:
            stay.outcome, stay.reason, stay.ended_at_ns = outcome, reason, self._clock()
