"""Transfers that take a moment and touch nothing: no network, disk or thread."""

import asyncio
import itertools
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path

from rep.executor.transfers.protocol import Fetched, Source, TransferError
from rep.lager.logger import Logger

DURATION_S = 0.01
SIZE_BYTES = 1024 * 1024

# Nothing can exist under a device, so opening one of these by mistake fails.
_NOWHERE = Path("/dev/null")
_INVALID_HOST = re.compile(r"\w+://[^/]*\.invalid(:\d+)?(/|$)")


class SimTransfers:
    """A download from a host under `.invalid` fails, as it would anywhere."""

    def __init__(self, uploader_log: Logger) -> None:
        self._log = uploader_log
        self._numbers = itertools.count()

    def fetch(self, source: Source) -> AbstractAsyncContextManager[Fetched]:
        return _download(source, _NOWHERE / "archive.tar")

    def fetch_directory(self, source: Source) -> AbstractAsyncContextManager[Fetched]:
        return _download(source, _NOWHERE / "directory")

    def hold_directory(self, path: Path) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def sweep(self) -> None:
        pass

    def spool(self) -> AbstractAsyncContextManager[Path]:
        return nullcontext(_NOWHERE / f"compressed{next(self._numbers)}")

    async def upload(self, path: Path, url: str) -> int:
        data = {"attempt": 0, "fileLocation": str(path)}
        self._log.info("uploading", data)
        await asyncio.sleep(DURATION_S)
        self._log.info("succeeded-uploading", data)
        return SIZE_BYTES


@asynccontextmanager
async def _download(source: Source, path: Path) -> AsyncIterator[Fetched]:
    await asyncio.sleep(DURATION_S)
    if _INVALID_HOST.match(source.url):
        raise TransferError("Download failed: no such host")
    yield Fetched(path, SIZE_BYTES)
