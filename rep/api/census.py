"""How each workload stands, for `/api` and the dashboard. It follows the BBS's events."""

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
    """Of one LRP's instances."""

    counts: dict[str, int] = field(default_factory=dict)
    since: int = 0
    troubled: dict[str, dict[int, ActualLRP]] = field(default_factory=dict)
    """Those that have a reason for not running, by state and index."""
    standing_in: set[tuple[int, str]] = field(default_factory=set)
    """The index and presence of each that serves until it is replaced."""

    def count(self, actual: ActualLRP, step: int) -> None:
        state = instance_state(actual)
        if count := self.counts.get(state, 0) + step:
            self.counts[state] = count
        else:
            del self.counts[state]
        if actual.presence != ORDINARY:
            if actual.serving:
                change = self.standing_in.add if step > 0 else self.standing_in.discard
                change((actual.index, actual.presence))
            return
        self.since = max(self.since, actual.since)
        reason = actual.placement_error or actual.crash_reason or actual.crash_cause
        if reason and actual.state is not ActualLRPState.RUNNING:
            troubled = self.troubled.setdefault(state, {})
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
        worst_first = map(self.troubled.get, ("unplaced", "crashed", "starting", "pending"))
        return next((next(iter(each.values())) for each in worst_first if each), None)

    def status(self, wanted: int, outdated: int) -> Status:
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
class Standing:
    status: Status
    reason: str
    running: int
    """Indexes that serve, be it through an instance that is being replaced."""
    outdated: int
    tally: Tally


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
    """`why_none` says why an LRP has no instances, if that is not by its owner's choice."""

    def __init__(self, bbs: EmbeddedBBS, why_none: Callable[[str], str] | None = None) -> None:
        self._bbs = bbs
        self._why_none = why_none
        self._tallies: dict[str, Tally] = {}
        self._standings: dict[str, Standing] = {}
        self._stale = dict.fromkeys(bbs.desired, True)
        """Changed since they were last read. True if that may have outdated an instance."""
        self._names: list[str] | None = None
        self._lrps, self.tasks = States(), States()
        for actual in bbs.actual_lrps():
            self._count(actual, 1)
        for task in sorted(bbs.tasks.values(), key=lambda each: each.created_at):
            self.tasks.set(task.task_guid, task_state(task))
        bbs.listen(self._note)

    @property
    def lrps(self) -> States:
        for guid in list(self._stale):
            self.standing(guid)
        return self._lrps

    def standing(self, guid: str) -> Standing:
        """Of an LRP that is desired."""
        if guid in self._stale:
            before = self._standings.get(guid)
            recount = self._stale.pop(guid) or (before and before.outdated)
            standing = self._work_out(guid, len(self._bbs.outdated(guid)) if recount else 0)
            self._standings[guid] = standing
            self._lrps.set(guid, standing.status)
        return self._standings[guid]

    def lrps_by_name(self) -> list[str]:
        if self._names is None:
            self._names = sorted(self._bbs.desired)
        return self._names

    def tasks_by_age(self) -> Iterable[str]:
        """The newest first."""
        return reversed(self.tasks.of)

    def _work_out(self, guid: str, outdated: int) -> Standing:
        wanted, tally = self._bbs.desired[guid].instances, self._tallies.get(guid) or Tally()
        if not wanted and self._why_none and (reason := self._why_none(guid)):
            return Standing("unplaced", reason, 0, 0, tally)
        ordinary = self._bbs.actuals.get(guid, {})
        covered = {i for i, _ in tally.standing_in if i in ordinary and not ordinary[i].serving}
        running = min(wanted, tally.counts.get("running", 0) + len(covered))
        return Standing(tally.status(wanted, outdated), tally.reason, running, outdated, tally)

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
                self._standings.pop(lrp.process_guid, None)
                self._lrps.set(lrp.process_guid, None)

    def _count(self, actual: ActualLRP, step: int) -> None:
        guid = actual.process_guid
        tally = self._tallies[guid] = self._tallies.get(guid) or Tally()
        tally.count(actual, step)
        if not tally.counts:
            del self._tallies[guid]
        if guid in self._bbs.desired:  # An old instance may be recalled, to stand in again.
            self._stale[guid] = self._stale.get(guid, False) or actual.presence != ORDINARY
