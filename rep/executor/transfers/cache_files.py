"""The download cache on disk. Everything here blocks.

An entry is a directory `rep-cache-<32 hex digits>` that holds `content`, a tar or a tree, and
`record.json`. The record is renamed into place last and removed first, so an entry that has one
is whole. Its modification time is the entry's last use.
"""

import os
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from rep.executor.transfers import disk
from rep.executor.transfers.checksum import Checksum

_OURS = re.compile("rep-cache-[0-9a-f]{32}")


class Label(msgspec.Struct, frozen=True, kw_only=True):
    """What was downloaded. Keys and URLs are stored as digests, since either may hold a secret."""

    key: str
    resource: str
    checksum: Checksum | None
    validators: Mapping[str, str]


class Extent(msgspec.Struct, frozen=True):
    """The size of an entry's content, by which a later look finds that some is missing."""

    size_bytes: int
    entries: int


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `record.json`."""

    format: Literal[1]
    label: Label
    extent: Extent


@dataclass(frozen=True, slots=True)
class EntryFiles:
    """The directory of one entry."""

    directory: Path

    @classmethod
    def new(cls, root: Path) -> "EntryFiles":
        return cls(root / f"rep-cache-{uuid.uuid4().hex}")

    @property
    def content(self) -> Path:
        return self.directory / "content"

    @property
    def _record(self) -> Path:
        return self.directory / "record.json"

    def commit(self, label: Label, checkpoint: disk.Checkpoint) -> Record:
        """Writes the record, which marks the entry as whole."""
        record = Record(format=1, label=label, extent=_measure(self.content, checkpoint))
        draft = self._record.with_suffix(".tmp")
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(self._record)
        return record

    def read(self, checkpoint: disk.Checkpoint) -> Record | None:
        """The record. None if it cannot be read, or the content is no longer all there."""
        with suppress(OSError, ValueError, msgspec.MsgspecError):
            record = msgspec.json.decode(self._record.read_bytes(), type=Record)
            if record.extent == _measure(self.content, checkpoint):
                return record
        return None

    def touch(self) -> None:
        with suppress(OSError):
            os.utime(self._record)

    def last_use_ns(self) -> int:
        return self._record.stat().st_mtime_ns

    def disown(self) -> None:
        """Removes the record. The content stays for its present users, or until the next start."""
        disk.remove(self._record)

    def remove(self) -> None:
        self.disown()
        disk.remove(self.directory)


def load(root: Path, checkpoint: disk.Checkpoint) -> list[tuple[EntryFiles, Record | None]]:
    """Every entry, least recently used first. One with no record may still be mounted."""
    ours = (path for path in root.iterdir() if _OURS.fullmatch(path.name))
    entries = (EntryFiles(path) for path in ours if not path.is_symlink())
    found = [(files, files.read(checkpoint)) for files in entries]
    return sorted(found, key=lambda pair: pair[0].last_use_ns() if pair[1] else 0)


def _measure(content: Path, checkpoint: disk.Checkpoint) -> Extent:
    if not content.is_dir():
        return Extent(content.stat().st_size, 1)
    size_bytes, entries, pending = 0, 1, [str(content)]
    while pending:
        with os.scandir(pending.pop()) as children:
            for child in children:
                checkpoint()
                entries += 1
                if child.is_dir(follow_symlinks=False):
                    pending.append(child.path)
                else:
                    size_bytes += child.stat(follow_symlinks=False).st_size
    return Extent(size_bytes, entries)
