"""Transfers that take a moment and touch nothing: no network, disk or thread."""

import asyncio
import itertools
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

from rep.base.retry import retry
from rep.executor.transfers.download_log import DownloadLog
from rep.executor.transfers.protocol import Fetched, Source, TransferError
from rep.lager.logger import MUTED, Logger
from rep.model.profile import FaultKind, Profile, Spread

SIZE_BYTES = 1024 * 1024

# Nothing can exist under a device, so opening one of these by mistake fails.
_NOWHERE = Path("/dev/null")
_ARCHIVE, _DIRECTORY = _NOWHERE / "archive.tar", _NOWHERE / "directory"
_INVALID_HOST = re.compile(r"\w+://[^/]*\.invalid(:\d+)?(/|$)")
_HOST = re.compile(r"(?:\w+://)?(?:[^/@]*@)?([^/?#]*)")
_DOWNLOAD_PAUSES_S = (0.5, 1, 2)
_UPLOAD_PAUSES_S = (0, 0)


class Conditions(Protocol):
    """What transfers need of the simulated machine: its delays and its failures."""

    profile: Profile

    async def spend(self, spread: Spread) -> None: ...

    def fails(self, chance: float, fault: FaultKind | None = None) -> bool: ...


class SimTransfers:
    """Simulated `Transfers`. A download from a host under `.invalid` fails, as anywhere."""

    def __init__(self, uploader_log: Logger, machine: Conditions, *, in_full: bool = False) -> None:
        """With `in_full` they are retried and cached, as real ones are. Else each is one try."""
        self._machine = machine
        self._log = uploader_log
        self._in_full = in_full
        self._numbers = itertools.count()
        self._cached: set[tuple[str, Path]] = set()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def fetch(self, source: Source, logger: Logger = MUTED) -> AbstractAsyncContextManager[Fetched]:
        return self._fetch(source, _ARCHIVE, logger)

    def fetch_directory(
        self, source: Source, logger: Logger = MUTED
    ) -> AbstractAsyncContextManager[Fetched]:
        return self._fetch(source, _DIRECTORY, logger)

    def hold_directory(self, path: Path) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def sweep(self) -> None:
        pass

    def spool(self) -> AbstractAsyncContextManager[Path]:
        return nullcontext(_NOWHERE / f"compressed{next(self._numbers)}")

    async def upload(self, path: Path, url: str) -> int:
        log, attempts = self._log.with_data({"fileLocation": str(path)}), itertools.count()
        if not self._in_full:
            return await self._upload(log, 0)
        try:
            return await retry(
                lambda: self._upload(log, next(attempts)), on=TransferError, pauses=_UPLOAD_PAUSES_S
            )
        except TransferError as error:
            log.error("failed-all-upload-attempts", error)
            raise

    async def _upload(self, log: Logger, attempt: int) -> int:
        machine, data = self._machine, {"attempt": attempt}
        log.info("uploading", data)
        await machine.spend(machine.profile.durations.upload)
        if machine.fails(machine.profile.failures.upload):
            error = TransferError("Upload failed: Status code 503")
            log.error("failed-uploading", error, data)
            raise error
        log.info("succeeded-uploading", data)
        return SIZE_BYTES

    @asynccontextmanager
    async def _fetch(self, source: Source, path: Path, logger: Logger) -> AsyncIterator[Fetched]:
        log = DownloadLog(logger, source.cache_key, directory=path is _DIRECTORY)
        is_cached = False
        if self._in_full and source.cache_key:
            is_cached = await self._through_cache(source, path, log)
        elif self._in_full or not log.muted:
            await self._download(source, path, log, is_cached=False)
        else:  # No retry and no line: a fleet makes millions of these, and pays for every call.
            await self._attempt(source, log)
        yield Fetched(path, 0 if is_cached else SIZE_BYTES, SIZE_BYTES)

    async def _through_cache(self, source: Source, path: Path, log: DownloadLog) -> bool:
        """Downloads a file that has a cache key, and gives whether the cache had it."""
        async with log.holding(self._locks.setdefault(source.cache_key, asyncio.Lock())):
            with log.looking_up():
                is_cached = (source.cache_key, path) in self._cached
            await self._download(source, path, log, is_cached=is_cached)
            if is_cached:
                log.found_in_cache()
            else:
                with log.adding(path, SIZE_BYTES):
                    self._cached.add((source.cache_key, path))
        return is_cached

    async def _download(
        self, source: Source, path: Path, log: DownloadLog, *, is_cached: bool
    ) -> None:
        """Asks for the file, and saves it unless the cache's copy will do."""

        async def attempt() -> None:
            with log.attempting():
                await self._attempt(source, log)
                if not is_cached:
                    log.saved(path, SIZE_BYTES)

        with log.transferring(_HOST.findall(source.url)[0]):
            pauses = _DOWNLOAD_PAUSES_S if self._in_full else ()
            await retry(attempt, on=TransferError, pauses=pauses)

    async def _attempt(self, source: Source, log: DownloadLog) -> None:
        machine = self._machine
        await machine.spend(machine.profile.durations.download)
        if _INVALID_HOST.match(source.url):
            raise TransferError("Download failed: no such host")
        log.answered()
        if machine.fails(machine.profile.failures.download, "fail-downloads"):
            raise TransferError("Download failed: Status code 503")
