"""Picks the lines that `rep lager pretty` shows."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from rep.lager.cells import LoggedCell, sign_of
from rep.lager.components import Components
from rep.lager.logger import Level
from rep.lager.merge import Entry, Logs
from rep.lager.record import CutRecord, Record
from rep.lager.scope import Scope, Traces, trace_of
from rep.lager.subject import cell_of, guid_of, guids_in, selects

_MAX_FOLLOWED = 20_000
_MAX_WAITING_BYTES = 8 * 2**20

_Key = tuple[LoggedCell, str]  # With a container's guid.


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """Which records to show. By default, all."""

    guid: str | None = None
    session: str | None = None
    """A session id, which selects the sessions under it too."""
    level: Level = Level.DEBUG
    scope: Scope = field(default_factory=Scope)


def selected(logs: Logs, selection: Selection) -> Iterator[Entry]:
    """Yields the selected lines. Other text, such as a panic, is selected by time and cell only."""
    scope, session = selection.scope, selection.session
    follows = selection.guid is not None or scope.trace_id is not None
    takes_text = not (follows or session or selection.level > Level.DEBUG)
    entries = logs.entries()
    if scope.cells:
        entries = _of_cells(entries, scope)
    if follows:
        entries = _Follower(selection).filter(entries)
    for entry in entries:
        time_ns, _, _, record, text = entry
        if not scope.overlaps(time_ns, time_ns):
            continue
        if record is None:
            if text and takes_text:
                yield entry
        elif record.level >= selection.level and (
            session is None or f"{record.session}.".startswith(f"{session}.")
        ):
            yield entry


def _of_cells(entries: Iterator[Entry], scope: Scope) -> Iterator[Entry]:
    """Keeps the lines of some cells. A cell's first lines wait until one of them gives its id."""
    components = Components()
    waiting: deque[Entry] = deque()
    waiting_bytes = 0
    dropped: set[LoggedCell] = set()
    for entry in entries:
        time_ns, cell, file, record, text = entry
        cell_id, was_named = cell_of(record) if record else "", bool(cell.ids)
        if record and not components.other(record.source, record.message):
            cell.observe(record, file, sign_of(record.name[:100]))
        if cell.ids and not was_named and scope.has_cell(cell):
            if cell in dropped:
                yield time_ns, cell, file, None, b"(lines before its id is logged are left out)"
            yield from (earlier for earlier in waiting if earlier[1] is cell)
        if scope.has_cell(cell, cell_id):
            yield entry
        elif not cell.ids:
            waiting.append(entry)
            waiting_bytes += len(text) + 100
            while waiting_bytes > _MAX_WAITING_BYTES:
                _, oldest, _, _, text = waiting.popleft()
                waiting_bytes -= len(text) + 100
                dropped.add(oldest)


class _Follower:
    """Keeps the lines that name a guid or a trace, and the later lines of their containers."""

    def __init__(self, selection: Selection) -> None:
        self._guid = selection.guid
        self._scope = selection.scope
        self._traces = Traces()
        self._named: OrderedDict[_Key, None] = OrderedDict()
        self._traced: OrderedDict[_Key, None] = OrderedDict()
        self._openings: OrderedDict[_Key, Entry] = OrderedDict()

    def filter(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        for entry in entries:
            _, cell, _, record, _ = entry
            if record is None:
                continue
            key = cell, guid_of(record)[:200]
            opening = self._openings.pop(key, None)
            if all([self._has_guid(record, key), self._has_trace(record, key)]):
                if opening:
                    yield opening
                yield entry
            elif record.message.endswith("-operation.starting"):
                # Only the operation's next line says whose container this is.
                self._openings[key] = entry
                if len(self._openings) > 100:
                    self._openings.popitem(last=False)

    def _has_guid(self, record: Record, key: _Key) -> bool:
        if self._guid is None or key in self._named:
            return True
        if isinstance(record, CutRecord) and len(record.guid_start) >= 8 and not key[1]:
            return any(it.startswith(record.guid_start) for at, it in self._named if at is key[0])
        if is_named := selects(self._guid, *guids_in(record.data)):
            _follow(self._named, key)
        return is_named

    def _has_trace(self, record: Record, key: _Key) -> bool:
        if self._scope.trace_id is None:
            return True
        trace_id = trace_of(record)
        if Traces.needs(record.message):
            self._traces.observe(record, key[0])
        elif _reserves(record) and (trace_id := self._traces.of_reservation(record, key[0])):
            self._traced.pop(key, None)  # A task's guid may be placed again, by another request.
        if trace_id and self._scope.has_trace([trace_id]):
            _follow(self._traced, key)
            return True
        return key in self._traced


def _reserves(record: Record) -> bool:
    return record.data.get("container-state") == "reserved" and record.message.endswith(
        (".starting-task", ".process-reserved-container.running-container")
    )


def _follow(followed: OrderedDict[_Key, None], key: _Key) -> None:
    if key[1]:
        followed[key] = None
        if len(followed) > _MAX_FOLLOWED:
            followed.popitem(last=False)
