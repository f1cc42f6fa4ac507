"""The latest events, of the cluster and of each workload. The BBS itself keeps none."""

from collections import OrderedDict, deque
from collections.abc import Reversible

from msgspec import Struct

from rep.base.clock import Clock
from rep.bbs.embedded import events
from rep.cluster.dashboard.states import instance_state, task_reason, task_state
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRP

MAX_EVENTS = 5000
MAX_EVENTS_EACH = 200
MAX_WORKLOADS = 500


class Entry(Struct, gc=False):
    kind: str
    """`lrp` or `task`."""
    guid: str
    state: str
    detail: str = ""
    cell: str = ""
    index: int | None = None
    instance: str = ""
    number: int = 0
    at_ms: int = 0


class History:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._count = 0
        self.all: deque[Entry] = deque(maxlen=MAX_EVENTS)
        self._by_workload: OrderedDict[tuple[str, str], deque[Entry]] = OrderedDict()

    def of(self, kind: str, guid: str) -> Reversible[Entry]:
        """Outlasts a flood of other workloads' events."""
        return self._by_workload.get((kind, guid), ())

    def note(self, event: events.Event) -> None:
        if (entry := _entry(event)) is None:
            return
        entry.number = self._count = self._count + 1
        entry.at_ms = self._clock() // 10**6
        self.all.append(entry)
        key = entry.kind, entry.guid
        if key not in self._by_workload:
            self._by_workload[key] = deque(maxlen=MAX_EVENTS_EACH)
            if len(self._by_workload) > MAX_WORKLOADS:
                self._by_workload.popitem(last=False)
        self._by_workload.move_to_end(key)
        self._by_workload[key].append(entry)


def _entry(event: events.Event) -> Entry | None:
    match event:
        case events.ActualLRPInstanceChanged(before, after):
            state = instance_state(after)
            same = state == instance_state(before)
            if state == "crashed" or (same and before.placement_error == after.placement_error):
                return None  # A crash has an event of its own, which names the cell.
            return _of_instance(after, state)
        case events.ActualLRPInstanceCreated(actual):
            return _of_instance(actual, instance_state(actual))
        case events.ActualLRPInstanceRemoved(actual):
            return _of_instance(actual, "stopped") if actual.instance_guid else None
        case events.ActualLRPCrashed(key, instance, _, reason):
            place = instance.cell_id, key.index, instance.instance_guid
            return Entry("lrp", key.process_guid, "crashed", reason, *place)
        case events.TaskCreated(task):
            return Entry("task", task.task_guid, task_state(task))
        case events.TaskChanged(old, new):
            state, reason = task_state(new), task_reason(new)
            if (state, reason) == (task_state(old), task_reason(old)):
                return None
            return Entry("task", new.task_guid, state, reason, new.cell_id or old.cell_id)
        case events.TaskRemoved(task):
            return Entry("task", task.task_guid, "removed")
        case events.DesiredLRPCreated(lrp):
            return Entry("lrp", lrp.process_guid, "desired", _instances(lrp))
        case events.DesiredLRPChanged(was, now):
            if was.instances == now.instances:
                return Entry("lrp", now.process_guid, "updated")
            detail = f"from {was.instances:,} to {_instances(now)}"
            return Entry("lrp", now.process_guid, "scaled", detail)
        case events.DesiredLRPRemoved(lrp):
            return Entry("lrp", lrp.process_guid, "removed")


def _of_instance(actual: ActualLRP, state: str) -> Entry:
    place = actual.cell_id, actual.index, actual.instance_guid
    return Entry("lrp", actual.process_guid, state, actual.placement_error, *place)


def _instances(lrp: DesiredLRP) -> str:
    return "1 instance" if lrp.instances == 1 else f"{lrp.instances:,} instances"
