"""Watches one run, and turns what it saw into a report."""

from collections.abc import Callable

from rep.agent.faults import ActiveFault, Faults
from rep.base.clock import monotonic_s
from rep.bbs.embedded import events
from rep.cluster.core import Cluster
from rep.cluster.faults import machines_of, zones_of
from rep.simulation.balance import BalanceSampler
from rep.simulation.queues import Queues
from rep.simulation.report import FaultSpan, Run, Timeline
from rep.simulation.uptime import Uptime


class Recorder:
    """Listens to a cluster and samples it. `now_s` gives the time since the run began."""

    def __init__(self, cluster: Cluster, faults: Faults, *, now_s: Callable[[], float]) -> None:
        self._cluster = cluster
        self._now_s = now_s
        self._began_ns = cluster.clock()
        self._uptime = Uptime(cluster.bbs.wants)
        self._queues = Queues(cluster.bbs.actuals)
        self._balance = BalanceSampler(zones_of(cluster))
        self._timeline = Timeline(cell_memory_gap=self._balance.cell_gaps)
        self._injected: list[ActiveFault] = []
        self._changed_s = monotonic_s()
        self._most_missing = self._most_unplaced = 0
        self._note_existing()
        cluster.bbs.listen(self._note)
        faults.on_inject = self._injected.append
        for machine in machines_of(cluster).values():
            machine.on_action_exit = self._note_exit

    def sample(self) -> None:
        self._note_peaks()
        timeline = self._timeline
        timeline.time_s.append(round(self._now_s(), 3))
        timeline.desired.append(self._uptime.desired)
        timeline.missing.append(self._most_missing)
        timeline.unplaced.append(self._most_unplaced)
        self._most_missing = self._most_unplaced = 0
        cells = {cell_id: member.cell for cell_id, member in self._cluster.members.items()}
        self._balance.sample(cells, self._uptime.spread)

    def note_dropped(self, guid: str, index: int | None) -> None:
        """Notes an instance, or with no index a task, that an auction has passed over."""
        bbs = self._cluster.bbs
        self._note_peaks()
        self._queues.note_dropped(bbs.tasks[guid] if index is None else bbs.actuals[guid][index])

    def run(self, placement: str) -> Run:
        """Returns the results so far, under the name of the placement configuration."""
        return Run(
            placement=placement,
            placement_failures=self._queues.failures(),
            waiting=self._queues.waiting(),
            balance=self._balance.balance(),
            apps=self._uptime.apps(),
            tasks=list(self._queues.tasks.values()),
            faults=list(map(self._span, self._injected)),
            timeline=self._timeline,
        )

    def _note_existing(self) -> None:
        """Takes in a snapshot's work, as if it had arrived now. What has a cell never waited."""
        bbs = self._cluster.bbs
        for lrp in bbs.desired.values():
            self._uptime.note(events.DesiredLRPCreated(lrp))
        for actual in bbs.actual_lrps():
            self._note(events.ActualLRPInstanceCreated(actual))
        for task in bbs.tasks.values():
            self._note(events.TaskCreated(task))

    def _span(self, active: ActiveFault) -> FaultSpan:
        until_ns = (active.over.is_set() and active.until_ns) or self._cluster.clock()
        return FaultSpan(
            cell_id=active.cell_id,
            kind=active.fault.kind,
            start_s=round((active.since_ns - self._began_ns) / 1e9, 3),
            end_s=round((until_ns - self._began_ns) / 1e9, 3),
        )

    def _note(self, event: events.Event) -> None:
        self._note_peaks()
        self._uptime.note(event)
        self._queues.note(event)

    def _note_exit(self, instance_guid: str) -> None:
        self._note_peaks()
        self._uptime.exited(instance_guid)

    def _note_peaks(self) -> None:
        """Updates the peaks. Call it before each change, so only a state that lasted counts."""
        if (now_s := monotonic_s()) > self._changed_s:
            self._changed_s = now_s
            self._most_missing = max(self._most_missing, self._uptime.missing)
            self._most_unplaced = max(self._most_unplaced, len(self._queues.unplaced))
