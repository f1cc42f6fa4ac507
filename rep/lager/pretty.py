"""Formats a log for people: indented by session, without the data that a parent has shown."""

import json
import re
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from rep.base.text import one_line
from rep.lager.lines import Line
from rep.lager.logger import Level, Sink
from rep.lager.merge import Logs
from rep.lager.paint import painter
from rep.lager.record import CutRecord, Record, parse_record
from rep.lager.selection import Selection, selected
from rep.lager.subject import guid_of

__all__ = ["PrettySink", "Selection", "pretty"]

_SESSIONS_KEPT = 4096
_MAX_DEPTH = 12
_TAG_WIDTH = 8
_MAX_ORIGIN_WIDTH = 24
_TAG_STYLES = ("cyan", "green", "yellow", "blue", "magenta")
_LEVEL_STYLES = {Level.DEBUG: "dim", Level.INFO: "", Level.ERROR: "alarm", Level.FATAL: "alarm"}
_BARE = re.compile(r'[^\s"=]+')


def pretty(log: Logs | Iterable[Line], selection: Selection, *, color: bool) -> Iterator[str]:
    """Formats the selected lines. With several files, each line names its own."""
    logs = log if isinstance(log, Logs) else Logs([("", log)])
    formatter = _Formatter(color=color)
    for _, cell, _, record, text in selected(logs, selection):
        origin = cell.origin or (cell.file_label if len(logs.names) > 1 else "")
        if record is None:
            yield formatter.other(text, origin)
        else:
            yield formatter.record(record, origin)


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
        self._tag_width = _TAG_WIDTH
        self._origin_width = 0
        self._shown: OrderedDict[tuple[str, str], Record] = OrderedDict()

    def other(self, text: bytes, origin: str = "") -> str:
        shown = (
            f"{origin} {text.decode(errors='replace')}" if origin else text.decode(errors="replace")
        )
        return self._paint(one_line(shown.expandtabs()), "dim") + "\n"

    def record(self, record: Record, origin: str = "") -> str:
        paint = self._paint
        day, clock = f"{datetime.fromtimestamp(record.time_ns // 10**9, UTC):%F %T}".split()
        heading = "" if day == self._day else paint(f"{day} (UTC)", "bold") + "\n"
        self._day = day

        prefix, inherited = self._ancestry(record, origin)
        path, dot, action = _split(record.message.removeprefix(prefix))
        indent = "  " * min(record.session.count("."), _MAX_DEPTH)
        self._origin_width = max(self._origin_width, min(len(origin), _MAX_ORIGIN_WIDTH))
        columns = [
            paint(f"{clock}.{record.time_ns // 10**6 % 1000:03}", "dim"),
            one_line(origin).ljust(self._origin_width),
            paint(f"{record.level.name:<5}", _LEVEL_STYLES[record.level]),
            self._tag(guid_of(record)),
            indent + paint(one_line(record.session), "dim"),
            one_line(path + dot) + paint(one_line(action), _LEVEL_STYLES[record.level] or "bold"),
            *self._fields(record, inherited),
            paint("[the line is cut here]", "yellow") if isinstance(record, CutRecord) else "",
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
        if len(tag := one_line(guid)) > _TAG_WIDTH:
            tag, self._tag_width = f"{tag[:_TAG_WIDTH]}…", _TAG_WIDTH + 1
        return self._paint(tag.ljust(self._tag_width), style if guid else "")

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
