"""Follows work that waits for a cell: for how long, and why it was not placed."""

from collections import Counter
from collections.abc import Hashable, Mapping

from rep.base.clock import monotonic_s
from rep.bbs.embedded import events
from rep.model.records import ORDINARY, ActualLRP, ActualLRPState, Task, TaskState
from rep.simulation.report import PlacementFailures, Reason, TaskGroup, Waiting, Waits

_DROPPED = "the auctioneer neither placed it nor said why"


class _Queue:
    """Times each wait, from `join` to `leave`."""

    def __init__(self) -> None:
        self._since_s: dict[Hashable, float] = {}
        self._waits_s: list[float] = []
        self._unfinished = 0

    def join(self, key: Hashable) -> None:
        self._since_s.setdefault(key, monotonic_s())

    def leave(self, key: Hashable, *, served: bool = True) -> None:
        if key in self._since_s:
            self._waits_s.append(monotonic_s() - self._since_s.pop(key))
            if not served:
                self._unfinished += 1

    def waits(self) -> Waits:
        so_far_s = [monotonic_s() - since_s for since_s in self._since_s.values()]
        return Waits.of(self._waits_s + so_far_s, unfinished=self._unfinished + len(so_far_s))


class Queues:
    """Measures waits, placement failures and tasks' results from the BBS's events.

    `actuals` are the BBS's records of instances. Work's domain is the name of its scenario entry.
    """

    def __init__(self, actuals: Mapping[str, Mapping[int, ActualLRP]]) -> None:
        self.unplaced: dict[Hashable, str] = {}
        self.tasks: dict[str, TaskGroup] = {}
        self._actuals = actuals
        self._placed, self._running, self._task_placed = _Queue(), _Queue(), _Queue()
        self._reasons: Counter[tuple[str, str]] = Counter()

    def note(self, event: events.Event) -> None:
        match event:
            case events.ActualLRPInstanceCreated(actual) | events.ActualLRPInstanceChanged(
                _, actual
            ) if actual.presence == ORDINARY:
                self._note_instance(actual)
            case events.ActualLRPInstanceRemoved(actual):
                if actual.index not in self._actuals.get(actual.process_guid, ()):
                    key = actual.process_guid, actual.index
                    self.unplaced.pop(key, None)
                    self._placed.leave(key, served=False)
                    self._running.leave(key, served=False)
            case events.TaskCreated(task):
                self.tasks.setdefault(task.domain, TaskGroup(name=task.domain)).arrived += 1
                if task.state is TaskState.PENDING:
                    self._task_placed.join(task.task_guid)
            case events.TaskChanged(before, after):
                self._note_task(before, after)

    def note_dropped(self, work: ActualLRP | Task) -> None:
        """Counts work as unplaced although the BBS has no error for it."""
        key = work.task_guid if isinstance(work, Task) else (work.process_guid, work.index)
        self._note_failure(key, work.domain, _DROPPED)

    def waiting(self) -> Waiting:
        return Waiting(
            instance_placed=self._placed.waits(),
            instance_running=self._running.waits(),
            task_placed=self._task_placed.waits(),
        )

    def failures(self) -> PlacementFailures:
        return PlacementFailures(
            count=self._reasons.total(),
            unplaced_at_end=len(self.unplaced),
            reasons=[
                Reason(name=name, reason=reason, count=count)
                for (name, reason), count in self._reasons.most_common()
            ],
        )

    def _note_instance(self, actual: ActualLRP) -> None:
        key = actual.process_guid, actual.index
        if actual.state is ActualLRPState.UNCLAIMED:
            self._placed.join(key)
            self._running.join(key)
            self._note_failure(key, actual.domain, actual.placement_error)
        elif actual.placed:
            self.unplaced.pop(key, None)
            self._placed.leave(key)
            if actual.state is ActualLRPState.RUNNING:
                self._running.leave(key)

    def _note_task(self, before: Task, task: Task) -> None:
        guid = task.task_guid
        if task.state is TaskState.PENDING:
            self._task_placed.join(guid)
            if before.state is TaskState.PENDING:  # Else a cell took it and handed it back.
                self._note_failure(guid, task.domain, task.rejection_reason)
            return
        self.unplaced.pop(guid, None)
        self._task_placed.leave(guid, served=task.state is TaskState.RUNNING)
        if task.state is TaskState.COMPLETED and before.state is not task.state:
            group = self.tasks[task.domain]
            if task.failed:
                group.failed += 1
            else:
                group.succeeded += 1
            if reason := task.failure_reason:
                group.failure_reasons[reason] = group.failure_reasons.get(reason, 0) + 1

    def _note_failure(self, key: Hashable, name: str, reason: str) -> None:
        if reason and key not in self.unplaced:
            self.unplaced[key] = reason
            self._reasons[name, reason] += 1
