"""Counts that follow the BBS's events, so that no view has to read every instance."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.cluster.api.states import instance_state, task_state
from rep.model.records import ActualLRP


@dataclass(slots=True)
class Tally:
    """Of one LRP's instances."""

    counts: dict[str, int] = field(default_factory=dict)
    unplaced: dict[int, str] = field(default_factory=dict)
    crashed: dict[int, str] = field(default_factory=dict)

    @property
    def reason(self) -> str:
        return next(iter((self.unplaced or self.crashed).values()), "")

    def state(self, wanted: int) -> str:
        if self.unplaced or self.crashed:
            return "unplaced" if self.unplaced else "crashed"
        if not wanted:
            return "stopping" if self.counts else "stopped"
        if "leaving" in self.counts or "suspect" in self.counts:
            return "replacing"
        if self.counts.get("running", 0) >= wanted:
            return "running"
        if "starting" in self.counts:
            return "starting"
        return "unready" if "unready" in self.counts else "pending"


class States:
    """Each workload's state, and how many have each."""

    def __init__(self) -> None:
        self.of: dict[str, str] = {}
        self.counts = Counter[str]()

    def set(self, guid: str, state: str | None) -> None:
        if before := self.of.get(guid):
            self.counts[before] -= 1
        if state:
            self.of[guid] = state
            self.counts[state] += 1
        else:
            self.of.pop(guid, None)


class Census:
    def __init__(self, bbs: EmbeddedBBS) -> None:
        self._bbs = bbs
        self._tallies: dict[str, Tally] = {}
        self._names: list[str] | None = None
        self.lrps, self.tasks = States(), States()
        for actual in bbs.actual_lrps():
            self._count(actual, 1)
        for guid in bbs.desired:
            self._restate(guid)
        for task in sorted(bbs.tasks.values(), key=lambda each: each.created_at):
            self.tasks.set(task.task_guid, task_state(task))

    def tally(self, guid: str) -> Tally:
        return self._tallies.get(guid) or Tally()

    def lrps_by_name(self) -> Iterable[str]:
        if self._names is None:
            self._names = sorted(self.lrps.of)
        return self._names

    def tasks_by_age(self) -> Iterable[str]:
        """The newest first."""
        return reversed(self.tasks.of)

    def note(self, event: events.Event) -> None:
        match event:
            case events.ActualLRPInstanceChanged(before, after):
                self._count(before, -1)
                self._count(after, 1)
                self._restate(after.process_guid)
            case events.ActualLRPInstanceCreated(actual) | events.ActualLRPInstanceRemoved(actual):
                self._count(actual, 1 if isinstance(event, events.ActualLRPInstanceCreated) else -1)
                self._restate(actual.process_guid)
            case events.TaskCreated(task) | events.TaskChanged(_, task):
                self.tasks.set(task.task_guid, task_state(task))
            case events.TaskRemoved(task):
                self.tasks.set(task.task_guid, None)
            case events.DesiredLRPChanged(_, lrp):
                self._restate(lrp.process_guid)
            case events.DesiredLRPCreated(lrp):
                self._names = None
                self._restate(lrp.process_guid)
            case events.DesiredLRPRemoved(lrp):
                self._names = None
                self.lrps.set(lrp.process_guid, None)

    def _restate(self, guid: str) -> None:
        if lrp := self._bbs.desired.get(guid):
            self.lrps.set(guid, self.tally(guid).state(lrp.instances))

    def _count(self, actual: ActualLRP, step: int) -> None:
        guid, state = actual.process_guid, instance_state(actual)
        tally = self._tallies[guid] = self.tally(guid)
        if count := tally.counts.get(state, 0) + step:
            tally.counts[state] = count
        else:
            del tally.counts[state]
        if state in ("unplaced", "crashed"):
            reasons = tally.unplaced if state == "unplaced" else tally.crashed
            if step > 0:
                reasons[actual.index] = actual.placement_error or actual.crash_reason
            else:
                reasons.pop(actual.index, None)
        if not tally.counts:
            del self._tallies[guid]
