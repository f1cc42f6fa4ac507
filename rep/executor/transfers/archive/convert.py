"""Writes an archive out again, vetted. Blocks, and after an error leaves `into` half made."""

import gzip
import io
import os
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rep.executor.transfers.archive.entry import Entry, Kind, corrupt
from rep.executor.transfers.archive.read_tar import (
    BLOCK_BYTES,
    ZERO_BLOCK,
    is_tar,
    padding,
    read_tar,
)
from rep.executor.transfers.archive.read_zip import is_zip, read_zip
from rep.executor.transfers.archive.vet import vet
from rep.executor.transfers.disk import Checkpoint
from rep.executor.transfers.protocol import TransferError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_GZIP_MAGIC = b"\x1f\x8b"
_TAR_TYPES = {
    Kind.FILE: tarfile.REGTYPE,
    Kind.DIRECTORY: tarfile.DIRTYPE,
    Kind.SYMLINK: tarfile.SYMTYPE,
    Kind.HARD_LINK: tarfile.LNKTYPE,
}


def to_tar(archive: Path, into: Path, checkpoint: Checkpoint) -> None:
    """Writes an archive as a GNU tar, which busybox reads in full. 0:0 owns every entry."""
    with _open(archive, checkpoint) as entries, into.open("wb") as tar:
        for entry in entries:
            checkpoint()
            header = tarfile.TarInfo(entry.name)
            header.type, header.linkname = _TAR_TYPES[entry.kind], entry.link
            header.mode, header.mtime = entry.mode, entry.mtime
            header.size = entry.size if entry.kind is Kind.FILE else 0
            tar.write(header.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape"))
            if entry.kind is Kind.FILE:
                _copy(entry, tar, checkpoint)
                tar.write(bytes(padding(entry.size)))
        tar.write(ZERO_BLOCK * 2)


def to_directory(archive: Path, into: Path, checkpoint: Checkpoint) -> None:
    """Unpacks an archive. All may read it, since any of a container's users may need to."""
    symlinks = []
    _make_directory(into)
    with _open(archive, checkpoint) as entries:
        for entry in entries:
            checkpoint()
            path = into / entry.name
            _make_directory(path if entry.kind is Kind.DIRECTORY else path.parent)
            if entry.kind is Kind.SYMLINK:
                symlinks.append((entry.name, entry.link))
            elif entry.kind is Kind.HARD_LINK:
                path.hardlink_to(into / entry.link)
            elif entry.kind is Kind.FILE:
                path.unlink(missing_ok=True)  # An earlier version may have hard links.
                with path.open("xb") as file:
                    _copy(entry, file, checkpoint)
                path.chmod(0o755 if entry.mode & 0o111 else 0o644)
                os.utime(path, (entry.mtime, entry.mtime))
    # Last, so that nothing is written through one even where `a` and `A` are the same file.
    for name, target in symlinks:
        checkpoint()
        (into / name).symlink_to(target)


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir()
        path.chmod(0o755)  # Whatever the umask.


def _copy(entry: Entry, file: io.BufferedIOBase, checkpoint: Checkpoint) -> None:
    for chunk in entry.content:
        checkpoint()
        file.write(chunk)


@contextmanager
def _open(archive: Path, checkpoint: Checkpoint) -> Iterator[Iterator[Entry]]:
    try:
        with io.BufferedReader(_StoppableFile(archive, checkpoint)) as file:
            yield vet(_read(file, archive.stat().st_size))
    except EOFError as error:
        raise corrupt("it ends early") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise corrupt(str(error)) from error


def _read(file: io.BufferedIOBase, size_bytes: int) -> Iterator[Entry]:
    head = _head(file)
    # Tar first: it has a checksum, and its first name may look like any magic number.
    if is_tar(head):
        return read_tar(file, size_bytes)
    if is_zip(head):
        return read_zip(file, size_bytes)
    if head.startswith(_GZIP_MAGIC) and is_tar(_head(inflated := gzip.GzipFile(fileobj=file))):
        return read_tar(inflated, size_bytes)
    raise TransferError("unknown archive format")


def _head(file: io.BufferedIOBase) -> bytes:
    head = file.read(BLOCK_BYTES)
    file.seek(0)
    return head


class _StoppableFile(io.FileIO):
    """A file that calls the checkpoint on each read, as a reader may go long with no output."""

    def __init__(self, path: Path, checkpoint: Checkpoint) -> None:
        super().__init__(path)
        self._checkpoint = checkpoint

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        self._checkpoint()
        return super().readinto(buffer)
