"""Reads a zip with `zipfile`, within the limits on an archive."""

import calendar
import errno
import os
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from io import BufferedIOBase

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
from rep.executor.transfers.disk import CHUNK_BYTES

_LOCAL, _CENTRAL, _END, _END64 = b"PK\3\4", b"PK\1\2", b"PK\5\6", b"PK\6\6"
_END_BYTES = 22
_MAX_DIRECTORY_BYTES = MAX_INDEX_BYTES + 128 * MAX_ENTRIES
_ENCRYPTED, _UTF8_NAME = 1, 0x800
_UNIX_SYSTEMS = (3, 19)
_KINDS = {stat.S_IFDIR: Kind.DIRECTORY, stat.S_IFLNK: Kind.SYMLINK}


def is_zip(head: bytes) -> bool:
    return head.startswith((_LOCAL, _END, _END64))


def read_zip(file: BufferedIOBase, archive_bytes: int) -> Iterator[Entry]:
    """The entries of a zip. Its directory has all sizes, so limits are checked first."""
    declared = _declared_count(file)
    with _as_corrupt():
        archive = zipfile.ZipFile(_BoundedFile(file))
    members = archive.infolist()
    # Without ZIP64, some writers let the count wrap around. With it, the count is 0xFFFF.
    if declared not in (len(members) % 0x10000, 0xFFFF):
        raise corrupt("the zip's directory is incomplete")
    check_unpacked(sum(member.file_size for member in members), archive_bytes)
    # Shared data would be inflated again for each entry.
    if sum(member.compress_size for member in members) > archive_bytes:
        raise corrupt("its entries overlap, or it ends early")
    for member in members:
        _check_readable(member)
    for member in members:
        yield _entry(archive, member)


class _BoundedFile:
    """A file that refuses too long a directory, which `zipfile` reads whole and with no limit."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1, /) -> bytes:
        if size > _MAX_DIRECTORY_BYTES:
            raise too_large(f"a directory of more than {_MAX_DIRECTORY_BYTES} bytes")
        data = self._file.read(size)
        if data.startswith(_CENTRAL):
            check_entries(data.count(_CENTRAL))
        return data


def _declared_count(file: BufferedIOBase) -> int:
    """The number of entries by the zip's last record, which `zipfile` does not check."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _END_BYTES - 0xFFFF))
    tail = file.read()
    if (end := tail.rfind(_END, 0, len(_END) - _END_BYTES)) < 0:
        raise corrupt("it ends early")
    return int.from_bytes(tail[end + 10 : end + 12], "little")


def _check_readable(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & _ENCRYPTED:
        raise refused(_name(member), "is encrypted")
    # `zipfile` would inflate the other methods without a bound.
    if (method := member.compress_type) not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise refused(_name(member), f"uses compression method {method}, which is not supported")


def _entry(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Entry:
    name = _name(member)
    mode = member.external_attr >> 16 if member.create_system in _UNIX_SYSTEMS else 0
    year, month, day, *time = member.date_time
    entry = Entry(
        name=name,
        # All else is a file: a zip made from a pipe calls its entry a fifo.
        kind=Kind.DIRECTORY if name.endswith("/") else _KINDS.get(stat.S_IFMT(mode), Kind.FILE),
        # Windows has no executable bit, so any of its files may be a script.
        mode=mode or 0o755,
        mtime=calendar.timegm((year, min(max(month, 1), 12), max(day, 1), *time)),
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
        # Many writers use UTF-8 without setting the flag that says so.
        with suppress(UnicodeDecodeError):
            name = name.encode("cp437").decode()
    return name if member.create_system in _UNIX_SYSTEMS else name.replace("\\", "/")


def _content(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Iterator[bytes]:
    left = member.file_size
    with _as_corrupt():
        content = archive.open(member)
    with content, suppress(zipfile.BadZipFile):
        while chunk := content.read(CHUNK_BYTES):
            left -= len(chunk)
            yield chunk
        if not left:
            return
    raise refused(name, "is corrupt: its size or CRC is wrong")


@contextmanager
def _as_corrupt() -> Iterator[None]:
    """Turns what `zipfile` raises for a damaged archive into a `TransferError`."""
    try:
        yield
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
        raise corrupt(f"bad zip header: {error}") from error
    except OSError as error:
        if error.errno != errno.EINVAL:  # That one is a seek to before the file's start.
            raise
        raise corrupt("bad zip header") from error
