"""The rules that keep an archive inside its target. No I/O: they run on a model of its tree.

A symlink may lead anywhere, because it is followed only in the container. No entry may be
written through one.
"""

import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from rep.executor.transfers.archive.entry import (
    MAX_DEPTH,
    MAX_INDEX_BYTES,
    MAX_NAME_BYTES,
    MAX_PATH_BYTES,
    Entry,
    Kind,
    check_entries,
    encode,
    refused,
    too_large,
)

_LATEST_MTIME = 2**32 - 1


def vet(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Gives the entries to keep, normalised."""
    tree = _Tree()
    for count, entry in enumerate(entries, 1):
        check_entries(count)
        if entry.kind is not Kind.SPECIAL and (kept := tree.add(_normalise(entry))):
            yield kept


def _normalise(entry: Entry) -> Entry:
    name = _relative(entry.name)
    link = entry.link if entry.kind in (Kind.SYMLINK, Kind.HARD_LINK) else ""
    if _leaves(name):
        raise refused(entry.name, "is outside the target")
    if "\0" in name + link:
        raise refused(entry.name, "has a NUL in its name or link")
    written = encode(f"{name}/" if entry.kind is Kind.DIRECTORY else name)
    if max(len(written), len(encode(link))) > MAX_PATH_BYTES:
        raise refused(
            entry.name, f"has a path or link that is too long: over {MAX_PATH_BYTES} bytes"
        )
    if len(written) > MAX_NAME_BYTES and max(map(len, written.split(b"/"))) > MAX_NAME_BYTES:
        raise refused(entry.name, f"has a name that is too long: over {MAX_NAME_BYTES} bytes")
    if name.count("/") >= MAX_DEPTH:
        raise refused(entry.name, f"is more than {MAX_DEPTH} directories deep")
    if entry.kind is Kind.SYMLINK and not link:
        raise refused(entry.name, "is a symlink to nothing")
    if entry.kind is Kind.HARD_LINK and _leaves(link := _relative(link)):
        raise refused(entry.name, "is a hard link to outside the target")
    # An ordinary user can fill only a directory that they may write to.
    mode = entry.mode & 0o777 | (0o700 if entry.kind is Kind.DIRECTORY else 0)
    mtime = min(max(entry.mtime, 0), _LATEST_MTIME)
    return replace(entry, name=name, link=link, mode=mode, mtime=mtime)


def _relative(path: str) -> str:
    """Normalises a path. As for `tar` and `unzip`, an absolute one starts at the target."""
    return posixpath.normpath(path.lstrip("/"))


def _leaves(normalised: str) -> bool:
    """Whether a path leads out of the target directory."""
    return normalised.partition("/")[0] == ".."


@dataclass(slots=True, eq=False)
class _Directory:
    children: "dict[str, _Directory | _Symlink | _File]" = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class _Symlink:
    target: str


@dataclass(slots=True, eq=False)
class _File:
    """A regular file. Hard links to it share the object."""


class _Tree:
    """A model of the directories, files and symlinks that the entries so far would make."""

    def __init__(self) -> None:
        self._root = _Directory()
        self._last_parent = "", self._root
        """Most entries are in the same directory as the one before."""
        self._nodes = 0
        self._index_bytes = 0

    def add(self, entry: Entry) -> Entry | None:
        """Adds an entry, or refuses it. Gives what to write for it, if anything."""
        if entry.name == ".":
            if entry.kind is not Kind.DIRECTORY:
                raise refused(entry.name, "would replace the target")
            return None  # The target's own mode is not the archive's business.
        folder, _, base = entry.name.rpartition("/")
        if folder != self._last_parent[0]:
            self._last_parent = folder, self._make_parents(entry.name)
        parent = self._last_parent[1]
        file = _File()
        if entry.kind is Kind.HARD_LINK:
            match self._find(entry.link):
                case _File() as original:
                    file = original
                case _Symlink(target=target):
                    entry = replace(entry, kind=Kind.SYMLINK, link=target)
                case _:
                    raise refused(entry.name, "is a hard link to no earlier file")

        match entry.kind, parent.children.get(base):
            case Kind.DIRECTORY, None:
                self._insert(parent, base, _Directory())
            case Kind.SYMLINK, None:
                self._index_bytes += len(entry.name) + len(entry.link)
                self._insert(parent, base, _Symlink(entry.link))
            case _, None:
                self._insert(parent, base, file)
            case Kind.DIRECTORY, _Directory():
                pass
            case Kind.FILE, _File():
                parent.children[base] = file  # Appended again: the later one wins.
            case Kind.HARD_LINK, existing if existing is file:
                return None
            case Kind.SYMLINK, _Symlink(target=target) if target == entry.link:
                return None
            case _, _Symlink():
                raise refused(entry.name, "would be written through a symlink")
            case _:
                raise refused(entry.name, "conflicts with an earlier entry")
        return entry

    def _make_parents(self, name: str) -> _Directory:
        directory = self._root
        for part in name.split("/")[:-1]:
            if part not in directory.children:
                self._insert(directory, part, _Directory())
            match directory.children[part]:
                case _Directory() as child:
                    directory = child
                case _Symlink():
                    raise refused(name, "would be written through a symlink")
                case _File():
                    raise refused(name, "conflicts with an earlier entry")
        return directory

    def _insert(self, parent: _Directory, name: str, node: _Directory | _Symlink | _File) -> None:
        parent.children[name] = node
        self._nodes += 1  # Unlike the count of entries, this sees the directories they imply.
        self._index_bytes += len(name)
        check_entries(self._nodes)
        if self._index_bytes > MAX_INDEX_BYTES:
            raise too_large(f"more than {MAX_INDEX_BYTES} bytes of names")

    def _find(self, name: str) -> _Directory | _Symlink | _File | None:
        node: _Directory | _Symlink | _File | None = self._root
        for part in name.split("/"):
            node = node.children.get(part) if isinstance(node, _Directory) else None
        return node
