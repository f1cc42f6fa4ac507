"""Hands each record of a log to its container's tracker, and yields the finished containers."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rep.lager.lines import LogReadError, Source, name_of, read_lines
from rep.lager.record import Record, parse_record
from rep.lager.subject import guid_of, selects
from rep.lager.timeline.model import Container
from rep.lager.timeline.spans import Meaning, meaning_of
from rep.lager.timeline.tracker import MAX_TEXT, Tracker

MAX_HELD_PHASES = 200_000
"""Past this, the container that has been silent longest is yielded as it stands."""

_TRACKER_WEIGHT = 6  # A tracker's own memory, counted in phases.
# Ended containers are held back, so that late lines find them and a short log comes out sorted.
_ENDED_HELD = 1000
_MAX_KEYS = 20_000
_MAX_MESSAGE = 500

_Key = tuple[str, str]  # Origin and guid.


@dataclass(slots=True)
class _Uptime:
    """A cell's time from one start to the next. Unfinished phases last until its last line."""

    last_line_ns: int = 0


@dataclass(slots=True, eq=False)
class _Run:
    """One life of a container, while it is being tracked."""

    key: _Key
    tracker: Tracker
    uptime: _Uptime


def read_containers(source: Source, *, guid: str | None = None) -> Iterator[Container]:
    """Streams a log's containers. Raises `LogReadError`, also if it holds no record."""
    for container in _Reader().read(source):
        if guid is None or selects(guid, container.guid, container.process_guid):
            yield container


class _Reader:
    """Tracks all the containers of one log, in bounded memory."""

    def __init__(self) -> None:
        self._uptimes: dict[str, _Uptime] = {}
        self._operations: dict[_Key, tuple[int, int]] = {}
        self._current: OrderedDict[_Key, _Run] = OrderedDict()
        self._ended: deque[_Run] = deque()
        self._held = 0

    def read(self, source: Source) -> Iterator[Container]:
        for number, origin, text in read_lines(source):
            if not (record := parse_record(text, number)):
                continue
            meaning = meaning_of(record.message[-_MAX_MESSAGE:])
            uptime = self._uptimes.get(origin)
            if uptime is None or (meaning and meaning.event == "boot"):
                uptime = self._uptimes[origin] = _Uptime()
                _trim(self._uptimes)
            if record.time_ns > uptime.last_line_ns:
                uptime.last_line_ns = record.time_ns
            if meaning and (guid := guid_of(record)):
                self._take((origin, guid[:MAX_TEXT]), record, meaning, uptime)
                if len(self._ended) > _ENDED_HELD or self._held > MAX_HELD_PHASES:
                    yield from self._overflow()
        if not self._uptimes:
            raise LogReadError(f"{name_of(source)} holds no lager record (JSON, one to a line)")
        runs = dict.fromkeys([*self._ended, *self._current.values()])
        rest = [container for run in runs for container in self._release(run)]
        yield from sorted(rest, key=lambda container: container.start_ns)

    def _take(self, key: _Key, record: Record, meaning: Meaning, uptime: _Uptime) -> None:
        if meaning.event == "operation":
            # Only the next line will tell whether it is about a new reservation.
            self._operations[key] = (record.time_ns, record.line)
            _trim(self._operations)
            return
        # Later operations on a task log `starting-task` too, in another state.
        reserved = meaning.event == "reserved" and record.data.get("container-state") == "reserved"
        run = self._current.get(key)
        if run and reserved and (run.tracker.ended or run.tracker.past_reserve):
            if not run.tracker.ended:
                self._ended.append(run)
            run = None
        if run is None:
            run = self._current[key] = _Run(key, Tracker(key[1], key[0], record.time_ns), uptime)
            self._held += _TRACKER_WEIGHT
        self._current.move_to_end(key)
        tracker = run.tracker
        size, ended = tracker.size, tracker.ended
        if reserved:
            tracker.reserve(*self._operations.pop(key, (record.time_ns, record.line)))
        tracker.take(record, meaning)
        run.uptime = uptime
        self._held += tracker.size - size
        if tracker.ended and not ended:
            self._ended.append(run)

    def _overflow(self) -> Iterator[Container]:
        while len(self._ended) > _ENDED_HELD or self._held > MAX_HELD_PHASES:
            oldest = self._ended.popleft() if self._ended else next(iter(self._current.values()))
            yield from self._release(oldest)

    def _release(self, run: _Run) -> Iterator[Container]:
        if self._current.get(run.key) is run:
            del self._current[run.key]
        self._held -= _TRACKER_WEIGHT + run.tracker.size
        if run.tracker.size:
            yield run.tracker.finish(run.uptime.last_line_ns)


def _trim(table: dict[Any, Any]) -> None:
    """Drops the older half of a table that has grown past `_MAX_KEYS`."""
    if len(table) > _MAX_KEYS:
        for key in list(table)[: _MAX_KEYS // 2]:
            del table[key]
