"""Writes an archive out again, vetted. Blocks, and after an error leaves `into` half made."""

import errno
import os
from contextlib import closing
from pathlib import Path
from typing import IO

from rep.executor.transfers.archive.entry import Entry, Kind, refused
from rep.executor.transfers.archive.formats import read_entries
from rep.executor.transfers.archive.read_tar import ZERO_BLOCK
from rep.executor.transfers.archive.tar_header import gnu_header, padding
from rep.executor.transfers.archive.vet import vet
from rep.executor.transfers.disk import CHUNK_BYTES, Checkpoint


def to_tar(archive: Path, into: Path, checkpoint: Checkpoint) -> None:
    """Writes an archive as a GNU tar, which busybox reads in full. 0:0 owns every entry."""
    with closing(read_entries(archive, checkpoint)) as entries, into.open("wb", CHUNK_BYTES) as tar:
        for entry in vet(entries):
            checkpoint()
            tar.write(gnu_header(entry))
            if entry.kind is Kind.FILE:
                _copy(entry, tar, checkpoint)
                tar.write(bytes(padding(entry.size)))
        tar.write(ZERO_BLOCK * 2)


def to_directory(archive: Path, into: Path, checkpoint: Checkpoint) -> None:
    """Unpacks an archive. All may read it, since any of a container's users may need to."""
    symlinks = []
    _make_directory(into)
    with closing(read_entries(archive, checkpoint)) as entries:
        for entry in vet(entries):
            checkpoint()
            try:
                _place(entry, into, checkpoint)
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
                why = "has a name that is too long, after the path of the cell's cache"
                raise refused(entry.name, why) from error
            if entry.kind is Kind.SYMLINK:
                symlinks.append((entry.name, entry.link))
    # Last, so that nothing is written through one even where `a` and `A` are the same file.
    for name, target in symlinks:
        checkpoint()
        (into / name).symlink_to(target)


def _place(entry: Entry, into: Path, checkpoint: Checkpoint) -> None:
    """Makes an entry's directories and, unless it is a symlink, the entry itself."""
    path = into / entry.name
    _make_directory(path if entry.kind is Kind.DIRECTORY else path.parent)
    if entry.kind is Kind.HARD_LINK:
        path.hardlink_to(into / entry.link)
    elif entry.kind is Kind.FILE:
        path.unlink(missing_ok=True)  # An earlier version may have hard links.
        with path.open("xb") as file:
            _copy(entry, file, checkpoint)
        path.chmod(0o755 if entry.mode & 0o111 else 0o644)
        os.utime(path, (entry.mtime, entry.mtime))


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir()
        path.chmod(0o755)  # Whatever the umask.


def _copy(entry: Entry, file: IO[bytes], checkpoint: Checkpoint) -> None:
    for chunk in entry.content:
        checkpoint()
        file.write(chunk)
