"""A bounded number of threads for what blocks: the disk, and credential helpers."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

from rep.backends.protocol import BackendError, BackendUnavailableError

T = TypeVar("T")

CHUNK_BYTES = 256 * 1024
_MAX_THREADS = 64


class Threads:
    """Runs blocking calls, each in a thread of its own, so that an idle cell keeps none."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_MAX_THREADS)
        self._running: set[asyncio.Future[Any]] = set()
        self._closed = False

    async def run(self, work: Callable[[], T]) -> T:
        """Runs `work`. Once begun it goes on, and keeps its slot, even if this is cancelled."""
        await self._slots.acquire()
        if self._closed:
            self._slots.release()
            raise BackendUnavailableError("the Docker backend is closed")
        thread = ThreadPoolExecutor(1, "docker")
        outcome = asyncio.get_running_loop().run_in_executor(thread, work)
        thread.shutdown(wait=False)
        self._running.add(outcome)
        outcome.add_done_callback(self._finished)
        await asyncio.wait([outcome])
        return outcome.result()

    async def disk(self, work: Callable[[], T]) -> T:
        try:
            return await self.run(work)
        except OSError as error:
            raise BackendError(f"the agent's disk: {error}") from error

    @asynccontextmanager
    async def open(self, path: Path, mode: Literal["rb", "wb"]) -> AsyncIterator[BinaryIO]:
        file: BinaryIO = await self.disk(lambda: path.open(mode))
        try:
            yield file
        finally:
            await self.disk(file.close)

    async def chunks(self, file: BinaryIO) -> AsyncIterator[bytes]:
        while chunk := await self.disk(lambda: file.read(CHUNK_BYTES)):
            yield chunk

    async def close(self) -> None:
        self._closed = True
        if self._running:
            await asyncio.wait(self._running)

    def _finished(self, outcome: asyncio.Future[Any]) -> None:
        outcome.exception()  # Marks it as seen, in case the caller has gone.
        self._running.discard(outcome)
        self._slots.release()
