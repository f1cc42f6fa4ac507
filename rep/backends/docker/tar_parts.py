"""Divides a tar into two that can be unpacked at the same time.

Unpacking is mostly the kernel's work of creating files, and one `tar` uses only one core for it.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

Part = list[range]
"""The stretches of a tar's bytes that together make a smaller tar."""

_BLOCK_BYTES = 512
_END = bytes(_BLOCK_BYTES)
_FILE, _HARD_LINK, _SYMLINK, _DIRECTORY, _LONG_LINK, _LONG_NAME = b"0125KL"

# Work is counted in bytes.
_ENTRY_WORK = 16 * 1024
"""Creating an entry takes about as long as writing this much."""
_TURN_WORK = 200 * _ENTRY_WORK
"""The parts take turns at long runs of entries, so that they seldom share a directory."""
_LEAST_WORK = 1000 * _ENTRY_WORK
"""A smaller part would not repay the start of its `tar`."""


class _Draft:
    """A part in the making. Names are kept as their hashes, since each may have 4 KiB."""

    def __init__(self) -> None:
        self.stretches: Part = []
        self.work = 0
        self.folders: set[int] = set()

    def add(self, stretch: range) -> None:
        self.work += _ENTRY_WORK + len(stretch)
        if self.stretches and self.stretches[-1].stop == stretch.start:
            stretch = range(self.stretches.pop().start, stretch.stop)
        self.stretches.append(stretch)

    def enter(self, folder: bytes, listed: dict[int, range]) -> None:
        """Adds the entries of a folder and its parents, or `tar` would make up their modes."""
        if folder and hash(folder) not in self.folders:
            self.folders.add(hash(folder))
            self.enter(folder.rpartition(b"/")[0], listed)
            if stretch := listed.get(hash(folder)):
                self.add(stretch)


def divide(tar: Path) -> list[Part]:
    """Two parts of about equal work, or none if the tar is best unpacked whole. Blocks.

    Where order matters, entries are in one part: those of one name, and hard links to a file.
    """
    current, other = _Draft(), _Draft()
    draft_of: dict[int, _Draft] = {}
    listed: dict[int, range] = {}
    end = 0
    try:
        for stretch, name, original in _entries(tar):
            if current.work > other.work + _TURN_WORK:
                current, other = other, current
            folder, _, base = name.rpartition(b"/")
            if base:
                draft = draft_of[hash(name)] = draft_of.get(hash(original or name), current)
                draft.enter(folder, listed)
                draft.add(stretch)
            elif hash(folder) in current.folders or hash(folder) in other.folders:
                return []  # It is listed late or twice, so its mode would depend on a race.
            else:
                listed[hash(folder)] = stretch
                current.enter(folder, listed)
            end = stretch.stop
    except ValueError:
        return []
    if min(current.work, other.work) < _LEAST_WORK:
        return []
    return [[*draft.stretches, range(end, end + 2 * _BLOCK_BYTES)] for draft in (current, other)]


def read_part(file: BinaryIO, part: Part, chunk_bytes: int) -> Iterator[bytes]:
    """Yields a part's bytes, in chunks of at most twice `chunk_bytes`. Blocks."""
    pending = b""
    for stretch in part:
        file.seek(stretch.start)
        for offset in stretch[::chunk_bytes]:
            pending += file.read(min(chunk_bytes, stretch.stop - offset))
            if len(pending) >= chunk_bytes:
                yield pending
                pending = b""
    yield pending


def _entries(tar: Path) -> Iterator[tuple[range, bytes, bytes]]:
    """Yields each entry's stretch, its name and, for a hard link, the name of its file.

    A directory's name ends in a slash. It reads only the GNU format that vetting writes, and
    raises `ValueError` for any other.
    """
    start = end = 0
    long: dict[int, bytes] = {}
    with tar.open("rb") as file:
        while (header := file.read(_BLOCK_BYTES)) != _END:
            size, kind = int(header[124:135], 8), header[156]
            if header[257:265] != b"ustar  \0":
                raise ValueError("not a GNU tar")
            end += _BLOCK_BYTES + size + -size % _BLOCK_BYTES
            if kind in (_LONG_NAME, _LONG_LINK):
                long[kind] = file.read(size)
            elif kind in (_FILE, _HARD_LINK, _SYMLINK, _DIRECTORY):
                name = long.get(_LONG_NAME, header[:100])
                original = long.get(_LONG_LINK, header[157:257]) if kind == _HARD_LINK else b""
                yield range(start, end), name.rstrip(b"\0"), original.rstrip(b"\0")
                start, long = end, {}
            else:
                raise ValueError("an entry of an unknown type")
            file.seek(end)
