"""Parses a lager line into a `Record`. It is lenient: finding faults is the job of `check`."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

from rep.lager.damage import remains_of
from rep.lager.lines import Source, scan_lines
from rep.lager.logger import Level

GUID_KEYS = (
    *("container-guid", "guid", "Guid", "instance-guid", "task-guid", "handle"),
    *("container-handle", "task_guid", "instance_guid", "container_guid"),
)
"""The data keys under which a line may name its container."""

_RFC3339 = re.compile(r"(.{19})(?:[.,]([0-9]+))?([Zz]|[+-][0-9:]{4,5})?")
_LEVELS: Mapping[float | str | None, Level] = {
    **{level.value: level for level in Level},
    **{level.name.lower(): level for level in Level},
}
_MAX_NS = 2**63  # As in Go: the year 2262.


class Record(msgspec.Struct, frozen=True):
    """One parsed line of a log."""

    line: int
    """Its number in the file, from 1; 0 if it came from no file."""
    time_ns: int
    """Nanoseconds since the Unix epoch."""
    source: str
    message: str
    level: Level
    data: Mapping[str, Any]

    @property
    def session(self) -> str:
        """The session id, such as `153.1.3`; empty for a line of the root logger."""
        session = self.data.get("session")
        return session if isinstance(session, str) else ""

    @property
    def name(self) -> str:
        """The message without its source."""
        return self.message[len(self.source) + 1 :]


class CutRecord(Record, frozen=True):
    """What is left of a record that was cut short. Its data lacks the later keys."""

    message_is_cut: bool = False
    guid_start: str = ""
    """What is left of the container's guid, if the cut lies in it."""


class Place(msgspec.Struct, frozen=True, gc=False):
    """When a line was written, and where to find it."""

    time_ns: int
    file: str
    line: int


class _Fields(msgspec.Struct, gc=False):
    """A line's JSON, in either of lager's two formats."""

    timestamp: str | float
    message: str
    source: str = ""
    log_level: float | str | None = None
    level: float | str | None = None
    data: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(_Fields).decode


def read_records(source: Source) -> Iterator[Record]:
    """The records of a path, of stdin (`-`) or of a binary file. Other lines are skipped.

    Raises `LogReadError` if it cannot be read.
    """
    for number, _, text in scan_lines(source):
        if record := parse_record(text, number):
            yield record


def parse_record(text: bytes, line: int = 0) -> Record | None:
    """The record in one line, in either time format; `None` if there is none.

    An unknown level reads as info, and a missing closing brace is forgiven.
    """
    try:
        try:
            fields = _decode(text)
        except ValueError:
            fields = _repaired(text)
        time_ns = _time_ns(fields.timestamp)
    except (ValueError, OverflowError, RecursionError):
        return None
    if not 0 <= time_ns < _MAX_NS:
        return None
    level = _LEVELS.get(fields.log_level if fields.level is None else fields.level, Level.INFO)
    return Record(line, time_ns, fields.source, fields.message, level, fields.data or {})


def salvage_record(text: bytes, line: int = 0) -> CutRecord | None:
    """Reads a record up to where it was cut. None if too little is left to say when it was."""
    if not (remains := remains_of(text)):
        return None
    fields, key, start = remains
    message_is_cut = "message" not in fields
    if message_is_cut:
        fields["message"] = start if key == "message" else ""
    elif key.endswith("error") and start and isinstance(data := fields.get("data"), dict):
        data[key] = f"{start}…"
    if not (record := parse_record(msgspec.json.encode(fields), line)):
        return None
    guid_start = start if key in GUID_KEYS else ""
    return CutRecord(
        **msgspec.structs.asdict(record), message_is_cut=message_is_cut, guid_start=guid_start
    )


def _repaired(text: bytes) -> _Fields:
    """Decodes a line that has invalid UTF-8 or lacks its closing brace."""
    decoded = text.decode(errors="replace")
    try:
        return _decode(decoded)
    except ValueError:
        return _decode(decoded + "}")


def _time_ns(timestamp: str | float) -> int:
    if isinstance(timestamp, float):
        timestamp = f"{timestamp:.9f}"
    seconds, _, fraction = timestamp.partition(".")
    if seconds.isdigit():
        return int(seconds + (fraction if len(fraction) == 9 else fraction[:9].ljust(9, "0")))
    if len(fraction) == 10 and fraction[9] == "Z" and fraction[:9].isdigit():
        return _epoch_s(seconds) * 10**9 + int(fraction[:9])
    if not (match := _RFC3339.fullmatch(timestamp)):
        raise ValueError(timestamp)
    moment, fraction, zone = match.groups("")
    return _epoch_s(moment + zone.upper()) * 10**9 + int(fraction[:9].ljust(9, "0"))


@lru_cache(maxsize=64)  # Neighbouring lines share their second.
def _epoch_s(moment: str) -> int:
    parsed = datetime.fromisoformat(moment)
    return int(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp())
