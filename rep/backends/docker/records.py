"""Reads a supervisor's records from the engine."""

import asyncio
import math
import re
from collections.abc import AsyncGenerator

from rep.backends.docker.engine import Engine
from rep.backends.docker.frames import demultiplex
from rep.base.errors import describe

Record = tuple[bytes, bytes, bytes]
"""A token, a kind and fields."""

ATTACHED = b"attached"
"""Not the supervisor's. It tells a listener that earlier records may have been missed."""

MAX_RECORD_BYTES = 4096
MAX_DATA_BYTES = 3 * 2**20
"""More than a segment of a spool holds: 1 MiB, and a last piece of up to 1 MiB."""

_BEGUN = re.compile(rb"\n([0-9a-f]{12}) begun\n")
_MAX_MARK_BYTES = 100


async def read_attached(engine: Engine, path: str) -> AsyncGenerator[list[Record], None]:
    """Batches of the records that are written from now on. The first, empty, comes at once."""
    reader, writer = await engine.hijack(f"{path}/attach?stream=1&stdout=1&stderr=1")
    lines, sendings = _Lines(), Sendings()
    try:
        yield []
        async for stdout, stderr in demultiplex(reader):
            yield lines.feed(stdout) + sendings.feed(stderr)
    except OSError as error:
        raise engine.unavailable(describe(error)) from error
    finally:
        writer.transport.abort()  # An unread stream would hold up the container's removal.


async def read_log(
    engine: Engine, path: str, *, follow: bool
) -> AsyncGenerator[list[Record], None]:
    """Batches of the records in the log of a container of format 1, from the oldest on."""
    params = {"follow": str(int(follow)), "stdout": "1"}
    stall_s = math.inf if follow else engine.timeout_s
    lines = _Lines()
    async with engine.stream("GET", f"{path}/logs", params, stall_s=stall_s) as reply:
        async for stdout, _ in demultiplex(reply.content):
            yield lines.feed(stdout)
            await asyncio.sleep(0)  # A long replay must not hold up the loop.


def parse(line: bytes) -> Record:
    token, kind, fields, *_ = *line.split(b" ", 2), b"", b""
    return token, kind, fields


class _Lines:
    """Splits stdout into records. The engine's frames may end within one."""

    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[Record]:
        *lines, self._rest = (self._rest[-MAX_RECORD_BYTES:] + data).split(b"\n")
        return [parse(line) for line in lines]


class Sendings:
    """Turns the answers to `send`, on stderr, into `data` records: a line, and then the bytes.

    An answer whose start was missed is dropped.
    """

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._token = b""
        self._searched = 0

    def feed(self, data: bytes) -> list[Record]:
        self._buffer += data
        records = []
        while (self._token or self._begin()) and (record := self._end()):
            records.append(record)
        if len(self._buffer) > MAX_DATA_BYTES:
            self._token = b""
        if not self._token:
            del self._buffer[:-_MAX_MARK_BYTES]
        return records

    def _begin(self) -> bool:
        if begun := _BEGUN.search(self._buffer):
            self._token, self._searched = begun[1], 0
            del self._buffer[: begun.end()]
        return bool(begun)

    def _end(self) -> Record | None:
        mark = b"\n%s done " % self._token
        at = self._buffer.find(mark, self._searched)
        if at < 0 or (end := self._buffer.find(b"\n", at + 1) + 1) == 0:
            self._searched = max(0, len(self._buffer) - _MAX_MARK_BYTES)
            return None
        fields = b"".join((self._buffer[at + len(mark) : end], self._buffer[:at]))
        token, self._token = self._token, b""
        del self._buffer[:end]
        return token, b"data", fields
