"""Reads the logs once, and finds what went wrong with their containers and their cells."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import lru_cache

from rep.base.text import count
from rep.lager.cells import BEFORE_PING, SILENCE_NS, LoggedCell, sign_of
from rep.lager.logger import Level
from rep.lager.merge import Logs
from rep.lager.record import Place, Record
from rep.lager.scope import Scope, trace_of
from rep.lager.subject import guid_of
from rep.lager.summary.model import Kind, Occurrence, Summary
from rep.lager.summary.spells import MAX_CAUSE, Spells, error_of, roles_of
from rep.lager.summary.tally import Tally
from rep.lager.timeline.reader import Life, Reader

_MAX_WAITING = 10_000

# Errors that a container's outcome or a cell's spell already tells, or that a healthy cell logs.
_TOLD_OTHERWISE = re.compile(
    r"\.(?:run|readopt)-container\.(?!unsupported)|\.failed-fetching-container-result"
    r"|\.allocate-containers\.|\.failed-to-get-container$|-not-found-in-garden$"
    r"|\.failed-getting-containers-lrps-and-tasks$|\.failed-to-generate-operations$"
    r"|\.failed-garden-health-check$|\.failed-to-fetch-state$"
)
_CALLS_BBS = re.compile(r"\.failed-[a-z-]*(?:-task|-desired|-actual-lrp|-lrp-groups)$")


def summarize(logs: Logs, scope: Scope) -> Summary:
    """Raises `LogReadError`, also if the logs hold no record."""
    return _Summarizer(logs, scope).read()


class _Summarizer:
    def __init__(self, logs: Logs, scope: Scope) -> None:
        self._logs = logs
        self._scope = scope
        self._containers = Reader(logs, brief=True)
        self._spells = Spells()
        self._tally = Tally()
        self._outcomes: Counter[str] = Counter()
        self._waiting: deque[Occurrence] = deque()
        """What happened on cells that may yet turn out to have a name that the scope asks for."""
        self._starts: defaultdict[tuple[LoggedCell, str], int] = defaultdict(int)
        self._restarts: deque[Occurrence] = deque(maxlen=_MAX_WAITING)
        """Those that a repeated `started` shows, for cells that nothing else tells apart."""

    def read(self) -> Summary:
        containers, error = self._containers, Level.ERROR
        for record, cell, file, other in self._logs.records(self._wants):
            if not other:
                if containers.take(record, cell, file):
                    self._add_lives(containers.overflow())
                if _concerns_cell(record.message[-MAX_CAUSE:]):
                    self._take_cell_line(record, cell, file)
            if record.level >= error:
                self._take_error(record, cell, file, is_reps=not other)
        self._add_lives(containers.finish())
        cells = [cell for cell in self._logs.cells.values() if cell.first]
        self._add_of_cells(self._spells.finish())
        self._add_of_cells(each for cell in cells for each in self._breaks(cell))
        for occurrence in self._waiting:
            self._count(occurrence)
        return self._summary(cells)

    def _wants(self, record: Record) -> bool:
        return (
            record.level >= Level.ERROR
            or _concerns_cell(record.message[-MAX_CAUSE:])
            or self._containers.wants(record)
        )

    def _take_cell_line(self, record: Record, cell: LoggedCell, file: str) -> None:
        if sign_of(record.name[:100]) == "boot":
            if cell.breaks and cell.breaks[-1].next == cell.last and not cell.is_several:
                self._add_of_cells(self._spells.cut_short(cell, cell.breaks[-1].last.time_ns))
        elif record.name == "started" and (cell_id := str(record.data.get("cell-id"))) in cell.ids:
            self._starts[cell, cell_id] += 1
            if self._starts[cell, cell_id] > 1:
                place = Place(record.time_ns, file, record.line)
                self._restarts.append(Occurrence("restart", cell, place, cell_id=cell_id))
        else:
            self._add_of_cells(self._spells.take(record, cell, file))

    def _take_error(self, record: Record, cell: LoggedCell, file: str, *, is_reps: bool) -> None:
        message, cause = record.message[-MAX_CAUSE:], error_of(record)
        kind: Kind = "error"
        if is_reps and (record.level is Level.FATAL or record.name == "exited-with-failure"):
            kind, message = "agent-failure", ""
        elif message.endswith(".container-allocation-failure"):
            kind, message = "refused", ""
        elif is_reps and (
            _is_told_otherwise(message)
            or cause == "container not found"
            or (self._spells.lacks_bbs(cell) and _CALLS_BBS.search(message))
            or self._spells.has_cause(cell, cause)
        ):
            return
        if self._scope.has_trace([trace_of(record)]):
            place, guid = Place(record.time_ns, file, record.line), guid_of(record)[:MAX_CAUSE]
            self._add(Occurrence(kind, cell, place, cause, guid=guid, message=message))

    def _add_lives(self, lives: Iterable[Life]) -> None:
        for life in lives:
            container, ending = life.container, life.ending
            if not life.is_in(self._scope):
                continue
            end_ns = self._logs.last_ns if ending.outcome == "running" else container.end_ns
            if self._scope.overlaps(container.start_ns, end_ns):
                self._outcomes[ending.outcome] += 1
            if kind := _kind_of(life):
                occurrence = Occurrence(
                    kind,
                    life.cell,
                    ending.place,
                    ending.reason,
                    guid=container.guid,
                    app=container.process_guid,
                    cell_id=life.cell_id,
                )
                self._count(occurrence)
                if ending.phase == "create":
                    self._count(occurrence._replace(kind="failed-creates"))

    def _breaks(self, cell: LoggedCell) -> Iterator[Occurrence]:
        """Yields a cell's restarts and silences."""
        if cell.is_several:
            yield from (each for each in self._restarts if each.cell is cell)
            return
        for last, following, restarted, exit_ in cell.breaks:
            if following.time_ns < last.time_ns - SILENCE_NS:
                continue  # An older file was put after a newer one.
            kind: Kind = "restart" if exit_ == "clean" else "unclean-restart"
            cause = "it had failed" if exit_ == "failure" else ""
            yield Occurrence(kind if restarted else "silent", cell, last, cause, following.time_ns)
            if restarted and not exit_ and cell.is_silence(following.time_ns - last.time_ns):
                yield Occurrence("silent", cell, last, "", following.time_ns)
        if cell.exit == "clean":
            yield Occurrence("shutdown", cell, cell.last)
        elif not cell.exit and cell.is_silent(self._logs.last_ns):
            cause = "the BBS says that it disappeared" if cell.missed else ""
            yield Occurrence("silent", cell, cell.last, cause, self._logs.last_ns, ongoing=True)

    def _add_of_cells(self, occurrences: Iterable[Occurrence]) -> None:
        for occurrence in occurrences:
            if self._scope.trace_id is None:
                self._add(occurrence)

    def _add(self, occurrence: Occurrence) -> None:
        if self._scope.cells and not occurrence.cell.ids and len(self._waiting) < _MAX_WAITING:
            self._waiting.append(occurrence)
        else:
            self._count(occurrence)

    def _count(self, occurrence: Occurrence) -> None:
        time_ns, scope = occurrence.place.time_ns, self._scope
        if scope.has_cell(occurrence.cell, occurrence.cell_id) and scope.overlaps(
            time_ns, occurrence.until_ns or time_ns
        ):
            self._tally.add(occurrence)

    def _summary(self, cells: list[LoggedCell]) -> Summary:
        logs, scope = self._logs, self._scope
        names = {
            name
            for cell in cells
            for name in (cell.ids if cell.is_several else [cell.name])
            if scope.has_cell(cell, name)
        }
        from_ns = max(logs.first_ns, scope.since_ns or 0)
        until_ns = min(logs.last_ns, logs.last_ns if scope.until_ns is None else scope.until_ns)
        notes = list(_notes(logs, cells))
        if from_ns > until_ns:
            from_ns, until_ns = logs.first_ns, logs.last_ns
            notes.append("No line lies in the period that was asked for.")
        findings = self._tally.findings()
        if scope.trace_id is not None and not (findings or self._outcomes):
            notes.append("No container has this trace id. A log of 2016 has no trace ids.")
        return Summary(
            from_ns=from_ns,
            until_ns=until_ns,
            files=logs.names,
            lines=logs.lines,
            cells=sorted(names),
            containers=dict(self._outcomes.most_common()),
            findings=findings,
            notes=notes,
            bucket_ns=self._tally.bucket_ns,
            failures=dict(sorted(self._tally.failures.items())),
        )


