"""Reads a zip with `zipfile`, within the limits on an archive."""

import calendar
import errno
import os
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from msgspec.structs import replace

from rep.executor.transfers.archive.entry import (
    MAX_ENTRIES,
    MAX_INDEX_BYTES,
    MAX_PATH_BYTES,
    Entry,
    Kind,
    check_entries,
    check_unpacked,
    corrupt,
    decode,
    refused,
    too_large,
)
from rep.executor.transfers.archive.zip_content import METHODS, read_content

_LOCAL, _CENTRAL, _END, _END64 = b"PK\3\4", b"PK\1\2", b"PK\5\6", b"PK\6\6"
_END_BYTES, _LOCAL_BYTES = 22, 30
_MAX_FIELD_BYTES = 0xFFFF
_TIMES_FIELD, _UNICODE_NAME_FIELD = 0x5455, 0x7075
_DOS_DIRECTORY = 0x10
_MAX_DIRECTORY_BYTES = MAX_INDEX_BYTES + 128 * MAX_ENTRIES
_ENCRYPTED, _UTF8_NAME = 1, 0x800
_UNIX_SYSTEMS = (3, 19)
_KINDS = {stat.S_IFDIR: Kind.DIRECTORY, stat.S_IFLNK: Kind.SYMLINK}


def is_zip(file: IO[bytes]) -> bool:
    """Whether it starts or ends as a zip. A script or a program may come before one."""
    file.seek(0)
    head = file.read(_MAX_FIELD_BYTES)
    is_script_with_zip = head.startswith(b"#!") and _LOCAL in head
    return head.startswith((_LOCAL, _END, _END64)) or is_script_with_zip or _END in _tail(file)


def read_zip(file: IO[bytes], archive_bytes: int) -> Iterator[Entry]:
    """The entries of a zip. Its directory has all sizes, so limits are checked first."""
    declared = _declared_count(file)
    with _as_corrupt():
        archive = zipfile.ZipFile(_BoundedFile(file))
    members = archive.infolist()
    # Without ZIP64, some writers let the count wrap around. With it, the count is 0xFFFF.
    if declared not in (len(members) % 0x10000, 0xFFFF):
        raise corrupt("the zip's directory is incomplete")
    if members and _is_inside_another(file, min(member.header_offset for member in members)):
        raise corrupt("it ends early")
    check_unpacked(sum(member.file_size for member in members), archive_bytes)
    # Shared data would be inflated again for each entry.
    if sum(member.compress_size for member in members) > file.seek(0, os.SEEK_END):
        raise corrupt("its entries overlap, or it ends early")
    for member in members:
        _check_readable(member)
    for member in members:
        yield _entry(archive, member)


class _BoundedFile:
    """A file that refuses too long a directory, which `zipfile` reads whole and with no limit."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1, /) -> bytes:
        if size > _MAX_DIRECTORY_BYTES:
            raise too_large(f"a directory of more than {_MAX_DIRECTORY_BYTES} bytes")
        data = self._file.read(size)
        if data.startswith(_CENTRAL):
            check_entries(data.count(_CENTRAL))
        return data


def _declared_count(file: IO[bytes]) -> int:
    """The number of entries by the zip's last record, which `zipfile` does not check."""
    tail = _tail(file)
    if (end := tail.rfind(_END, 0, len(_END) - _END_BYTES)) < 0:
        raise corrupt("it ends early")
    return int.from_bytes(tail[end + 10 : end + 12], "little")


def _tail(file: IO[bytes]) -> bytes:
    """The part of a file in which a zip's last record may be, with a comment after it."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _END_BYTES - _MAX_FIELD_BYTES))
    return file.read()


def _is_inside_another(file: IO[bytes], start: int) -> bool:
    """Whether the zip at `start` is another's entry, as the last library of a cut jar is."""
    offset = file.seek(max(0, start - _LOCAL_BYTES - 2 * _MAX_FIELD_BYTES))
    before = file.read(max(0, start - offset))
    for header in re.finditer(re.escape(_LOCAL) + b".{22}(....)", before, re.DOTALL):
        name_bytes, extra_bytes = struct.unpack("<HH", header[1])
        if header.end() + name_bytes + extra_bytes == len(before):
            return True
    return False


def _check_readable(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & _ENCRYPTED:
        raise refused(_name(member), "is encrypted")
    if (method := member.compress_type) not in METHODS:
        why = f"uses compression method {method}, which is not supported; use deflate"
        raise refused(_name(member), why)


def _entry(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Entry:
    name = _name(member)
    mode = member.external_attr >> 16 if member.create_system in _UNIX_SYSTEMS else 0
    is_directory = name.endswith("/") or (
        member.external_attr & _DOS_DIRECTORY and not (mode or member.file_size)
    )
    entry = Entry(
        name=name,
        # All else is a file: a zip made from a pipe calls its entry a fifo.
        kind=Kind.DIRECTORY if is_directory else _KINDS.get(stat.S_IFMT(mode), Kind.FILE),
        # Windows has no executable bit, so any of its files may be a script.
        mode=mode or 0o755,
        mtime=_mtime(member),
        size=member.file_size,
        content=_content(archive, member, name),
    )
    if entry.kind is not Kind.SYMLINK:
        return entry
    if entry.size > MAX_PATH_BYTES:
        raise refused(name, "has a link target that is too long")
    return replace(entry, link=decode(b"".join(entry.content)), size=0, content=())


def _name(member: zipfile.ZipInfo) -> str:
    name = member.orig_filename
    if not member.flag_bits & _UTF8_NAME:
        raw, field = name.encode("cp437"), _extra_field(member, _UNICODE_NAME_FIELD)
        # Windows tools write the machine's code page, and the name again in this field.
        if field[1:5] == zlib.crc32(raw).to_bytes(4, "little"):
            raw = field[5:] or raw
        # Many writers use UTF-8 without setting the flag that says so.
        with suppress(UnicodeDecodeError):
            name = raw.decode()
    return name if member.create_system in _UNIX_SYSTEMS else name.replace("\\", "/")


def _mtime(member: zipfile.ZipInfo) -> int:
    """The time in UTC, if the zip has it. Its own field is in the writer's unknown time zone."""
    times = _extra_field(member, _TIMES_FIELD)
    if len(times) >= 5 and times[0] & 1:
        return int.from_bytes(times[1:5], "little")
    year, month, day, *time = member.date_time
    return calendar.timegm((year, min(max(month, 1), 12), max(day, 1), *time))


def _extra_field(member: zipfile.ZipInfo, wanted: int) -> bytes:
    at = 0
    while at + 4 <= len(member.extra):
        kind, size = struct.unpack_from("<HH", member.extra, at)
        at += 4 + size
        if kind == wanted:
            return member.extra[at - size : at]
    return b""


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Iterator[bytes]:
    with _as_corrupt():
        yield from read_content(archive, member, name)


@contextmanager
def _as_corrupt() -> Iterator[None]:
    """Turns what `zipfile` raises for a damaged archive into a `TransferError`."""
    try:
        yield
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        raise corrupt(f"bad zip header: {error}") from error
    except EOFError as error:
        raise corrupt("it ends early") from error
    except OSError as error:
        if error.errno != errno.EINVAL:  # That one is a seek to before the file's start.
            raise
        raise corrupt("bad zip header") from error
