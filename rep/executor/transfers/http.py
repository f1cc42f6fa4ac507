"""The real `Transfers`: HTTP, the cell's work directory and its download cache."""

import hashlib
import itertools
import random
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from rep.executor.transfers import disk
from rep.executor.transfers.archive.convert import to_directory, to_tar
from rep.executor.transfers.cache import Cache
from rep.executor.transfers.cache_files import Label
from rep.executor.transfers.checksum import Checksum
from rep.executor.transfers.client import Client, Timing
from rep.executor.transfers.download import Downloader, Validators
from rep.executor.transfers.download_log import DownloadLog
from rep.executor.transfers.endpoint import Endpoint
from rep.executor.transfers.protocol import Fetched, Source
from rep.executor.transfers.upload import Uploader
from rep.lager.logger import MUTED, Logger

_Convert = Callable[[Path, Path, disk.Checkpoint], None]


class HTTPTransfers:
    """Downloads through the cache, and uploads. Use it as an async context manager."""

    def __init__(
        self,
        *,
        cache_path: Path,
        work_dir: Path,
        max_cache_size_bytes: int,
        min_free_bytes: int = 0,
        ssl: ssl.SSLContext,
        uploader_log: Logger,
        rng: random.Random,
        timing: Timing | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """A URL that starts with a key of `aliases` is dialled with its value there instead."""
        self._aliases = aliases or {}
        self._cache = Cache(
            cache_path, max_size_bytes=max_cache_size_bytes, min_free_bytes=min_free_bytes
        )
        self._work_dir = work_dir
        self._ssl = ssl
        self._uploader_log = uploader_log
        self._rng = rng
        self._timing = timing or Timing()
        self._numbers = itertools.count(rng.randrange(10**8, 10**9))

    async def __aenter__(self) -> Self:
        try:
            await self._cache.open()
        except BaseException:
            self._cache.close()
            raise
        self._client = Client(ssl=self._ssl, timing=self._timing)
        self._downloader = Downloader(self._client, timing=self._timing, rng=self._rng)
        self._uploader = Uploader(self._client, log=self._uploader_log)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._cache.close()
        await self._client.close()

    def fetch(self, source: Source, logger: Logger = MUTED) -> AbstractAsyncContextManager[Fetched]:
        return self._fetch(source, "tar", to_tar, logger)

    def fetch_directory(
        self, source: Source, logger: Logger = MUTED
    ) -> AbstractAsyncContextManager[Fetched]:
        return self._fetch(source, "directory", to_directory, logger)

    def hold_directory(self, path: Path) -> AbstractAsyncContextManager[None]:
        return self._cache.hold(path)

    async def sweep(self) -> None:
        await self._cache.release_inherited()

    @asynccontextmanager
    async def spool(self) -> AsyncIterator[Path]:
        async with self._scratch("compressed") as path:
            await disk.run(partial(path.touch, 0o600))
            yield path

    async def upload(self, path: Path, url: str) -> int:
        return await self._uploader.upload(path, self._endpoint(url))

    def _endpoint(self, url: str) -> Endpoint:
        for alias, real in self._aliases.items():
            if url.startswith(alias):
                return Endpoint.parse(real + url.removeprefix(alias))
        return Endpoint.parse(url)

    def _scratch(self, prefix: str) -> AbstractAsyncContextManager[Path]:
        return disk.scratch(self._work_dir / f"{prefix}{next(self._numbers)}")

    @asynccontextmanager
    async def _fetch(
        self, source: Source, form: str, convert: _Convert, logger: Logger
    ) -> AsyncIterator[Fetched]:
        log = DownloadLog(logger, source.cache_key, directory=form == "directory")
        # The tar and the directory of one cache key are separate entries.
        key = _digest(f"{form}:{source.cache_key}") if source.cache_key else ""
        async with AsyncExitStack() as held:
            async with log.holding(self._cache.lock(source.cache_key)) if key else nullcontext():
                fetched = await self._obtain(source, key, convert, held, log)
            if form == "tar" and not logger.muted:
                size = await disk.run(fetched.path.stat)
                fetched = replace(fetched, tar_bytes=size.st_size)
            yield fetched

    async def _obtain(
        self, source: Source, key: str, convert: _Convert, held: AsyncExitStack, log: DownloadLog
    ) -> Fetched:
        """Downloads a source, unless the cache's copy is current. It is kept until `held` ends."""
        endpoint, checksum = self._endpoint(source.url), Checksum.of(source)
        resource = _digest(endpoint.resource)
        async with AsyncExitStack() as stack:
            with log.looking_up() if key else nullcontext():
                cached = await stack.enter_async_context(self._cache.find(key))
            body = await stack.enter_async_context(self._scratch("download"))
            known = _usable_validators(cached.label if cached else None, resource, checksum)
            download = await self._downloader.download(endpoint, body, checksum, known, log)
            if download is None:
                assert cached
                log.found_in_cache()
                await held.enter_async_context(self._cache.use(cached))
                await self._cache.touch(cached)
                return Fetched(cached.files.content, 0)

            label = None
            if key and download.validators:
                label = Label(
                    key=key, resource=resource, checksum=checksum, validators=download.validators
                )
            # What cannot be used again goes there too: a mount must outlive the work directory.
            adding = self._cache.add(label, partial(convert, body))
            with log.adding(body, download.size_bytes) if label else nullcontext():
                entry = await held.enter_async_context(adding)
            if cached and not label:
                await self._cache.retire(cached)
            return Fetched(entry.files.content, download.size_bytes)


def _usable_validators(
    cached: Label | None, resource: str, checksum: Checksum | None
) -> Validators:
    """The cached validators, if they are for this file: by its checksum, or else by its URL."""
    if cached is None:
        return {}
    same_file = checksum == cached.checksum if checksum else resource == cached.resource
    return cached.validators if same_file else {}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
