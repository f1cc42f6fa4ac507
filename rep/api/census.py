"""The status of every workload, kept up to date from the BBS's events."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from rep.api.outside import Wait, outside_wait
from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.desired_records import Desire
from rep.cluster.core import Cluster
from rep.cluster.members import Member
from rep.model.api import Workload
from rep.model.apps import app_of
from rep.model.cause import Cause
from rep.model.dependencies import Awaited, waiting_words
from rep.model.records import ORDINARY, ActualLRP, ActualLRPState, Task, TaskState
from rep.model.status import Fate, Status, crash_reason, instance_state, task_reason, task_state
from rep.model.urls import without_credentials

_ALIVE = ("running", "unready", "starting", "leaving")
_STUCK = (None, "crashed", "unplaced", "stopped", "failed", "cancelled")


@dataclass(slots=True)
class Tally:
    """Counts of one LRP's instances, updated one record at a time."""

    counts: dict[str, int] = field(default_factory=dict)
    """By status, with no zeros."""
    since: int = 0
    """When an ordinary instance last changed its state."""
    troubled: dict[str, dict[int, ActualLRP]] = field(default_factory=dict)
    """The instances that have a reason for not running, by status and then by index."""
    stand_ins: dict[tuple[int, str], str] = field(default_factory=dict)
    """By index and presence, the cell of each old instance that serves until it is replaced."""

    def count(self, actual: ActualLRP, step: int, fate: Fate) -> None:
        """Adds an instance's record with a `step` of 1, or takes it away with -1."""
        status = fate or instance_state(actual)
        if count := self.counts.get(status, 0) + step:
            self.counts[status] = count
        else:
            del self.counts[status]
        if actual.presence != ORDINARY:
            if step > 0 and actual.serving and not fate:
                self.stand_ins[actual.index, actual.presence] = actual.cell_id
            else:
                self.stand_ins.pop((actual.index, actual.presence), None)
            return
        self.since = max(self.since, actual.since)
        reason = actual.placement_error or actual.crash_reason or actual.crash_cause
        if fate == "suspect" or (reason and actual.state is not ActualLRPState.RUNNING):
            troubled = self.troubled.setdefault(status, {})
            if step > 0:
                troubled[actual.index] = actual
            else:
                troubled.pop(actual.index, None)

    @property
    def reason(self) -> str:
        status, worst = self._worst()
        if worst is None:
            return ""
        if status == "suspect":
            return _why_lost(worst.cell_id, "suspect")
        return worst.placement_error or crash_reason(worst)

    @property
    def cause(self) -> Cause | None:
        status, worst = self._worst()
        if worst is None or worst.placement_error or status == "suspect":
            return None
        return worst.crash_cause

    def _worst(self) -> tuple[str, ActualLRP | None]:
        """Returns the instance that best explains why the LRP is not running, and its status."""
        for status in ("unplaced", "crashed", "suspect", "starting", "pending"):
            for actual in self.troubled.get(status, {}).values():
                return status, actual
        return "", None

    def status(self, wanted: int, outdated: int) -> Status:
        """Returns the LRP's status, given how many instances it wants and how many are outdated."""
        counts = self.counts
        if not wanted:
            return "stopping" if counts else "stopped"
        if "unplaced" in counts or "crashed" in counts:
            return "unplaced" if "unplaced" in counts else "crashed"
        if "stopping" in counts and counts.keys().isdisjoint(_ALIVE):
            return "stopping"
        if outdated or "leaving" in counts or "suspect" in counts or "stopping" in counts:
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
    deadline_ns: int = 0
    """When the time-out of an evacuation stops some of its instances, or 0."""
    wait: Wait | None = None
    waits_for: tuple[Awaited, ...] = ()
    fallback: int = 0
    """The number of the last good version, while that stands in for the newest."""
    failure: str = ""
    halted: bool = False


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
        self._cluster: Cluster | None = None
        self._tallies: dict[str, Tally] = {}
        self._summaries: dict[str, Summary] = {}
        self._stale = dict.fromkeys(bbs.desired, True)
        """The LRPs whose summary is stale. True if their outdated instances need a recount."""
        self._names: list[str] | None = None
        self._lrps, self.tasks = StatusIndex(), StatusIndex()
        self.fates: dict[str, Fate] = {}
        """By cell id, for each cell that has one."""
        self._deadlines_ns: dict[str, int] = {}
        """By cell id, when its evacuation times out, or 0."""
        for actual in bbs.actual_lrps():
            self._count(actual, 1)
        for task in sorted(bbs.tasks.values(), key=lambda each: each.created_at):
            self.tasks.set(task.task_guid, self.task_status(task))
        bbs.listen(self._note)
        bbs.watch(self._note_version)

    def follow(self, cluster: Cluster) -> None:
        """Takes the cluster's cells into account, whose records the BBS corrects only later."""
        self._cluster = cluster
        for cell_id in {each.cell_id for each in self._bbs.actual_lrps() if each.placed}:
            if cell_id not in cluster.members:
                self._set_cell(cell_id, "suspect", 0)
        for member in cluster.members.values():
            self._note_cell(member)
        cluster.cell_listeners.append(self._note_cell)

    def instance_status(self, actual: ActualLRP) -> str:
        return self.fates.get(actual.cell_id) or instance_state(actual)

    def task_status(self, task: Task) -> Status:
        if self._bbs.holds_task(task.task_guid):
            return "waiting"
        doomed = task.state is TaskState.RUNNING and self.fates.get(task.cell_id)
        return "stopping" if doomed else task_state(task)

    def task_row(self, task: Task) -> Workload:
        status, wait = self.task_status(task), self._wait(task.task_guid, is_task=True)
        return Workload(
            kind="task",
            guid=task.task_guid,
            domain=task.domain,
            app=app_of(task),
            rootfs=without_credentials(task.rootfs),
            memory_mb=task.memory_mb,
            status=status,
            instances=1 if task.state in (TaskState.PENDING, TaskState.RUNNING) else 0,
            running=1 if status == "running" else 0,
            pending=1 if status == "pending" else 0,
            unplaced=1 if status == "unplaced" else 0,
            cell_id=task.cell_id,
            reason=self.task_reason(task).partition("\n")[0],
            cause=task.failure_cause,
            since=task.updated_at,
            deadline=self._deadlines_ns.get(task.cell_id, 0) if status == "running" else 0,
            last_auction=wait.attempt if wait else None,
            waits_for=self._awaited(task.task_guid, is_task=True),
        )

    def task_reason(self, task: Task) -> str:
        if task.state is TaskState.RUNNING and (fate := self.fates.get(task.cell_id)):
            return _why_lost(task.cell_id, fate)
        if awaited := self._awaited(task.task_guid, is_task=True):
            return waiting_words(awaited)
        return task_reason(task) or str(self._wait(task.task_guid, is_task=True) or "")

    @property
    def lrps(self) -> StatusIndex:
        """The LRPs' statuses, brought up to date."""
        for guid in list(self._stale):
            self.summary(guid)
        return self._lrps

    def summary(self, guid: str) -> Summary:
        """Returns the summary of a desired LRP, working it out again only after a change."""
        summary = self._own_summary(guid)
        # Neither is cached: a request to the auctioneer makes no event, nor do others' statuses.
        if summary.status == "waiting":
            awaited = self._awaited(guid, is_task=False)
            return replace(summary, reason=waiting_words(awaited), waits_for=awaited)
        waits = "pending" in summary.tally.counts or "unplaced" in summary.tally.counts
        if waits and (wait := self._wait(guid, is_task=False)):
            reason = summary.reason if summary.status != "pending" else ""
            return replace(summary, reason=reason or str(wait), wait=wait)
        return summary

    def _own_summary(self, guid: str) -> Summary:
        if guid in self._stale:
            before = self._summaries.get(guid)
            recount = self._stale.pop(guid) or (before and before.outdated)
            summary = self._summarize(guid, len(self._bbs.outdated(guid)) if recount else 0)
            self._summaries[guid] = summary
            self._lrps.set(guid, summary.status)
        return self._summaries[guid]

    def _awaited(self, guid: str, *, is_task: bool) -> tuple[Awaited, ...]:
        found = []
        for name in self._bbs.awaited(guid, is_task=is_task):
            status: Status | None = None
            if name in self._bbs.desired:
                status = self._own_summary(name).status
            elif task := self._bbs.tasks.get(name):
                status = self.task_status(task)
            found.append(Awaited(name, status, status in _STUCK))
        return tuple(found)

    def _wait(self, guid: str, *, is_task: bool) -> Wait | None:
        return outside_wait(self._cluster, guid, is_task=is_task) if self._cluster else None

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
        covered = {
            index
            for index, _ in tally.stand_ins
            if index in ordinary and self.instance_status(ordinary[index]) != "running"
        }
        running = min(wanted, tally.counts.get("running", 0) + len(covered))
        deadlines_ns = filter(None, map(self._deadlines_ns.get, tally.stand_ins.values()))
        status, deadline_ns = tally.status(wanted, outdated), min(deadlines_ns, default=0)
        summary = Summary(status, tally.reason, running, outdated, tally, deadline_ns)
        if not wanted:
            return summary
        summary = _with_trial(summary, self._bbs.desires[guid])
        if self._bbs.awaited(guid, is_task=False) and (
            summary.fallback or outdated or "pending" in tally.counts
        ):
            return replace(summary, status="waiting")
        return summary

    def _note_version(self, guid: str) -> None:
        if guid in self._summaries:
            self._stale.setdefault(guid, False)
        if guid in self.tasks.of and (task := self._bbs.tasks.get(guid)):
            self.tasks.set(guid, self.task_status(task))

    def _note_cell(self, member: Member) -> None:
        self._set_cell(member.config.cell_id, member.fate, member.deadline_ns)

    def _set_cell(self, cell_id: str, fate: Fate, deadline_ns: int) -> None:
        """Counts a cell's work again, if its fate or its deadline has changed."""
        before = self.fates.get(cell_id, ""), self._deadlines_ns.get(cell_id, 0)
        if (fate, deadline_ns) == before:
            return
        actuals = self._bbs.actual_lrps(cell_id=cell_id)
        for actual in actuals:
            self._count(actual, -1)
        self._deadlines_ns[cell_id] = deadline_ns
        if fate:
            self.fates[cell_id] = fate
        else:
            self.fates.pop(cell_id, None)
        for actual in actuals:
            self._count(actual, 1)
        for task in self._bbs.tasks_by_cell.get(cell_id, {}).values():
            self.tasks.set(task.task_guid, self.task_status(task))

    def _note(self, event: events.Event) -> None:
        match event:
            case events.ActualLRPInstanceChanged():
                self._count(event.before, -1)
                self._count(event.after, 1)
            case events.ActualLRPInstanceCreated():
                self._count(event.actual_lrp, 1)
            case events.ActualLRPInstanceRemoved(actual):
                self._count(actual, -1)
            case events.TaskCreated(task) | events.TaskChanged(_, task):
                self.tasks.set(task.task_guid, self.task_status(task))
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
        tally.count(actual, step, self.fates.get(actual.cell_id, ""))
        if not tally.counts:
            del self._tallies[guid]
        if guid in self._bbs.desired:
            # An old instance may be brought back as a stand-in, which calls for a recount.
            self._stale[guid] = self._stale.get(guid, False) or actual.presence != ORDINARY


def _with_trial(summary: Summary, desire: Desire) -> Summary:
    """Adds that the newest version is on trial, or has failed while the last good one serves."""
    if desire.standby is None:
        return summary
    status, failure = summary.status, desire.failure
    reason = failure.reason if failure else ""
    if status in ("running", "replacing"):
        status = "replacing"
        if failure and (desire.halted or "leaving" not in summary.tally.counts):
            status = "crashed" if failure.crashed else "unplaced"
    return replace(
        summary,
        status=status,
        reason=summary.reason or reason,
        fallback=desire.standby.tag.number,
        failure=reason.partition("\n")[0],
        halted=desire.halted,
    )


def _why_lost(cell_id: str, fate: Fate) -> str:
    return f"{cell_id} has gone" if fate == "suspect" else f"{cell_id} is shutting down"
