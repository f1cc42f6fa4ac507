"""Transfers that take a moment and touch nothing: no network, disk or thread."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path

from rep.executor.transfers.protocol import Fetched, Source

DURATION_S = 0.01
SIZE_BYTES = 1024 * 1024

# Nothing can exist under a device, so opening one of these by mistake fails.
_NOWHERE = Path("/dev/null")


class SimTransfers:
    def fetch(self, source: Source) -> AbstractAsyncContextManager[Fetched]:
        return _download(_NOWHERE / "archive.tar")

    def fetch_directory(self, source: Source) -> AbstractAsyncContextManager[Fetched]:
        return _download(_NOWHERE / "directory")

    def spool(self) -> AbstractAsyncContextManager[Path]:
        return nullcontext(_NOWHERE / "compressed0")

    async def upload(self, path: Path, url: str) -> int:
        await asyncio.sleep(DURATION_S)
        return SIZE_BYTES


@asynccontextmanager
async def _download(path: Path) -> AsyncIterator[Fetched]:
    await asyncio.sleep(DURATION_S)
    yield Fetched(path, SIZE_BYTES)
