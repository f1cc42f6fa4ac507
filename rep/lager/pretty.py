"""Formats a log for people: indented by session, without the data that a parent has shown."""

import json
import re
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from rep.base.text import one_line
from rep.lager.lines import Line
from rep.lager.logger import Level, Sink
from rep.lager.paint import painter
from rep.lager.record import Record, parse_record
from rep.lager.subject import guid_of, process_guid_of, selects

_SESSIONS_KEPT = 4096
_MAX_DEPTH = 12
_TAG_WIDTH = 8
_TAG_STYLES = ("cyan", "green", "yellow", "blue", "magenta")
_LEVEL_STYLES = {Level.DEBUG: "dim", Level.INFO: "", Level.ERROR: "alarm", Level.FATAL: "alarm"}
_BARE = re.compile(r'[^\s"=]+')


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    """Which records to show. By default, all."""

    guid: str | None = None
    session: str | None = None
    """A session id, which selects the sessions under it too."""
    level: Level = Level.DEBUG

    def matches(self, record: Record) -> bool:
        return (
            record.level >= self.level
            and (self.session is None or f"{record.session}.".startswith(f"{self.session}."))
            and (self.guid is None or selects(self.guid, guid_of(record), process_guid_of(record)))
        )


def pretty(lines: Iterable[Line], selection: Selection, *, color: bool) -> Iterator[str]:
    """Formats the selected records. Other text, such as a panic, is shown if all are selected."""
    formatter = _Formatter(color=color)
    everything = selection == Selection()
    for number, origin, text in lines:
        if record := parse_record(text, number):
            if selection.matches(record):
                yield formatter.record(record, origin)
        elif text and everything:
            yield formatter.other(text)


class PrettySink:
    """A sink that formats each line and passes it on. It blocks only if the next sink does."""

    def __init__(self, sink: Sink, *, color: bool) -> None:
        self._sink = sink
        self._formatter = _Formatter(color=color)

    def write(self, line: bytes, /) -> None:
        record = parse_record(line)
        text = self._formatter.record(record) if record else self._formatter.other(line.rstrip())
        self._sink.write(text.encode())


class _Formatter:
    """Formats one line after another, and remembers recent sessions to leave out repetitions."""

    def __init__(self, *, color: bool) -> None:
        self._paint = painter(color=color)
        self._day = ""
        self._shown: OrderedDict[tuple[str, str], Record] = OrderedDict()

    def other(self, text: bytes) -> str:
        return self._paint(one_line(text.decode(errors="replace").expandtabs()), "dim") + "\n"

    def record(self, record: Record, origin: str = "") -> str:
        paint = self._paint
        day, clock = f"{datetime.fromtimestamp(record.time_ns // 10**9, UTC):%F %T}".split()
        heading = "" if day == self._day else paint(f"{day} (UTC)", "bold") + "\n"
        self._day = day

        prefix, inherited = self._ancestry(record, origin)
        path, dot, action = _split(record.message.removeprefix(prefix))
        indent = "  " * min(record.session.count("."), _MAX_DEPTH)
        columns = [
            paint(f"{clock}.{record.time_ns // 10**6 % 1000:03}", "dim"),
            one_line(origin),
            paint(f"{record.level.name:<5}", _LEVEL_STYLES[record.level]),
            self._tag(guid_of(record)),
            indent + paint(one_line(record.session), "dim"),
            one_line(path + dot) + paint(one_line(action), _LEVEL_STYLES[record.level] or "bold"),
            *self._fields(record, inherited),
        ]
        return heading + " ".join(filter(None, columns)) + "\n" + self._trace(record)

    def _ancestry(self, record: Record, origin: str) -> tuple[str, Mapping[str, Any]]:
        """The name and the data of the nearest session above this one that has been shown."""
        session = record.session
        self._shown[origin, session] = record
        self._shown.move_to_end((origin, session))
        if len(self._shown) > _SESSIONS_KEPT:
            self._shown.popitem(last=False)
        for _ in range(_MAX_DEPTH):
            if not (session := session.rpartition(".")[0]):
                break
            if ancestor := self._shown.get((origin, session)):
                path, dot, _action = _split(ancestor.message)
                if record.message.startswith(path + dot):
                    return path + dot, ancestor.data
        return f"{record.source}.", {}

    def _tag(self, guid: str) -> str:
        """The start of a guid, always in the same colour, so that the eye can follow it."""
        style = _TAG_STYLES[zlib.crc32(guid.encode()) % len(_TAG_STYLES)]
        return self._paint(f"{one_line(guid)[:_TAG_WIDTH]:<{_TAG_WIDTH}}", style if guid else "")

    def _fields(self, record: Record, inherited: Mapping[str, Any]) -> Iterator[str]:
        guid = record.data.get("container-guid", ...)
        known = {"guid": guid, "Guid": guid, **inherited, "session": record.session}
        for key, value in record.data.items():
            if key == "error":
                yield self._paint(f"error={_value(value)}", "red")
            elif known.get(key, ...) != value and not (key == "trace" and isinstance(value, str)):
                yield self._paint(f"{one_line(key)}=", "dim") + _value(value)

    def _trace(self, record: Record) -> str:
        trace = record.data.get("trace")
        lines = trace.splitlines() if isinstance(trace, str) else []
        return "".join(self.other(f"    {line}".encode()) for line in lines)


def _split(message: str) -> tuple[str, str, str]:
    """Splits a message into session names, a dot and the action. Dots after a space are text."""
    path, dot, _ = message.partition(" ")[0].rpartition(".")
    return path, dot, message[len(path + dot) :]


def _value(value: object) -> str:
    if isinstance(value, str) and _BARE.fullmatch(value):
        return one_line(value)
    try:
        return one_line(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    except RecursionError:
        return "(nested too deeply to show)"
