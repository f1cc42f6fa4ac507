"""Wraps a log's lines as the collectors of syslog, BOSH, Docker and Kubernetes do."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Literal

from rep.lager.render import rfc3339
from rep.model import gojson

Wrap = Literal["syslog", "bosh", "docker", "kubernetes"]

_PIECE_BYTES = 16 * 1024
"""Container runtimes split a longer line."""
_TIMESTAMP = re.compile(rb'\{"timestamp":"(?:(\d+)\.(\d{9})|([^"]+))"')


def wrap(kind: Wrap, cell_id: str, line: bytes) -> bytes:
    """Returns a line in its envelope, which has the line's own time."""
    stamp = _TIMESTAMP.match(line)
    assert stamp
    time = stamp[3].decode() if stamp[3] else rfc3339(int(stamp[1] + stamp[2]))
    return _WRAPPERS[kind](cell_id, time, line)


def _syslog(cell_id: str, time: str, line: bytes) -> bytes:
    """RFC 5424, which allows six decimals."""
    return f"<14>1 {time[:-4]}Z {cell_id} rep - - - ".encode() + line


def _bosh(cell_id: str, time: str, line: bytes) -> bytes:
    """The syslog forwarder of a BOSH deployment, which names the instance."""
    instance = f'[instance@47450 deployment="cf" group="diego-cell" id="{cell_id}"]'
    return f"<14>1 {time[:-4]}Z {cell_id} rep rs2 - {instance} ".encode() + line


def _docker(cell_id: str, time: str, line: bytes) -> bytes:
    """The json-file driver, with a `tag`."""
    rest = {"stream": "stdout", "attrs": {"tag": cell_id}, "time": time}
    entries = (gojson.encode_verbatim({"log": each.decode(), **rest}) for each in _pieces(line))
    return b"\n".join(entries) + b"\n"


def _kubernetes(_cell_id: str, time: str, line: bytes) -> bytes:
    """A node's file for one container. P marks a piece that another follows."""
    return b"".join(
        b"%s stdout F %s" % (time.encode(), each)
        if each.endswith(b"\n")
        else b"%s stdout P %s\n" % (time.encode(), each)
        for each in _pieces(line)
    )


def _pieces(line: bytes) -> Iterator[bytes]:
    while line:
        piece = line[:_PIECE_BYTES].decode(errors="ignore").encode()  # Whole characters only.
        yield piece
        line = line[len(piece) :]


_WRAPPERS: Mapping[Wrap, Callable[[str, str, bytes], bytes]] = {
    "syslog": _syslog,
    "bosh": _bosh,
    "docker": _docker,
    "kubernetes": _kubernetes,
}
