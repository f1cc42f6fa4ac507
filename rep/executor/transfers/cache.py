"""The download cache: who uses which entry, and which goes next. An entry never changes."""

import asyncio
import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from rep.executor.transfers import disk
from rep.executor.transfers.cache_files import EntryFiles, Label, Record, load
from rep.executor.transfers.protocol import TransferError

Build = Callable[[Path, disk.Checkpoint], None]
"""Makes a file or a tree at the path. Blocks."""


@dataclass(slots=True, eq=False)
class CacheEntry:
    """One download in the cache, and the number of its users."""

    files: EntryFiles
    record: Record | None
    """None if it cannot be used again. It then does not count towards the cache's size."""
    users: int = 0

    @property
    def label(self) -> Label | None:
        return self.record.label if self.record else None

    @property
    def key(self) -> str:
        return self.record.label.key if self.record else ""

    @property
    def size_bytes(self) -> int:
        return self.record.extent.size_bytes if self.record else 0


class Cache:
    """Keeps downloads by key, within a size. Hold the key's `lock` around `find` and `add`."""

    def __init__(self, root: Path, *, max_size_bytes: int, min_free_bytes: int = 0) -> None:
        """It also evicts until its disk has `min_free_bytes` free."""
        self._min_free_bytes = min_free_bytes
        self._root = root
        self._max_size_bytes = max_size_bytes
        self._current: dict[str, CacheEntry] = {}  # By key, least recently used first.
        self._retired: set[CacheEntry] = set()  # Each goes when its last user lets go.
        self._inherited: list[CacheEntry] = []  # Each counts an earlier process as a user.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._root_fd: int | None = None

    async def open(self) -> None:
        """Locks the directory and loads its entries. None is removed until `release_inherited`."""
        await disk.run(self._take_root)
        for files, record in await disk.run_stoppable(partial(load, self._root)):
            self._inherited.append(CacheEntry(files, record, users=1))
            self._insert(self._inherited[-1])

    async def release_inherited(self) -> None:
        """Lets the entries of an earlier process be evicted, unless they are held by now."""
        while self._inherited:
            self._inherited.pop().users -= 1
        await self._sweep()

    def close(self) -> None:
        if self._root_fd is not None:
            os.close(self._root_fd)
            self._root_fd = None

    def lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    @asynccontextmanager
    async def find(self, key: str) -> AsyncIterator[CacheEntry | None]:
        """The key's entry, in use, if it has one and nobody has deleted its files."""
        if entry := self._current.get(key):
            async with self.use(entry):
                if await disk.run_stoppable(entry.files.read):
                    yield entry
                    return
                await self.retire(entry)
        yield None

    @asynccontextmanager
    async def add(self, label: Label | None, build: Build) -> AsyncIterator[CacheEntry]:
        """A new entry, in use. It replaces the key's last one only once it is whole."""
        files = EntryFiles.new(self._root)

        def make(checkpoint: disk.Checkpoint) -> Record | None:
            files.directory.mkdir(parents=True)
            build(files.content, checkpoint)
            return files.commit(label, checkpoint) if label else None

        try:
            entry = CacheEntry(files, await disk.run_stoppable(make))
        except BaseException:
            await disk.run(files.remove)
            raise
        replaced = self._insert(entry)
        async with self.use(entry):
            if replaced:
                await self.retire(replaced)
            await self._sweep()
            yield entry

    @asynccontextmanager
    async def use(self, entry: CacheEntry) -> AsyncIterator[CacheEntry]:
        """Keeps an entry from being removed while the context lasts."""
        entry.users += 1
        try:
            yield entry
        finally:
            entry.users -= 1
            await self._sweep()

    @asynccontextmanager
    async def hold(self, content: Path) -> AsyncIterator[None]:
        """Like `use`, for the entry whose content is at this path, if there is one."""
        # By name, since the cache's own path may be spelt otherwise after a restart.
        entries = (*self._current.values(), *self._retired)
        entry = next((e for e in entries if e.files.directory.name == content.parent.name), None)
        async with self.use(entry) if entry else nullcontext():
            yield

    async def touch(self, entry: CacheEntry) -> None:
        """Makes a current entry the most recently used."""
        self._current[entry.key] = self._current.pop(entry.key)
        await disk.run(entry.files.touch)

    async def retire(self, entry: CacheEntry) -> None:
        """Takes an entry out of use. Its files go when its last user lets go."""
        if self._current.get(entry.key) is entry:
            self._retired.add(self._current.pop(entry.key))
        await disk.run(entry.files.disown)

    def _take_root(self) -> None:
        # A second cell would evict entries that this one's containers have mounted.
        self._root.mkdir(parents=True, exist_ok=True)
        self._root_fd = os.open(self._root, os.O_RDONLY)
        try:
            fcntl.flock(self._root_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TransferError(f"cache_path {self._root} is in use by another cell") from None

    def _insert(self, entry: CacheEntry) -> CacheEntry | None:
        """Adds an entry, and gives the one that it replaces."""
        if replaced := self._current.pop(entry.key, None):
            self._retired.add(replaced)
        if not entry.record or entry.size_bytes > self._max_size_bytes:
            self._retired.add(entry)
        else:
            self._current[entry.key] = entry
        return replaced

    def _lacking_bytes(self) -> int:
        """How far the disk is from having `min_free_bytes` free. Blocks."""
        try:
            return self._min_free_bytes - shutil.disk_usage(self._root).free
        except OSError:  # Someone has deleted the cache, so there is nothing to evict.
            return 0

    async def _sweep(self) -> None:
        """Removes what nobody uses, if it is retired or room is needed."""
        lacking = await disk.run(self._lacking_bytes) if self._min_free_bytes else 0
        if self._root_fd is None:  # Closed: containers may live on, and the next process sweeps.
            return
        doomed = [entry for entry in self._retired if not entry.users]
        self._retired.difference_update(doomed)
        # No eviction could make room for an entry larger than the cache, so it causes none.
        sizes = (entry.size_bytes for entry in (*self._current.values(), *self._retired))
        excess = sum(size for size in sizes if size <= self._max_size_bytes) - self._max_size_bytes
        excess = max(excess, lacking - sum(entry.size_bytes for entry in doomed))
        for key, entry in list(self._current.items()):
            if excess > 0 and not entry.users:
                doomed.append(self._current.pop(key))
                excess -= entry.size_bytes
        if doomed:
            await disk.run(partial(_remove, doomed))


def _remove(entries: list[CacheEntry]) -> None:
    for entry in entries:
        entry.files.remove()
