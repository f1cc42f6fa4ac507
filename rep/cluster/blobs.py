"""The blob store: users' directories on their way in, and uploads on their way out."""

import asyncio
import hashlib
import itertools
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from rep.base.clock import Clock, ticks
from rep.base.errors import RepError
from rep.model.api import BLOB_URL, Blob
from rep.store.protocol import StoreError

MAX_BLOB_BYTES = 2 * 2**30
MAX_TOTAL_BYTES = 20 * 2**30
MAX_BLOBS = 100_000
KEEP_UNUSED_NS = 3600 * 10**9

_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,199}")
_DIGEST = re.compile(r"sha256-([0-9a-f]{64})")
_ADDRESSED = re.compile(r"(?:sha256|tree|kept)-[0-9a-f]+")
_ETAG_DIGITS = 32
_BLOCK_BYTES = 2**20
_SWEEP_INTERVAL_S = 300


class BadBlobError(RepError):
    """A blob's name is malformed, or names other content."""


class BlobTooLargeError(RepError):
    def __init__(self) -> None:
        super().__init__(f"a blob may have at most {MAX_BLOB_BYTES // 2**20} MiB")


class BlobStore:
    """Keeps each blob as a file `NAME.ETAG`, within limits on size and number."""

    def __init__(self, directory: Path, clock: Clock) -> None:
        """Loads the blobs in `directory`. Blocks."""
        self.blobs: dict[str, Blob] = {}
        self._directory = directory
        self._clock = clock
        self._used_at_ns: dict[str, int] = {}
        self._stored_bytes = self._arriving_bytes = 0
        self._numbers = itertools.count()
        self._lock = asyncio.Lock()
        with _storing():
            shutil.rmtree(directory / "arriving", ignore_errors=True)
            (directory / "arriving").mkdir(parents=True)
            files = [(path.stat(), path) for path in directory.glob("*.*") if path.is_file()]
            for status, path in sorted(files, key=lambda pair: pair[0].st_mtime_ns):
                if old := self.blobs.get(path.stem):  # A crash came amid its replacement.
                    self.path(old).unlink()
                self._note(path, status)

    def find(self, name: str) -> Blob | None:
        """Looks a blob up. That counts as a use, so the sweep spares it for another hour."""
        if name not in self.blobs:
            return None
        self._used_at_ns[name] = self._clock()
        return self.blobs[name]

    def path(self, blob: Blob) -> Path:
        return self._directory / f"{blob.name}.{blob.etag}"

    async def put(self, name: str, chunks: AsyncIterator[bytes], *, size_bytes: int | None) -> Blob:
        """Stores a blob, whole or not at all. It is on disk when this returns."""
        if not _NAME.fullmatch(name):
            raise BadBlobError("a blob's name is up to 200 letters, digits, `.`, `-` and `_`")
        self._check_room(name, size_bytes or 0, size_bytes or 0)
        partial = self._next_partial()
        try:
            digest = await self._receive(name, chunks, partial)
            if (named := _DIGEST.fullmatch(name)) and named[1] != digest:
                raise BadBlobError(f"the content's name is sha256-{digest}")
            path = self._directory / f"{name}.{digest[:_ETAG_DIGITS]}"
            async with self._lock:
                old = self.blobs.get(name)
                blob = self._note(path, await asyncio.to_thread(self._publish, partial, path))
                if old and old.etag != blob.etag:
                    await self._unlink(old)
                return blob
        finally:
            await asyncio.to_thread(partial.unlink, missing_ok=True)

    async def freeze(self, name: str, etag: str) -> Blob | None:
        """Gives a blob's content a name that no upload overwrites. None if it has changed."""
        copy = f"kept-{etag}"
        async with self._lock:
            if copy not in self.blobs and (blob := self.blobs.get(name)) and blob.etag == etag:
                self._check_room(copy, blob.size, blob.size)
                link, path = self._next_partial(), self._directory / f"{copy}.{etag}"
                with _storing():
                    await asyncio.to_thread(link.hardlink_to, self.path(blob))
                self._note(path, await asyncio.to_thread(self._publish, link, path))
            return self.find(copy)

    async def delete(self, name: str) -> None:
        async with self._lock:
            if blob := self.blobs.pop(name, None):
                del self._used_at_ns[name]
                self._stored_bytes -= blob.size
                await self._unlink(blob)

    async def sweep_for_ever(self, definitions: Callable[[], Iterable[object]]) -> None:
        async for _ in ticks(_SWEEP_INTERVAL_S):
            with suppress(StoreError):
                await self.sweep(definitions())

    async def sweep(self, definitions: Iterable[object]) -> None:
        """Deletes the blobs that no definition names, and nobody has used for an hour.

        Only those that are named by their content go, as their owner can send them again.
        """
        if not (addressed := list(filter(_ADDRESSED.fullmatch, self.blobs))):
            return
        for name in await asyncio.to_thread(_addresses_in, list(definitions)):
            self.find(name)
        for name in addressed:
            if self._clock() - self._used_at_ns.get(name, 0) > KEEP_UNUSED_NS:
                await self.delete(name)

    async def _receive(self, name: str, chunks: AsyncIterator[bytes], into: Path) -> str:
        """Writes the chunks to a file, and gives their SHA-256."""
        digest, size_bytes, block = hashlib.sha256(), 0, bytearray()

        def write(file: BinaryIO, *, last: bool) -> None:
            with _storing():
                digest.update(block)
                file.write(block)
                file.flush()
                if last:
                    os.fsync(file.fileno())

        with _storing():
            file = await asyncio.to_thread(into.open, "wb")
        try:
            async for chunk in chunks:
                size_bytes += len(chunk)
                self._arriving_bytes += len(chunk)
                block += chunk
                if len(block) >= _BLOCK_BYTES:
                    self._check_room(name, size_bytes, 0)
                    await asyncio.to_thread(write, file, last=False)
                    block = bytearray()
            self._check_room(name, size_bytes, 0)
            await asyncio.to_thread(write, file, last=True)
            return digest.hexdigest()
        finally:
            self._arriving_bytes -= size_bytes
            with suppress(OSError):
                await asyncio.to_thread(file.close)

    def _next_partial(self) -> Path:
        return self._directory / "arriving" / str(next(self._numbers))

    def _check_room(self, name: str, size_bytes: int, to_come_bytes: int) -> None:
        if size_bytes > MAX_BLOB_BYTES:
            raise BlobTooLargeError
        old = self.blobs.get(name)
        total_bytes = self._stored_bytes + self._arriving_bytes + to_come_bytes
        if total_bytes - (old.size if old else 0) > MAX_TOTAL_BYTES or (
            not old and len(self.blobs) >= MAX_BLOBS
        ):
            raise StoreError(
                f"the blob store is at its limit of {MAX_TOTAL_BYTES // 2**20} MiB or "
                f"{MAX_BLOBS} blobs; remove some with `rep blobs rm`"
            )

    def _publish(self, partial: Path, path: Path) -> os.stat_result:
        with _storing():
            partial.replace(path)
            directory = os.open(self._directory, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
            return path.stat()

    def _note(self, path: Path, status: os.stat_result) -> Blob:
        name, old = path.stem, self.blobs.get(path.stem)
        self._stored_bytes += status.st_size - (old.size if old else 0)
        self._used_at_ns[name] = self._clock()
        self.blobs[name] = Blob(
            name=name,
            size=status.st_size,
            etag=path.suffix[1:],
            modified_at=status.st_mtime_ns,
            url=BLOB_URL + name,
        )
        return self.blobs[name]

    async def _unlink(self, blob: Blob) -> None:
        with _storing():
            await asyncio.to_thread(self.path(blob).unlink, missing_ok=True)


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot use the blob store: {error.strerror}") from error


def _addresses_in(definitions: list[object]) -> set[str]:
    texts = (str(msgspec.to_builtins(each)) for each in definitions)
    return {name for text in texts for name in _ADDRESSED.findall(text)}
