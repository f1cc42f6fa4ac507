"""Reads several logs as one, in order of time, and tells which cell wrote each line."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from operator import itemgetter
from pathlib import PurePath
from typing import Self

import msgspec

from rep.lager.cells import SILENCE_NS, LoggedCell, Sign, sign_of
from rep.lager.components import Components
from rep.lager.lines import HEAD_START, LogReadError, RawLine, Source, name_of, scan_lines
from rep.lager.record import Place, Record, parse_record, salvage_record

Entry = tuple[int, LoggedCell, str, Record | None, bytes]
"""A line: its time, its writer, its file, its record if it holds one, and its text."""
Wanted = Callable[[Record], bool]
"""Says whether a reader needs records with this message and level, whatever their data."""

MAX_CELLS = 10_000
_MAX_HEADS = 20_000
_MAX_HEAD_BYTES = 500
_REMEMBERED = 20_000
_ORDER_SAMPLE = 200
_PAUSE_NS = SILENCE_NS // 2
_ID_SAMPLE = 500
_CELL_ID = re.compile(rb'(?:\.started",.*"cell-id"|"lrp-instance-key":[^}]*"cell_id"):"([^"]+)"')
# As in `rep.log.2.gz` and `rep.log-20240101`.
_ROTATION = re.compile(r"(?<=\.log)(?:[.-][\d_T-]+)?(?:\.gz)?$|(?:\.\d{1,2})?(?:\.gz)?$")


class _Head(msgspec.Struct, frozen=True, gc=False):
    """What is known of the lines that have the same bytes between timestamp and data."""

    source: str
    period_bytes: int
    """How much of the line's start is the same for ten seconds."""
    is_needed: bool
    is_boot: bool


class _Track(msgspec.Struct, gc=False):
    """Where one writer's lines have got to."""

    period: bytes
    time_ns: int
    passed: RawLine | None = None
    """Its latest line, if that was not parsed."""


