"""Hands each record of a log to its container's tracker, and yields the finished containers."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from rep.lager.cells import LoggedCell
from rep.lager.lines import Source
from rep.lager.logger import Level
from rep.lager.merge import Logs
from rep.lager.record import CutRecord, Place, Record
from rep.lager.scope import Scope, Traces, trace_of
from rep.lager.subject import guid_of, selects
from rep.lager.timeline.model import Container
from rep.lager.timeline.outcome import Ending
from rep.lager.timeline.spans import Meaning, meaning_of
from rep.lager.timeline.tracker import MAX_TEXT, Tracker

MAX_HELD_PHASES = 200_000
"""Past this, the container that has been silent longest is yielded as it stands."""

_TRACKER_WEIGHT = 6  # A tracker's own memory, counted in phases.
# Ended containers are held back, so that late lines find them and a short log comes out sorted.
_ENDED_HELD = 1000
_MAX_KEYS = 20_000
_MAX_MESSAGE = 500
_MAX_CANDIDATES = 500
_TELLING_START = 8  # So much of a guid is not that of a container which the log has yet to name.
_PROBES = ("check-", "executor-healthcheck-")

_Key = tuple[LoggedCell, str]  # With a guid.


class Life(NamedTuple):
    """A container as the log shows it, how it ended, and the cell that had it."""

    container: Container
    ending: Ending
    cell: LoggedCell
    cell_id: str
    """The cell's id, if the container's own lines have it."""

    def is_in(self, scope: Scope) -> bool:
        """Whether it is on the scope's cells and in its trace, whatever the time."""
        return scope.has_cell(self.cell, self.cell_id) and scope.has_trace(self.container.trace_ids)


@dataclass(slots=True)
class _Uptime:
    """A cell's time from one start to the next."""

    boots: int
    until: Place | None = None
    """Its last line, once the cell has started again."""
    knows_all: bool = False
    """The log has named every container that the cell holds."""


@dataclass(slots=True, eq=False)
class _Run:
    """One life of a container, while it is being tracked."""

    key: _Key
    tracker: Tracker
    uptime: _Uptime


def read_containers(
    source: Source | Logs, *, guid: str | None = None, scope: Scope | None = None
) -> Iterator[Container]:
    """Streams a log's containers. Raises `LogReadError`, also if it holds no record."""
    logs, scope = source if isinstance(source, Logs) else Logs.open([source]), scope or Scope()
    for life in _lives(logs):
        container = life.container
        # A container that is still there overlaps any later period.
        end_ns = logs.last_ns if container.outcome == "running" else container.end_ns
        if (
            (guid is None or selects(guid, container.guid, container.process_guid))
            and life.is_in(scope)
            and scope.overlaps(container.start_ns, end_ns)
        ):
            yield container


def _lives(logs: Logs) -> Iterator[Life]:
    reader = Reader(logs)
    for record, cell, file, other in logs.records(reader.wants):
        if not other and reader.take(record, cell, file):
            yield from reader.overflow()
    yield from reader.finish()


