"""Undoes what forwarders do to long lines: they split them, cut them, or run them together."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from rep.lager.wrappers import MAX_LINE_BYTES, RECORD_START, Line, is_json

_MAX_PIECES = 256
_MAX_HELD_BYTES = 4 * MAX_LINE_BYTES
_MAX_DEPTH = 64
_MAX_SALVAGED_BYTES = 2**16

_BEFORE_RECORD = re.compile(b"(?=%s)" % re.escape(RECORD_START))
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|["{}\[\]:,]|[^\s"{}\[\]:,]+')
_CLOSERS = {"{": "}", "[": "]"}
# What a forwarder puts where it has cut, and half of an escape or of a character.
_RAGGED_END = re.compile(
    r"(?:\\u[0-9a-f]{0,3}|\\|\ufffd)?(?:\.\.\.|…)?(?: ?[\[(<]?truncated[\])>]?(?:\.\.\.)?)?$", re.I
)


class Mender:
    """Joins the pieces of a record that syslog has split, and parts records that share a line."""

    def __init__(self) -> None:
        self._held: dict[str, list[Line]] = {}
        self._held_bytes = 0

    @property
    def is_idle(self) -> bool:
        return not self._held

    def feed(self, line: Line) -> Iterator[Line]:
        """Takes one unwrapped line, and yields the lines that it completes."""
        number, origin, text = line
        starts = text.startswith(RECORD_START)
        if origin in self._held:
            if not starts:
                yield from self._hold(line)
                return
            yield from self._release(origin)
        if starts and text.rfind(RECORD_START) and not is_json(text):
            *others, text = _BEFORE_RECORD.split(text)[1:]
            yield from (Line(number, origin, other.rstrip()) for other in others)
            line = Line(number, origin, text)
        # Only a forwarder splits lines, and it repeats its prefix on each piece.
        if starts and origin and text.count(b"{") > text.count(b"}") and not is_json(text):
            yield from self._hold(line)
        else:
            yield line

    def flush(self) -> Iterator[Line]:
        """Yields the pieces that never became a record, as they came."""
        while self._held:
            yield from self._release(next(iter(self._held)))

    def _hold(self, line: Line) -> Iterator[Line]:
        pieces = self._held.setdefault(line.origin, [])
        pieces.append(line)
        self._held_bytes += len(line.text)
        if line.text.endswith(b"}") and is_json(whole := b"".join(each.text for each in pieces)):
            self._release(line.origin)
            yield pieces[0]._replace(text=whole)
        elif len(pieces) > _MAX_PIECES or self._held_bytes > _MAX_HELD_BYTES:
            yield from self._release(line.origin)

    def _release(self, origin: str) -> list[Line]:
        pieces = self._held.pop(origin)
        self._held_bytes -= sum(len(piece.text) for piece in pieces)
        return pieces


class Remains(NamedTuple):
    """What is left of a JSON object that was cut short."""

    whole: dict[str, Any]
    """The values that are complete."""
    cut_key: str = ""
    """The key of the string in which the cut lies, if it lies in one."""
    cut_text: str = ""


def remains_of(line: bytes) -> Remains | None:
    """Reads an object up to where it breaks off. None if the line does not begin as one."""
    text = line[:_MAX_SALVAGED_BYTES].decode(errors="replace")
    if not text.startswith("{"):
        return None
    closers = key = previous = cut_key = cut_text = ""
    end, closing = 0, ""
    for match in _TOKEN.finditer(text):
        token = match[0]
        is_value = previous == ":" or closers.startswith("]")
        if token == '"':
            if is_value:
                cut_key, cut_text = key, _unescaped(text[match.end() :])
            break
        if token in _CLOSERS:
            closers = _CLOSERS[token] + closers
        elif token in ("}", "]"):
            closers = closers[1:]
        elif token in (":", ",") or not is_value:
            key, previous = (token[1:-1] if token[0] == '"' else key), token
            continue
        elif token[0] != '"' and not text.startswith((",", "}", "]"), match.end()):
            break  # `1` may be what is left of `137`.
        end, closing, previous = match.end(), closers, token
        if not 0 < len(closers) < _MAX_DEPTH:
            break
    try:
        return Remains(msgspec.json.decode(text[:end] + closing), cut_key, cut_text)
    except (ValueError, RecursionError):
        return None


def _unescaped(start: str) -> str:
    """Decodes the start of a JSON string."""
    tail = max(0, len(start) - 40)
    start = start[:tail] + _RAGGED_END.sub("", start[tail:], count=1)
    try:
        return msgspec.json.decode(f'"{start}"', type=str)
    except ValueError:
        return start