class Logs:
    """Some log files, and what has been learnt of them so far. They can be read once."""

    def __init__(self, files: Sequence[tuple[str, Iterable[RawLine]]]) -> None:
        self.names = [name for name, _ in files]
        self.cells: dict[tuple[str, str], LoggedCell] = {}
        self.first_ns = self.last_ns = 0
        self.lines = 0
        self.cut = 0
        """How many of the records that were read had been cut short."""
        self.others: Counter[str] = Counter()
        """The other components whose lines were met."""
        self.without_records: list[str] = []
        self._files = files
        self._labels = _labels(self.names)
        self._first_ids: dict[LoggedCell, bytes] = {}
        self._finished: dict[bytes, LoggedCell] = {}
        """By cell id, the cells whose file has been read to its end."""
        self._continued: dict[LoggedCell, LoggedCell] = {}
        self._heads: dict[bytes, _Head] = {}

    @classmethod
    def open(cls, sources: Iterable[Source]) -> Self:
        return cls([(name_of(source), scan_lines(source)) for source in dict.fromkeys(sources)])

    def entries(self, wanted: Wanted | None = None) -> Iterator[Entry]:
        """Yields the lines in order of time. Each file keeps its own order.

        With `wanted` it yields those records, and enough others to show when each cell logged.
        """
        streams = [self._entries(name, lines, wanted) for name, lines in self._files]
        if len(streams) == 1:
            return streams[0]
        # Among lines of the same time, those of the file that began earlier come first.
        begun = sorted(
            ((first, stream) for stream in streams if (first := next(stream, None))),
            key=lambda pair: pair[0][0],
        )
        return heapq.merge(*(chain([first], rest) for first, rest in begun), key=itemgetter(0))

    def records(self, wanted: Wanted) -> Iterator[tuple[Record, LoggedCell, str, str]]:
        """Yields each record once, with its cell, its file and, unless it is rep, its component.

        It keeps the cells up to date. Raises `LogReadError`, also if there is no record.
        """
        components = Components()
        signs: dict[str, Sign | None] = {}  # Of the messages that are known to be rep's.
        recent: set[int] = set()
        older: set[int] = set()
        for time_ns, cell, file, record, text in self.entries(wanted):
            # A forwarder sends lines again when it is not sure that they arrived.
            if record is None or (mark := hash(text) ^ id(cell)) in recent or mark in older:
                continue
            recent.add(mark)
            if len(recent) > _REMEMBERED:
                recent, older = set(), recent
            if time_ns > self.last_ns:
                self.last_ns = time_ns
            if not 0 < self.first_ns <= time_ns:
                self.first_ns = time_ns
            if self._first_ids:
                cell = self._continuing(cell)
            message = record.message
            if message not in signs:
                if other := components.other(record.source, message):
                    self._observe_other(other, record, file)
                    yield record, cell, file, other
                    continue
                if len(signs) >= _MAX_HEADS or len(message) > _MAX_HEAD_BYTES:
                    signs.clear()
                signs[message] = sign_of(record.name[:100])
            cell.observe(record, file, signs[message])
            yield record, cell, file, ""
        if len(self.without_records) == len(self.names):
            holds = f"{self.names[0]} holds no" if len(self.names) == 1 else "no file holds a"
            raise LogReadError(f"{holds} lager record (JSON, one to a line)")

    def _continuing(self, cell: LoggedCell) -> LoggedCell:
        """Returns the cell that a file goes on with, if an earlier file had its id."""
        if cell.first is None and cell not in self._continued:
            earlier = self._finished.pop(self._first_ids.get(cell, b""), cell)
            self._continued[cell] = self._continued.get(earlier, earlier)
        return self._continued.get(cell, cell)

    def _observe_other(self, component: str, record: Record, file: str) -> None:
        if len(self.others) < 100:
            self.others[component] += 1
        if _is_loss(record):
            for cell in self.cells.values():
                if cell.name == record.data.get("cell-id"):
                    cell.missed = Place(record.time_ns, file, record.line)

    def _entries(
        self, file: str, lines: Iterable[RawLine], wanted: Wanted | None
    ) -> Iterator[Entry]:
        time_ns = read = backwards = forwards = 0
        cell, current = None, ""
        if wanted and len(self.names) > 1:
            lines = self._with_id_noted(self._cell("", file), iter(lines))
        for (number, origin, text), record in self._parsed(lines, wanted):
            if cell is None or origin != current:
                cell, current = self._cell(origin, file), origin
            if record:
                if wanted and 0 < read < _ORDER_SAMPLE:
                    if record.time_ns < time_ns:
                        backwards += 1
                    elif record.time_ns > time_ns:
                        forwards += 1
                read += 1
                if backwards > 10 * (forwards + 1):
                    raise LogReadError(
                        f"{file} has its newest line first, to judge by its lines up to {number}:"
                        " reverse it, as with tac"
                    )
                time_ns = record.time_ns
            yield time_ns, cell, file, record, text
        if cell in self._first_ids:
            self._finished[self._first_ids[cell]] = cell
        if not read:
            self.without_records.append(file)

    def _with_id_noted(self, cell: LoggedCell, lines: Iterator[RawLine]) -> Iterable[RawLine]:
        """Looks ahead in a file for the id of its cell."""
        first = []
        for line in islice(lines, _ID_SAMPLE):
            first.append(line)
            if line[1] or len(line[2]) > 10_000:
                break
            if match := _CELL_ID.search(line[2]):
                self._first_ids.setdefault(cell, match[1])
                break
        return chain(first, lines)

    def _parsed(
        self, lines: Iterable[RawLine], wanted: Wanted | None
    ) -> Iterator[tuple[RawLine, Record | None]]:
        """Parses the lines, but for most of those that are not wanted.

        Such a line is still parsed if it is its writer's first in a period of ten seconds, or its
        last before a silence, a restart or the end of the file.
        """
        heads = self._heads
        tracks: dict[tuple[str, str], _Track] = {}
        number = 0
        for line in lines:
            number, origin, text = line
            head = heads.get(text[HEAD_START : text.find(b"{", HEAD_START)])
            track = tracks.get((origin, head.source)) if head else None
            if head and track and not head.is_needed and text.startswith(track.period):
                track.passed = line
                continue
            record = parse_record(text, number) or self._salvage(line)
            if record and wanted:
                if not head:
                    head = self._learn(text, record, wanted)
                    track = tracks.get((origin, head.source))
                if track:
                    if track.passed and (
                        head.is_boot or record.time_ns - track.time_ns > _PAUSE_NS
                    ):
                        yield self._parse(track.passed)
                    track.period, track.time_ns = text[: head.period_bytes], record.time_ns
                    track.passed = None
                elif len(tracks) < MAX_CELLS:
                    tracks[origin, head.source] = _Track(text[: head.period_bytes], record.time_ns)
            yield line, record
        yield from map(self._parse, sorted(it.passed for it in tracks.values() if it.passed))
        self.lines += number

    def _learn(self, text: bytes, record: Record, wanted: Wanted) -> _Head:
        key, sign = text[HEAD_START : text.find(b"{", HEAD_START)], sign_of(record.name[:100])
        # Up to the tens of seconds, in `"2023-11-14T22:13:20.1` or in `"1700000000.1`.
        period_bytes = 32 if text[18:19] == b"-" else 23
        is_needed = bool(sign or wanted(record) or _is_loss(record))
        head = _Head(record.source[:100], period_bytes, is_needed, sign == "boot")
        if len(self._heads) < _MAX_HEADS and _is_head(key, record):
            self._heads[key] = head
        return head

    def _parse(self, line: RawLine) -> tuple[RawLine, Record | None]:
        return line, parse_record(line[2], line[0]) or self._salvage(line)

    def _salvage(self, line: RawLine) -> Record | None:
        if record := salvage_record(line[2], line[0]):
            self.cut += 1
        return record

    def _cell(self, origin: str, file: str) -> LoggedCell:
        if len(self.cells) >= MAX_CELLS and (origin, "") not in self.cells:
            origin = ""
        label = self._labels[file]
        key = origin, "" if origin else label
        if key not in self.cells:
            self.cells[key] = LoggedCell(origin, label)
        return self.cells[key]


def _is_head(head: bytes, record: Record) -> bool:
    """Whether these bytes hold the record's message and level, as they do in lager's key order."""
    return (
        len(head) < _MAX_HEAD_BYTES
        and head.endswith(b'"data":')
        and record.message.encode() in head
    )


def _is_loss(record: Record) -> bool:
    return record.message.endswith(".cell-disappeared")


def _shared(paths: Sequence[Sequence[str]]) -> int:
    """Counts the first parts that all the paths have in common."""
    return len(list(takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))))


def _labels(names: Sequence[str]) -> dict[str, str]:
    """Gives each file a short name, which is the same for a log and its rotated parts."""
    paths = [PurePath(_ROTATION.sub("", name, count=1).removesuffix(".log")) for name in names]
    if len({path.name for path in paths}) == len(set(paths)):
        return {name: path.name for name, path in zip(names, paths, strict=True)}
    # As in `cell-1/rep/rep.stdout.log`, where only a directory tells the cells apart.
    parts = [path.parts for path in paths]
    start = _shared(parts)
    end = _shared([each[::-1] for each in parts])
    return {
        name: "/".join(each[start : len(each) - end]) or name
        for name, each in zip(names, parts, strict=True)
    }