class Reader:
    """Tracks all the containers of some logs, in bounded memory.

    A `brief` one follows only the phases that decide an outcome.
    """

    def __init__(self, logs: Logs, *, brief: bool = False) -> None:
        self._logs = logs
        self._brief = brief
        self._traces = Traces()
        self._uptimes: dict[LoggedCell, _Uptime] = {}
        self._operations: dict[_Key, Place] = {}
        self._current: OrderedDict[_Key, _Run] = OrderedDict()
        self._live: defaultdict[LoggedCell, dict[_Run, None]] = defaultdict(dict)
        self._ended: deque[_Run] = deque()
        self._held = 0

    def wants(self, record: Record) -> bool:
        message = record.message[-_MAX_MESSAGE:]
        return bool(meaning_of(message, self._brief)) or Traces.needs(message)

    def take(self, record: Record, cell: LoggedCell, file: str) -> bool:
        """Takes one of rep's records. Returns whether `overflow` now has containers to yield."""
        uptime = self._uptimes.get(cell)
        if uptime is None or uptime.boots != cell.boots:
            uptime = self._begin_uptime(cell)
        meaning, guid = meaning_of(record.message[-_MAX_MESSAGE:], self._brief), ""
        if meaning:
            guid = guid_of(record)
        elif Traces.needs(record.message):
            self._traces.observe(record, cell)
        if type(record) is CutRecord and not guid and (meaning or record.message_is_cut):
            guid = self._owner(record, meaning, cell, uptime)
        if not (meaning and guid):
            return False
        self._take((cell, guid[:MAX_TEXT]), record, meaning, uptime, file)
        return len(self._ended) > _ENDED_HELD or self._held > MAX_HELD_PHASES

    def overflow(self) -> Iterator[Life]:
        while len(self._ended) > _ENDED_HELD or self._held > MAX_HELD_PHASES:
            oldest = self._ended.popleft() if self._ended else next(iter(self._current.values()))
            yield from self._release(oldest, {})

    def finish(self) -> list[Life]:
        """Returns the containers that are left at the end of the logs, in order of start."""
        runs = dict.fromkeys([*self._ended, *self._current.values()])
        containers = (run.tracker.container for run in runs)
        reserved = sorted(
            (each for each in containers if each.start_seen), key=lambda each: each.start_ns
        )
        newest = {(each.process_guid, each.index): each for each in reserved if each.process_guid}
        rest = [life for run in runs for life in self._release(run, newest)]
        return sorted(rest, key=lambda life: life.container.start_ns)

    def _begin_uptime(self, cell: LoggedCell) -> _Uptime:
        if previous := self._uptimes.get(cell):
            previous.until = cell.breaks[-1].last
        self._uptimes[cell] = _Uptime(cell.boots, knows_all=cell.boots > 0)
        return self._uptimes[cell]

    def _owner(
        self, record: CutRecord, meaning: Meaning | None, cell: LoggedCell, uptime: _Uptime
    ) -> str:
        """Finds the container of a line that has lost its guid, or doubts each that it may be."""
        event = meaning and meaning.event
        if event in ("operation", "reserved"):
            uptime.knows_all = uptime.knows_all and event != "reserved"
            return ""
        if record.message_is_cut and "-operation" not in record.message:
            return ""
        not_kind = (
            "lrp" if ".task-" in record.message else "task" if "-lrp-" in record.message else ""
        )
        trackers = [
            run.tracker
            for run in islice(reversed(self._live[cell]), _MAX_CANDIDATES)
            if run.key[1].startswith(record.guid_start) and run.tracker.container.kind != not_kind
        ]
        if meaning and not record.message_is_cut:
            trackers = [each for each in trackers if each.awaits(meaning)] or trackers
            if len(trackers) == 1 and (
                uptime.knows_all or len(record.guid_start) >= _TELLING_START
            ):
                return trackers[0].container.guid
        # An error needs no doubt: the step that it ends is left without a closing line.
        if record.message_is_cut or record.level < Level.ERROR:
            for tracker in trackers:
                tracker.evidence.doubted = True
        return ""

    def _take(
        self, key: _Key, record: Record, meaning: Meaning, uptime: _Uptime, file: str
    ) -> None:
        cell, here = key[0], Place(record.time_ns, file, record.line)
        if meaning.event == "operation":
            # Only the next line will tell whether it is about a new reservation.
            self._operations[key] = here
            if len(self._operations) > _MAX_KEYS:
                self._operations = dict(islice(self._operations.items(), _MAX_KEYS // 2, None))
            return
        run = self._current.get(key)
        if run is None and meaning.event == "missing":
            return
        reserved = meaning.event == "reserved" and _is_reserved(record, run)
        if run and reserved and (run.tracker.ended or run.tracker.past_reserve):
            if not run.tracker.ended:
                self._retire(run)
            run = None
        if run is None:
            run = self._current[key] = _Run(key, Tracker(key[1], here), uptime)
            self._live[cell][run] = None
            self._held += _TRACKER_WEIGHT
        self._current.move_to_end(key)
        tracker = run.tracker
        size, ended = tracker.size, tracker.ended
        if reserved and not tracker.container.start_seen:
            tracker.add_trace(self._traces.of_reservation(record, cell))
        if reserved:
            tracker.reserve(self._operations.pop(key, here))
        if "trace-id" in record.data:
            tracker.add_trace(trace_of(record))
        tracker.take(record, meaning, here)
        run.uptime = uptime
        self._held += tracker.size - size
        if tracker.ended and not ended:
            self._retire(run)

    def _retire(self, run: _Run) -> None:
        self._live[run.key[0]].pop(run, None)
        self._ended.append(run)

    def _release(
        self, run: _Run, newest: dict[tuple[str, int | None], Container]
    ) -> Iterator[Life]:
        cell, tracker, container = run.key[0], run.tracker, run.tracker.container
        if self._current.get(run.key) is run:
            del self._current[run.key]
        self._live[cell].pop(run, None)
        self._held -= _TRACKER_WEIGHT + tracker.size
        last = cell.last if cell.is_several else run.uptime.until or cell.last
        ending = tracker.finish(last.time_ns)
        # With no phase, only a failure is worth telling, and not that of the cell's own probes.
        if not tracker.size and (ending.outcome != "failed" or container.guid.startswith(_PROBES)):
            return
        if ending.outcome in ("running", "unfinished"):
            successor = newest.get((container.process_guid, container.index), container)
            if reason := self._fate_of_cell(run, successor):
                ending = Ending("unknown", reason, last, "shutdown" if cell.exit else "lost")
        container.outcome, container.reason = ending.outcome, ending.reason
        is_named = len(cell.ids) == 1 or len(self._logs.names) > 1
        container.cell = cell.origin or tracker.cell_id or (cell.name if is_named else "")
        yield Life(container, ending, cell, tracker.cell_id)

    def _fate_of_cell(self, run: _Run, successor: Container) -> str:
        """Says why a container that was never seen to end cannot be taken to be there still."""
        cell, tracker = run.key[0], run.tracker
        if not cell.is_several:
            if run.uptime.until:
                return "its cell restarted, and has not named it since"
            if cell.exit:
                return "its cell exited"
            if cell.is_silent(self._logs.last_ns):
                return "its cell fell silent"
        last = tracker.evidence.last if cell.is_several else cell.last
        if successor is not tracker.container and successor.start_ns > last.time_ns:
            return "its cell fell silent, and another took its place"
        return ""


def _is_reserved(record: Record, run: _Run | None) -> bool:
    """Whether the line is of a reservation. Later operations on a task log `starting-task` too."""
    if (state := record.data.get("container-state")) is not None:
        return bool(state == "reserved")
    return type(record) is CutRecord and (run is None or run.tracker.ended)
