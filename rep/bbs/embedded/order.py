"""Holds work back from its auction until what it `depends_on` is ready.

A new version waits for its tasks to succeed, and for its LRPs to run their newest versions.
One that has been healthy waits only when the BBS starts or it crashes, and only for its LRPs to
serve. Those include the LRPs of its tasks: an app that names its migration needs the database too.
Nothing here is stored: a start closes every gate, and the records open them again.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

from rep.base.clock import Clock
from rep.bbs.embedded import events
from rep.bbs.embedded.actual_records import ActualRecords
from rep.bbs.embedded.desired_records import DesiredRecords
from rep.bbs.embedded.task_records import TaskRecords
from rep.bbs.embedded.timers import Timers
from rep.model.dependencies import depends_on
from rep.model.records import ActualLRP, Task, TaskState
from rep.model.status import task_state

_PAUSE_PER_INSTANCE_NS = 10_000
"""A look at an LRP reads all its instances, so those at a large one are spaced."""

_Gate = tuple[Literal["task", "lrp", "fallback"], str]
"""What waits: a task, an LRP's newest version, or the version that stands in for that."""


class Order:
    """Knows what depends on what, and which work must still wait. An open gate stays open."""

    def __init__(
        self,
        desired: DesiredRecords,
        actuals: ActualRecords,
        tasks: TaskRecords,
        *,
        hub: events.Hub,
        clock: Clock,
        timers: Timers,
    ) -> None:
        self._desired = desired
        self._actuals = actuals
        self._tasks = tasks
        self._clock = clock
        self._timers = timers
        self.release_lrp: Callable[[str], None] = lambda _: None
        self.release_task: Callable[[Task], None] = lambda _: None
        self._names: dict[_Gate, tuple[str, ...]] = {}
        self._dependents: dict[str, dict[_Gate, None]] = {}
        self._closed: dict[_Gate, tuple[str, ...]] = {}
        """Each with the names that it still waits for."""
        self._revisions: dict[str, int] = {}
        """The revision that each LRP's gate is for."""
        self._due: set[_Gate] = set()
        self._unheard: set[str] = set()
        """Instances of an earlier run that no cell has reported since. They may be gone."""
        self._load()
        desired.watch(self._note_lrp)
        hub.listen(self._note, events.TaskEvent | events.ActualLRPInstanceRemoved)

    def holds(self, actual: ActualLRP) -> bool:
        """Whether the instance must not be placed yet."""
        return bool(self._closed) and self._gate_of(actual) in self._closed

    def holds_version(self, guid: str) -> bool:
        """Whether the LRP's newest version must not be started yet."""
        return ("lrp", guid) in self._closed

    def holds_task(self, guid: str) -> bool:
        return ("task", guid) in self._closed

    def awaited(self, guid: str, *, is_task: bool) -> tuple[str, ...]:
        """The names of the workloads that a task or an LRP is waiting for."""
        if is_task:
            return self._closed.get(("task", guid), ())
        return self._closed.get(("fallback", guid)) or self._closed.get(("lrp", guid), ())

    def is_needed(self, name: str) -> bool:
        """Whether any workload depends on this one."""
        return name in self._dependents

    def note_running(self, actual: ActualLRP) -> None:
        """Takes a cell's word that an instance runs."""
        self._unheard.discard(actual.instance_guid)
        if self._closed:
            guid, gate = actual.process_guid, self._gate_of(actual)
            is_newest = self._actuals.revision(actual) == self._desired.revision(guid)
            if gate in self._closed and (is_newest or gate[0] == "fallback"):
                self._open(gate)  # It passed before the restart, and its container lived on.
            self._note_dependency(guid)

    def holds_after_crash(self, crashed: ActualLRP) -> bool:
        """Closes the instance's gate if an LRP that it needs is down, and returns whether so."""
        if (gate := self._gate_of(crashed)) not in self._names:
            return False
        lrps = (name for name in self._needs(gate) if name in self._desired.desires)
        if all(any(each.serving for each in self._actuals.of(name)) for name in lrps):
            return False
        self._close(gate)
        return True

    def _load(self) -> None:
        for guid in self._desired.desires:
            self._register_lrp(guid)
        for task in self._tasks.all.values():
            self._register(("task", task.task_guid), depends_on(task))
        for name in self._dependents:
            self._unheard.update(a.instance_guid for a in self._actuals.of(name) if a.serving)
        for gate in self._names:
            if gate[0] != "task" or gate[1] in self._tasks.pending:
                self._close(gate)

    def _note_lrp(self, guid: str) -> None:
        before, was_closed = self._revisions.get(guid), self.holds_version(guid)
        self._register_lrp(guid)
        if self._revisions.get(guid, before) != before:
            if was_closed:
                self._close(("fallback", guid))
            if self._is_new(("lrp", guid)):
                self._close(("lrp", guid))
        self._look_again(("lrp", guid))
        self._look_again(("fallback", guid))
        self._note_dependency(guid)

    def _note(self, event: events.Event) -> None:
        match event:
            case events.TaskCreated(task):
                self._register(("task", task.task_guid), depends_on(task))
                self._close(("task", task.task_guid))
            case _ if not self._names:
                pass
            case events.TaskChanged(_, task) if task.state is not TaskState.PENDING:
                self._closed.pop(("task", task.task_guid), None)
                self._note_dependency(task.task_guid)
            case events.TaskRemoved(task):
                self._register(("task", task.task_guid), ())
                self._closed.pop(("task", task.task_guid), None)
                self._note_dependency(task.task_guid)
            case events.ActualLRPInstanceRemoved(actual) if actual.placed:
                self._unheard.discard(actual.instance_guid)
                self._note_dependency(actual.process_guid)

    def _register_lrp(self, guid: str) -> None:
        desire = self._desired.desires.get(guid)
        standby = desire.standby if desire else None
        self._register(("lrp", guid), names := depends_on(desire.lrp) if desire else ())
        self._register(("fallback", guid), depends_on(standby.lrp) if standby else ())
        if desire and names:
            self._revisions[guid] = desire.revision
        else:
            self._revisions.pop(guid, None)

    def _register(self, gate: _Gate, names: tuple[str, ...]) -> None:
        for name in self._names.pop(gate, ()):
            del self._dependents[name][gate]
            if not self._dependents[name]:
                del self._dependents[name]
        for name in names:
            self._names[gate] = names
            self._dependents.setdefault(name, {})[gate] = None

    def _gate_of(self, actual: ActualLRP) -> _Gate:
        desire = self._desired.desires.get(actual.process_guid)
        stands_in = desire and desire.standby_at(self._actuals.revision(actual))
        return "fallback" if stands_in else "lrp", actual.process_guid

    def _close(self, gate: _Gate) -> None:
        if unmet := self._unmet(gate):
            self._closed[gate] = unmet

    def _open(self, gate: _Gate) -> None:
        del self._closed[gate]
        kind, guid = gate
        self._desired.announce(guid)
        if kind == "task":
            self.release_task(self._tasks.all[guid])
        else:
            self.release_lrp(guid)

    def _note_dependency(self, name: str) -> None:
        if name not in self._dependents:
            return
        pause_ns = len(self._actuals.ordinary.get(name, ())) * _PAUSE_PER_INSTANCE_NS
        unread, seen = [name], {name}
        while unread:
            for kind, guid in self._dependents.get(unread.pop(), ()):
                self._look_again((kind, guid), pause_ns)
                if kind == "task" and guid not in seen:
                    seen.add(guid)
                    unread.append(guid)

    def _look_again(self, gate: _Gate, after_ns: int = 0) -> None:
        """Sets a timer, because this is called amid a change."""
        if gate in self._closed and gate not in self._due:
            self._due.add(gate)
            self._timers.at(self._clock() + after_ns, ("order", gate), partial(self._look, gate))

    def _look(self, gate: _Gate) -> None:
        if gate in self._closed:
            if unmet := self._unmet(gate):
                self._closed[gate] = unmet
            else:
                self._open(gate)
        self._due.discard(gate)

    def _is_new(self, gate: _Gate) -> bool:
        """Whether what waits has yet to run well. A rollback goes back to what did."""
        kind, guid = gate
        if kind != "lrp":
            return kind == "task"
        desire = self._desired.desires[guid]
        return not (desire.good or desire.tag.rollback_of)

    def _unmet(self, gate: _Gate) -> tuple[str, ...]:
        if gate not in self._names:
            return ()
        named = self._names[gate] if self._is_new(gate) else ()
        if behind := tuple(name for name in named if not self._is_up_to_date(name)):
            return behind
        return tuple(name for name in self._needs(gate) if not self._is_available(name))

    def _needs(self, gate: _Gate) -> Iterator[str]:
        """The names that a gate depends on, itself or through tasks."""
        names = list(self._names[gate])
        seen = set(names)
        for name in names:
            yield name
            more = [each for each in self._names.get(("task", name), ()) if each not in seen]
            seen.update(more)
            names.extend(more)  # The loop goes on to these.

    def _is_available(self, name: str) -> bool:
        return name not in self._desired.desires or any(map(self._serves, self._actuals.of(name)))

    def _is_up_to_date(self, name: str) -> bool:
        if (desire := self._desired.desires.get(name)) is None:
            return name in self._tasks.all and task_state(self._tasks.all[name]) == "succeeded"
        if not desire.good:
            return False
        serving = filter(self._serves, self._actuals.of(name))
        return set(map(self._actuals.revision, serving)) == {desire.revision}

    def _serves(self, actual: ActualLRP) -> bool:
        return actual.serving and actual.instance_guid not in self._unheard