def _kind_of(life: Life) -> Kind | None:
    """Returns the kind of finding that a container's ending makes, if it makes one."""
    container, outcome, circumstance = life.container, life.ending.outcome, life.ending.circumstance
    if outcome == "unknown":
        # An excerpt's first containers, and those that an agent left running, are no news.
        is_news = circumstance == "lost" or (container.start_seen and not circumstance)
        return "unknown" if is_news else None
    if outcome == "stopped":
        return "interrupted" if circumstance == "shutdown" else None
    if outcome != "failed":
        return None
    match circumstance:
        case "rejected":
            return "rejected-task"
        case "lost":
            return "lost"
        case "not-started":
            return "not-started"
    return "crash" if container.kind == "lrp" else "failed-task"


def _notes(logs: Logs, cells: list[LoggedCell]) -> Iterator[str]:
    if logs.cut:
        yield f"A forwarder or a crash cut at least {count(logs.cut, 'line')} short."
    for cell in cells:
        if cell.is_several:
            yield (
                f"{cell.name} mixes {len(cell.ids):,} cells with no prefix, so a silent cell is not"
                " seen, and one cell's line may end another's spell."
            )
    if blind := [cell.name for cell in cells if not cell.has_timer]:
        names = ", ".join(blind[:5]) + (", …" if len(blind) > 5 else "")
        yield f"The periodic sync is not in the log of {names}, so a silence there is not seen."
    if not cells:
        yield f"These lines are not from rep but from {', '.join(logs.others)}."


@lru_cache(maxsize=4096)
def _concerns_cell(message: str) -> bool:
    is_start = message.endswith(".started") and ".running-bulker." not in message
    is_boot = message.endswith((BEFORE_PING, ".ping-garden"))
    return is_start or is_boot or bool(roles_of(message))


@lru_cache(maxsize=4096)
def _is_told_otherwise(message: str) -> bool:
    return bool(roles_of(message) or _TOLD_OTHERWISE.search(message))
