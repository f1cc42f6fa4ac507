"""Takes off what log collectors put around a line, and notes which cell they say wrote it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from rep.lager.exports import csv_line, exported_line

MAX_LINE_BYTES = 2**21  # A fatal line's stack trace, the longest that Diego writes, is 100 KiB.
RECORD_START = b'{"timestamp"'

_MAX_UNFINISHED = 16
_MAX_LAYERS = 12

_TIME = rb"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_PRIORITY = rb"(?:\d{1,7}[ ])?<\d{1,3}>"
_ELEMENT = rb'\[(?:[^\]"]|"(?:[^"\\]|\\.)*+")*+\]'
_PREFIXES = (
    # syslog, RFC 5424: the host, then the program, its pid, a message id and structured data
    rb"%s1 \S+ (\S+) \S+ \S+ \S+(?: (?:-|(?:%s)++))?" % (_PRIORITY, _ELEMENT),
    # a Kubernetes node's own files, where P marks a piece of a longer line
    rb"%s (?P<stream>stdout|stderr) (?:F|(?P<piece>P))" % _TIME,
    # syslog, RFC 3164, and the files of rsyslog and journalctl
    rb"(?:%s)?(?:[A-Z][a-z]{2} [ \d]?\d \d\d:\d\d:\d\d(?:\.\d+)?|%s) ([\w.:-]+)"
    rb" [\w./-]+(?:(?:\[\d+\])?:|(?= \[job=))" % (_PRIORITY, _TIME),
    # docker logs -t, and BOSH's control scripts
    rb"%s|\[%s\]" % (_TIME, _TIME),
    # kubectl logs --prefix
    rb"\[(?:pod/)?([\w.-]+/[\w./-]+)\]",
    # BOSH's syslog forwarder
    rb"\[job=([\w.-]+) index=([\w-]+)\]:?",
    # bosh logs --follow, and bosh ssh
    rb"([\w.-]+/[\w.-]+): (?:stdout|stderr) \|",
    # docker compose logs, and docker service logs
    rb"([\w.@-]+) +\|(?:\x1b\[0?m)?",
)
_PREFIX = re.compile(rb"(?:%s)(?: |$)" % b"|".join(_PREFIXES))
_PADDING = re.compile(rb"(?:[\s\0]|\xef\xbb\xbf|\x1b\[[\d;]*m)*+")  # With a BOM, and colours.
# rsyslog's escapes for a line end, the end of its `message repeated: [ ... ]`, and of a colour.
_TRAILER = re.compile(rb"\}\}(?:#01[25]|\]|\x1b\[0?m|[\s\0])+")
_JSON = re.compile(rb'\{ ?"(?:timestamp|source|message|level|log_level|data|log)" ?:')


class Line(NamedTuple):
    """One line of a log, unwrapped."""

    number: int
    """In the user's file, from 1. Of a line that was kept in pieces, the first piece's."""
    origin: str
    """The host, pod or service that a prefix names, or nothing."""
    text: bytes
    """The line itself, with no wrapper, prefix or line end."""


class _DockerLine(msgspec.Struct):
    """A line of Docker's json-file driver."""

    log: str
    stream: str = ""


_decode_docker_line = msgspec.json.Decoder(_DockerLine).decode


class Unwrapper:
    """Removes wrappers and prefixes, in any order, and rejoins lines that a runtime has split."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[str, str], tuple[int, bytearray]] = {}
        self._is_export = False

    @property
    def is_idle(self) -> bool:
        """Whether a line that looks like a bare record is one, and completes nothing."""
        return not (self._unfinished or self._is_export)

    def feed(self, number: int, text: bytes, origin: str = "", depth: int = 0) -> Iterator[Line]:
        """Takes one line of the file, and yields the unwrapped lines that it completes."""
        for layer in range(depth + 1, _MAX_LAYERS):
            if padding := _PADDING.match(text):
                text = text[padding.end() :]
            if text.startswith(b"{"):
                docker = None if text.startswith(RECORD_START) else _docker_line(text)
                if not docker:
                    if not (export := exported_line(text, expected=self._is_export and layer == 1)):
                        break
                    self._is_export = True
                    origin, text = origin or export[0][:256], export[1]
                    continue
                piece = docker.log.encode()
                last = piece.endswith(b"\n") or is_json(piece)  # Some drop the newline.
                yield from self._join(number, piece, origin, docker.stream, layer, last=last)
                return
            if field := csv_line(text):
                text = field
            elif prefix := _PREFIX.match(text):
                text = text[prefix.end() :]
                if stream := prefix["stream"]:
                    piece, last = text.removesuffix(b"\r"), not prefix["piece"]
                    yield from self._join(number, piece, origin, stream.decode(), layer, last=last)
                    return
                names = b"/".join(filter(None, prefix.groups())).decode(errors="replace")
                if names != origin:
                    origin = f"{origin} {names}".strip(" -")[:256]
            elif start := _JSON.search(text):  # After a prefix that we do not know.
                text = text[start.start() :]
            else:
                break
        if not text.endswith(b"}") and _TRAILER.fullmatch(text, end := max(0, text.rfind(b"}}"))):
            text = text[: end + 2]
        yield Line(number, origin, text.rstrip())

    def flush(self) -> Iterator[Line]:
        """Yields the lines whose last piece never came."""
        while self._unfinished:
            yield from self._release(next(iter(self._unfinished)), 0)

    def _join(
        self, number: int, piece: bytes, origin: str, stream: str, depth: int, *, last: bool
    ) -> Iterator[Line]:
        key = (origin, stream[:16])
        if key in self._unfinished and piece.startswith(RECORD_START):
            yield from self._release(key, depth)  # Its writer died in mid-line.
        if last and key not in self._unfinished:
            yield from self.feed(number, piece, origin, depth)
            return
        _, joined = self._unfinished.setdefault(key, (number, bytearray()))
        joined += piece[: MAX_LINE_BYTES - len(joined)]
        if last:
            yield from self._release(key, depth)
        elif len(self._unfinished) > _MAX_UNFINISHED:
            yield from self._release(next(iter(self._unfinished)), depth)

    def _release(self, key: tuple[str, str], depth: int) -> Iterator[Line]:
        number, joined = self._unfinished.pop(key)
        return self.feed(number, bytes(joined), key[0], depth)


def _docker_line(text: bytes) -> _DockerLine | None:
    try:
        return _decode_docker_line(text)
    except (ValueError, RecursionError):
        return None


def is_json(piece: bytes) -> bool:
    """Whether a piece is a whole object."""
    try:
        msgspec.json.decode(piece, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return False
    return True
