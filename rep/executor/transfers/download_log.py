"""The log lines of one download. The real transfers and the simulated ones both write them."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from pathlib import Path

from rep.base.clock import elapsed_ns, monotonic_s
from rep.executor.transfers.protocol import TransferError
from rep.lager.logger import Logger


def logged_key(cache_key: str) -> str:
    """A cache key as Diego's cache names it."""
    return hashlib.md5(cache_key.encode(errors="replace"), usedforsecurity=False).hexdigest()


class DownloadLog:
    """Wraps each phase of a download in its lines. A phase's session is numbered when it begins."""

    def __init__(self, logger: Logger, cache_key: str, *, directory: bool) -> None:
        self._logger = self._transfer = logger.session("downloader")
        self.muted = self._logger.muted
        self._key = "" if self.muted else logged_key(cache_key)
        self._directory = directory
        self._attempts = 0
        self._since_s = 0.0

    @asynccontextmanager
    async def holding(self, lock: asyncio.Lock) -> AsyncIterator[None]:
        """Holds the lock that lets one download of a cache key run at a time."""
        logger = self._logger.session("acquire-rate-limiter", {"cache-key": self._key})
        logger.info("starting")
        since_s = monotonic_s()
        async with lock:
            logger.info("completed", {"duration-ns": elapsed_ns(since_s)})
            yield

    def looking_up(self) -> AbstractContextManager[Logger]:
        return self._cache_span("get", {})

    def adding(self, source: Path, size_bytes: int) -> AbstractContextManager[Logger]:
        return self._cache_span("add", {"size": size_bytes, "source_path": str(source)})

    def found_in_cache(self) -> None:
        kind = "directory" if self._directory else "file"
        self._logger.info(f"{kind}-found-in-cache", {"cache_key": self._key, "size": 0})

    @contextmanager
    def transferring(self, host: str) -> Iterator[None]:
        """Wraps all the attempts."""
        self._transfer = logger = self._logger.session("download", {"host": host})
        logger.info("starting")
        since_s = monotonic_s()
        logger.info("download-barrier", {"duration-ns": 0})  # The caller has waited its turn.
        try:
            yield
        except TransferError as error:
            logger.error("download-failed", error)
            raise
        finally:
            logger.info("completed", {"duration-ns": elapsed_ns(since_s)})

    @contextmanager
    def attempting(self) -> Iterator[None]:
        """Wraps one attempt. As in Diego, even the last one that fails says `retrying`."""
        self._since_s = monotonic_s()
        try:
            yield
        except TransferError:
            self._transfer.info("retrying", {"attempt": self._attempts})
            self._attempts += 1
            raise

    def answered(self) -> None:
        self._transfer.info("fetch-request", {"duration-ns": elapsed_ns(self._since_s)})
        self._since_s = monotonic_s()

    def saved(self, path: Path, size_bytes: int) -> None:
        took_ns = elapsed_ns(self._since_s)
        data = {"bytes-written": size_bytes, "destination": str(path), "duration-ns": took_ns}
        self._transfer.session("copy-to-destination-file").info("copy-finished", data)

    def _cache_span(self, verb: str, data: dict[str, object]) -> AbstractContextManager[Logger]:
        name = f"file-cache.{verb}-directory" if self._directory else f"file-cache.{verb}"
        return self._logger.session(name, {"cache_key": self._key, **data}).span(last="finished")
