"""The status of every workload, kept up to date from the BBS's events."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.cause import Cause
from rep.model.records import ORDINARY, ActualLRP, ActualLRPState
from rep.model.status import Status, instance_state, task_state


@dataclass(slots=True)
class Tally:
    """Counts of one LRP's instances, updated one record at a time."""

    counts: dict[str, int] = field(default_factory=dict)
    """By status, with no zeros."""
    since: int = 0
    """When an ordinary instance last changed its state."""
    troubled: dict[str, dict[int, ActualLRP]] = field(default_factory=dict)
    """The instances that have a reason for not running, by status and then by index."""
    stand_ins: set[tuple[int, str]] = field(default_factory=set)
    """The index and presence of each old instance that serves until its replacement runs."""

    def count(self, actual: ActualLRP, step: int) -> None:
        """Adds an instance's record with a `step` of 1, or takes it away with -1."""
        status = instance_state(actual)
        if count := self.counts.get(status, 0) + step:
            self.counts[status] = count
        else:
            del self.counts[status]
        if actual.presence != ORDINARY:
            if actual.serving:
                change = self.stand_ins.add if step > 0 else self.stand_ins.discard
                change((actual.index, actual.presence))
            return
        self.since = max(self.since, actual.since)
        reason = actual.placement_error or actual.crash_reason or actual.crash_cause
        if reason and actual.state is not ActualLRPState.RUNNING:
            troubled = self.troubled.setdefault(status, {})
            if step > 0:
                troubled[actual.index] = actual
            else:
                troubled.pop(actual.index, None)

    @property
    def reason(self) -> str:
        worst = self._worst()
        return (worst.placement_error or worst.crash_reason) if worst else ""

    @property
    def cause(self) -> Cause | None:
        worst = self._worst()
        return worst.crash_cause if worst and not worst.placement_error else None

    def _worst(self) -> ActualLRP | None:
        """Returns the instance whose reason best explains why the LRP is not running."""
        worst_first = map(self.troubled.get, ("unplaced", "crashed", "starting", "pending"))
        return next((next(iter(each.values())) for each in worst_first if each), None)

    def status(self, wanted: int, outdated: int) -> Status:
        """Returns the LRP's status, given how many instances it wants and how many are outdated."""
        counts = self.counts
        if not wanted:
            return "stopping" if counts else "stopped"
        if "unplaced" in counts or "crashed" in counts:
            return "unplaced" if "unplaced" in counts else "crashed"
        if outdated or "leaving" in counts or "suspect" in counts:
            return "replacing"
        if counts.get("running", 0) >= wanted:
            return "running"
        if "starting" in counts:
            return "starting"
        return "unready" if "unready" in counts else "pending"


@dataclass(frozen=True, slots=True)
class Summary:
    """How one LRP is doing."""

    status: Status
    reason: str
    running: int
    """How many indexes serve requests, even if only through an instance that is being replaced."""
    outdated: int
    """How many indexes still have an instance of an older definition."""
    tally: Tally


class StatusIndex:
    """The status of each workload of one kind, and how many have each status."""

    def __init__(self) -> None:
        self.of: dict[str, str] = {}
        """By guid, oldest first."""
        self.counts = Counter[str]()

    def set(self, guid: str, status: str | None) -> None:
        """Records a workload's status, or with None forgets the workload."""
        if before := self.of.get(guid):
            self.counts[before] -= 1
        if status:
            self.of[guid] = status
            self.counts[status] += 1
        else:
            self.of.pop(guid, None)


class Census:
    """Gives `/api` and the dashboard each workload's status without reading all its instances.

    `why_empty` says why an LRP wants no instances, if that was not its owner's choice: a global
    service may match no cell.
    """

    def __init__(self, bbs: EmbeddedBBS, why_empty: Callable[[str], str] | None = None) -> None:
        self._bbs = bbs
        self._why_empty = why_empty
        self._tallies: dict[str, Tally] = {}
        self._summaries: dict[str, Summary] = {}
        self._stale = dict.fromkeys(bbs.desired, True)
        """The LRPs whose summary is stale. True if their outdated instances need a recount."""
        self._names: list[str] | None = None
        self._lrps, self.tasks = StatusIndex(), StatusIndex()
        for actual in bbs.actual_lrps():
            self._count(actual, 1)
        for task in sorted(bbs.tasks.values(), key=lambda each: each.created_at):
            self.tasks.set(task.task_guid, task_state(task))
        bbs.listen(self._note)

    @property
    def lrps(self) -> StatusIndex:
        """The LRPs' statuses, brought up to date."""
        for guid in list(self._stale):
            self.summary(guid)
        return self._lrps

    def summary(self, guid: str) -> Summary:
        """Returns the summary of a desired LRP, working it out again only after a change."""
        if guid in self._stale:
            before = self._summaries.get(guid)
            recount = self._stale.pop(guid) or (before and before.outdated)
            summary = self._summarize(guid, len(self._bbs.outdated(guid)) if recount else 0)
            self._summaries[guid] = summary
            self._lrps.set(guid, summary.status)
        return self._summaries[guid]

    def lrps_by_name(self) -> list[str]:
        if self._names is None:
            self._names = sorted(self._bbs.desired)
        return self._names

    def tasks_by_age(self) -> Iterable[str]:
        """Returns the tasks' guids, newest first."""
        return reversed(self.tasks.of)

    def _summarize(self, guid: str, outdated: int) -> Summary:
        wanted, tally = self._bbs.desired[guid].instances, self._tallies.get(guid) or Tally()
        if not wanted and self._why_empty and (reason := self._why_empty(guid)):
            return Summary("unplaced", reason, 0, 0, tally)
        ordinary = self._bbs.actuals.get(guid, {})
        covered = {i for i, _ in tally.stand_ins if i in ordinary and not ordinary[i].serving}
        running = min(wanted, tally.counts.get("running", 0) + len(covered))
        return Summary(tally.status(wanted, outdated), tally.reason, running, outdated, tally)

    def _note(self, event: events.Event) -> None:
        match event:
            case events.ActualLRPInstanceChanged(before, after):
                self._count(before, -1)
                self._count(after, 1)
            case events.ActualLRPInstanceCreated(actual):
                self._count(actual, 1)
            case events.ActualLRPInstanceRemoved(actual):
                self._count(actual, -1)
            case events.TaskCreated(task) | events.TaskChanged(_, task):
                self.tasks.set(task.task_guid, task_state(task))
            case events.TaskRemoved(task):
                self.tasks.set(task.task_guid, None)
            case events.DesiredLRPChanged(_, lrp):
                self._stale[lrp.process_guid] = True
            case events.DesiredLRPCreated(lrp):
                self._names = None
                self._stale[lrp.process_guid] = True
            case events.DesiredLRPRemoved(lrp):
                self._names = None
                self._stale.pop(lrp.process_guid, None)
                self._summaries.pop(lrp.process_guid, None)
                self._lrps.set(lrp.process_guid, None)

    def _count(self, actual: ActualLRP, step: int) -> None:
        guid = actual.process_guid
        tally = self._tallies[guid] = self._tallies.get(guid) or Tally()
        tally.count(actual, step)
        if not tally.counts:
            del self._tallies[guid]
        if guid in self._bbs.desired:
            # An old instance may be brought back as a stand-in, which calls for a recount.
            self._stale[guid] = self._stale.get(guid, False) or actual.presence != ORDINARY
