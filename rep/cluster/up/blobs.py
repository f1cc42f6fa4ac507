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
# Also keeps aiohttp from serving the blob NAME.gz in place of NAME.
_SUFFIX = ".blob"
_BLOCK_BYTES = 2**20
_SWEEP_INTERVAL_S = 300


class BadBlobError(RepError):
    pass


class BlobTooLargeError(RepError):
    def __init__(self) -> None:
        super().__init__(f"a blob may have at most {MAX_BLOB_BYTES // 2**20} MiB")


class BlobStore:
    def __init__(self, directory: Path, clock: Clock) -> None:
        """Blocks."""
        self.blobs: dict[str, Blob] = {}
        self._directory = directory
        self._clock = clock
        self._used_at_ns: dict[str, int] = {}
        self._arriving_bytes = 0
        self._numbers = itertools.count()
        self._turn = asyncio.Lock()
        with _storing():
            shutil.rmtree(directory / "arriving", ignore_errors=True)
            (directory / "arriving").mkdir(parents=True)
            for path in directory.glob(f"*{_SUFFIX}"):
                self._note(path.stem, path.stat())

    def find(self, name: str) -> Path | None:
        """Whoever asks may be about to use it, so it is kept for another hour."""
        if name not in self.blobs:
            return None
        self._used_at_ns[name] = self._clock()
        return self._path(name)

    async def put(self, name: str, chunks: AsyncIterator[bytes], *, size_bytes: int | None) -> Blob:
        """Whole or not at all, and on disk when it returns."""
        if not _NAME.fullmatch(name):
            raise BadBlobError("a blob's name is up to 200 letters, digits, `.`, `-` and `_`")
        self._check_room(name, size_bytes or 0, size_bytes or 0)
        partial = self._directory / "arriving" / str(next(self._numbers))
        try:
            digest = await self._receive(name, chunks, partial)
            if (named := _DIGEST.fullmatch(name)) and named[1] != digest:
                raise BadBlobError(f"the content's name is sha256-{digest}")
            async with self._turn:
                return self._note(name, await asyncio.to_thread(self._publish, partial, name))
        finally:
            await asyncio.to_thread(partial.unlink, missing_ok=True)

    async def delete(self, name: str) -> None:
        async with self._turn:
            self.blobs.pop(name, None)
            self._used_at_ns.pop(name, None)
            with _storing():
                await asyncio.to_thread(self._path(name).unlink, missing_ok=True)

    async def sweep_for_ever(self, definitions: Callable[[], Iterable[object]]) -> None:
        async for _ in ticks(_SWEEP_INTERVAL_S):
            with suppress(StoreError):
                await self.sweep(definitions())

    async def sweep(self, definitions: Iterable[object]) -> None:
        """Only of blobs that are named by their content: their owner can send them again."""
        if not (addressed := list(filter(_DIGEST.fullmatch, self.blobs))):
            return
        for digest in await asyncio.to_thread(_digests_in, list(definitions)):
            self.find(f"sha256-{digest}")
        for name in addressed:
            if self._clock() - self._used_at_ns.get(name, 0) > KEEP_UNUSED_NS:
                await self.delete(name)

    async def _receive(self, name: str, chunks: AsyncIterator[bytes], into: Path) -> str:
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

    def _check_room(self, name: str, size_bytes: int, to_come_bytes: int) -> None:
        if size_bytes > MAX_BLOB_BYTES:
            raise BlobTooLargeError
        others = [blob.size for blob in self.blobs.values() if blob.name != name]
        total_bytes = sum(others) + self._arriving_bytes + to_come_bytes
        if total_bytes > MAX_TOTAL_BYTES or len(others) >= MAX_BLOBS:
            raise StoreError(
                f"the blob store is at its limit of {MAX_TOTAL_BYTES // 2**20} MiB or "
                f"{MAX_BLOBS} blobs; remove some with DELETE /api/blobs/NAME"
            )

    def _publish(self, partial: Path, name: str) -> os.stat_result:
        with _storing():
            path = partial.replace(self._path(name))
            directory = os.open(self._directory, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
            return path.stat()

    def _note(self, name: str, status: os.stat_result) -> Blob:
        self._used_at_ns[name] = self._clock()
        self.blobs[name] = Blob(
            name=name, size=status.st_size, modified_at=status.st_mtime_ns, url=BLOB_URL + name
        )
        return self.blobs[name]

    def _path(self, name: str) -> Path:
        return self._directory / f"{name}{_SUFFIX}"


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot use the blob store: {error.strerror}") from error


def _digests_in(definitions: list[object]) -> set[str]:
    texts = (msgspec.to_builtins(each) for each in definitions)
    return {digest for text in texts for digest in _DIGEST.findall(str(text))}
