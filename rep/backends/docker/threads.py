"""A bounded pool for what blocks: the SDK's calls and the disk."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import BinaryIO, Literal, TypeVar

from rep.backends.protocol import BackendError, BackendUnavailableError

T = TypeVar("T")

CHUNK_BYTES = 256 * 1024
_MAX_THREADS = 12


class Threads:
    def __init__(self) -> None:
        self._threads: list[threading.Thread] = []
        self._pool = ThreadPoolExecutor(
            _MAX_THREADS, "docker", lambda: self._threads.append(threading.current_thread())
        )

    async def run(self, work: Callable[[], T]) -> T:
        """Work that has begun goes on when the caller is cancelled."""
        try:
            future = self._pool.submit(work)
        except RuntimeError as error:
            raise BackendUnavailableError("the Docker backend is closed") from error
        return await asyncio.wrap_future(future)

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
        self._pool.shutdown(wait=False)
        # Joining would block the loop, and joining from a thread would leave that one.
        while any(thread.is_alive() for thread in self._threads):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
