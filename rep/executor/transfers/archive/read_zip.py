"""Reads a zip, one record of its central directory at a time. See PKWARE's APPNOTE, section 4."""

import calendar
import os
import stat
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from io import BufferedIOBase
from typing import Any

from rep.executor.transfers.archive.entry import (
    MAX_PATH_BYTES,
    Entry,
    Kind,
    check_entries,
    check_unpacked,
    corrupt,
    decode,
    read_chunks,
    read_exactly,
    refused,
)
from rep.executor.transfers.disk import CHUNK_BYTES

# Each record's signature, and the layout of what follows, skipping the fields that we ignore.
_LOCAL = b"PK\3\4", "<22xHH"  # name and extra lengths
_CENTRAL = b"PK\1\2", "<xB2xHHHHIIIHHH4xII"
_END = b"PK\5\6", "<6xHII2x"  # count, size and offset of the central directory
_END64 = b"PK\6\6", "<28xQQQ"  # the same
_LOCATOR64 = b"PK\6\7", "<4xQ4x"  # offset of the above
_LOCATOR64_BYTES = 20
_END_BYTES = 22
_MAX_COMMENT_BYTES = 0xFFFF
_ZIP64_FIELD = 1
_SEE_ZIP64 = 0xFFFFFFFF

_STORED, _DEFLATED = 0, 8
_ENCRYPTED = 1
_UNIX_SYSTEMS = (3, 19)
_KINDS = {0: Kind.FILE, stat.S_IFDIR: Kind.DIRECTORY, stat.S_IFLNK: Kind.SYMLINK}


def is_zip(head: bytes) -> bool:
    return head.startswith((_LOCAL[0], _END[0], _END64[0]))


def read_zip(file: BufferedIOBase, archive_bytes: int) -> Iterator[Entry]:
    _check_totals(file, archive_bytes)
    for entry, _ in _read_directory(file):
        yield _with_link(entry) if entry.kind is Kind.SYMLINK else entry


def _check_totals(file: BufferedIOBase, archive_bytes: int) -> None:
    """The directory tells them, so a zip is refused before anything is unpacked."""
    unpacked_bytes = packed_bytes = 0
    for count, (entry, packed) in enumerate(_read_directory(file), 1):
        unpacked_bytes += entry.size
        packed_bytes += packed
        check_entries(count)
        check_unpacked(unpacked_bytes, archive_bytes)
        if packed_bytes > archive_bytes:  # Shared data would be inflated again for each entry.
            raise corrupt("its entries overlap, or it ends early")


def _read_directory(file: BufferedIOBase) -> Iterator[tuple[Entry, int]]:
    """Each entry, and its size as stored."""
    count, size, offset = _find_directory(file)
    check_entries(count)
    end = offset + size
    while offset < end:
        found = _read_entry(file, offset)
        offset = file.tell()
        count -= 1
        yield found
    if count % 0x10000:  # Without ZIP64, some writers let the count wrap around.
        raise corrupt("the zip's directory is incomplete")


def _read_record(file: BufferedIOBase, offset: int, record: tuple[bytes, str]) -> tuple[Any, ...]:
    signature, layout = record
    if offset > os.fstat(file.fileno()).st_size:
        raise corrupt("it ends early")
    file.seek(offset)
    if read_exactly(file, len(signature)) != signature:
        raise corrupt("bad zip header")
    return struct.unpack(layout, read_exactly(file, struct.calcsize(layout)))


def _find_directory(file: BufferedIOBase) -> tuple[Any, ...]:
    start = max(0, file.seek(0, os.SEEK_END) - _END_BYTES - _MAX_COMMENT_BYTES)
    file.seek(start)
    found = file.read().rfind(_END[0], 0, len(_END[0]) - _END_BYTES)
    if found < 0:
        raise corrupt("it ends early")
    locator = file.seek(max(0, start + found - _LOCATOR64_BYTES))
    if file.read(4) == _LOCATOR64[0]:
        (offset,) = _read_record(file, locator, _LOCATOR64)
        return _read_record(file, offset, _END64)
    return _read_record(file, start + found, _END)


def _read_entry(file: BufferedIOBase, offset: int) -> tuple[Entry, int]:
    system, flags, method, time, date, crc, packed, size, *lengths, attributes, local = (
        _read_record(file, offset, _CENTRAL)
    )
    raw_name, extra, _comment = (read_exactly(file, length) for length in lengths)
    size, packed, local = _widen([size, packed, local], extra)
    name, mode = _decode_name(raw_name), attributes >> 16
    if system not in _UNIX_SYSTEMS:
        name, mode = name.replace("\\", "/"), 0
    if flags & _ENCRYPTED:
        raise refused(name, "is encrypted")
    if method not in (_STORED, _DEFLATED):
        raise refused(name, f"uses compression method {method}, which is not supported")

    def content() -> Iterator[bytes]:
        file.seek(sum(_read_record(file, local, _LOCAL)), os.SEEK_CUR)
        chunks = read_chunks(file, packed)
        yield from _verify(_inflate(chunks) if method == _DEFLATED else chunks, name, size, crc)

    entry = Entry(
        name=name,
        # All else is a file: a zip made from a pipe calls its entry a fifo.
        kind=Kind.DIRECTORY if name.endswith("/") else _KINDS.get(mode & 0o170000, Kind.FILE),
        # Windows has no executable bit, so any of its files may be a script.
        mode=mode or 0o755,
        mtime=_dos_time(date, time),
        size=size,
        content=content(),
    )
    return entry, packed


def _with_link(entry: Entry) -> Entry:
    if entry.size > MAX_PATH_BYTES:
        raise refused(entry.name, "has a link target that is too long")
    return replace(entry, link=decode(b"".join(entry.content)), size=0, content=())


def _widen(values: list[int], extra: bytes) -> Iterator[int]:
    """Values too large for their field follow one another in the ZIP64 extra field."""
    wide, at = b"", 0
    while _SEE_ZIP64 in values and at + 4 <= len(extra):
        tag, length = struct.unpack_from("<HH", extra, at)
        if tag == _ZIP64_FIELD:
            wide = extra[at + 4 : at + 4 + length]
        at += 4 + length
    for value in values:
        if value == _SEE_ZIP64 and wide:
            value, wide = int.from_bytes(wide[:8], "little"), wide[8:]
        yield value


def _decode_name(raw: bytes) -> str:
    # Many writers use UTF-8 without setting the flag that says so.
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp437")


def _dos_time(date: int, time: int) -> int:
    year, month, day = 1980 + (date >> 9), min(max(date >> 5 & 15, 1), 12), max(date & 31, 1)
    return calendar.timegm((year, month, day, time >> 11, time >> 5 & 63, (time & 31) * 2))


def _inflate(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for chunk in chunks:
        while not inflater.eof and (data := inflater.decompress(chunk, CHUNK_BYTES)):
            yield data
            chunk = inflater.unconsumed_tail


def _verify(chunks: Iterator[bytes], name: str, size: int, crc: int) -> Iterator[bytes]:
    actual_crc = 0
    for chunk in chunks:
        size -= len(chunk)
        if size < 0:
            break
        actual_crc = zlib.crc32(chunk, actual_crc)
        yield chunk
    if size or actual_crc != crc:
        raise refused(name, "is corrupt: its size or CRC is wrong")
