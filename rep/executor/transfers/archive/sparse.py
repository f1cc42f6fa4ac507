"""Reads GNU tar's sparse files, which store only the parts that are not holes.

The *map* lists each part's offset and size. Four formats keep it in four places.
"""

import re
from collections.abc import Iterator, Mapping
from typing import IO, NamedTuple

from rep.executor.transfers.archive.entry import (
    BLOCK_BYTES,
    MAX_HEADER_BYTES,
    corrupt,
    read_chunks,
    read_exactly,
    too_large,
)
from rep.executor.transfers.disk import CHUNK_BYTES

_FIELD_BYTES = 12
_MAX_MAP_BLOCKS = 16 * MAX_HEADER_BYTES // BLOCK_BYTES


class Sparse(NamedTuple):
    size: int
    """The size with the holes."""
    map: list[int]
    """An offset and a size for each part."""
    stored_bytes: int
    """What is left of the entry in the archive, after any map."""

    def content(self, stream: IO[bytes]) -> Iterator[bytes]:
        """Yields the file, with zeros for its holes."""
        if len(self.map) % 2 or sum(self.map[1::2]) != self.stored_bytes:
            raise corrupt("bad sparse map")
        end = 0
        for offset, size in zip(self.map[::2], self.map[1::2], strict=True):
            if offset < end or offset + size > self.size:
                raise corrupt("bad sparse map")
            yield from _zeros(offset - end)
            yield from read_chunks(stream, size)
            end = offset + size
        yield from _zeros(self.size - end)


def gnu_sparse(header: bytes, stored_bytes: int, stream: IO[bytes]) -> Sparse:
    """Reads the map that starts in an entry's header, and may go on in blocks after it."""
    numbers, goes_on, blocks = _fields(header[386:482]), header[482], _map_blocks(stream)
    while goes_on:
        block = next(blocks)
        numbers += _fields(block[:504])
        goes_on = block[504]
    return Sparse(_field(header[483:495]), numbers, stored_bytes)


def pax_sparse(records: Mapping[str, str], stored_bytes: int, stream: IO[bytes]) -> Sparse | None:
    """Reads the map from pax records or, in format 1.0, from the start of the content."""
    if "GNU.sparse.size" in records:
        listed = records.get("GNU.sparse.map", "").split(",")
        numbers = [_decimal(each) for each in listed if each]
        return Sparse(_decimal(records["GNU.sparse.size"]), numbers, stored_bytes)
    if "GNU.sparse.realsize" not in records:
        return None
    numbers, rest, blocks = [], "", _map_blocks(stream)
    while not numbers or len(numbers) <= 2 * numbers[0]:  # The first is the count of parts.
        *lines, rest = (rest + next(blocks).decode("latin-1")).split("\n")
        if not lines:
            raise corrupt("bad sparse map")
        numbers += map(_decimal, lines)
        stored_bytes -= BLOCK_BYTES
    return Sparse(_decimal(records["GNU.sparse.realsize"]), numbers[1:], stored_bytes)


def _map_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    for _ in range(_MAX_MAP_BLOCKS):
        yield read_exactly(stream, BLOCK_BYTES)
    raise too_large(f"a sparse map of more than {_MAX_MAP_BLOCKS * BLOCK_BYTES} bytes")


def _fields(data: bytes) -> list[int]:
    fields = (data[at : at + _FIELD_BYTES] for at in range(0, len(data), _FIELD_BYTES))
    return [_field(field) for field in fields if any(field)]


def _field(field: bytes) -> int:
    """Parses a number of a tar header: octal, or binary if it is too large for that."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    if not re.fullmatch(rb"[0-7]+", digits := field.strip(b"\0 ")):
        raise corrupt("bad sparse map")
    return int(digits, 8)


def _decimal(text: str) -> int:
    if not re.fullmatch("[0-9]{1,20}", text):
        raise corrupt("bad sparse map")
    return int(text)


def _zeros(size: int) -> Iterator[bytes]:
    for offset in range(0, size, CHUNK_BYTES):
        yield bytes(min(CHUNK_BYTES, size - offset))
