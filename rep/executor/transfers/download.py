"""Downloads a URL to a file, unless it is unchanged, with Diego's retries."""

import hashlib
import random
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import aiohttp

from rep.base.retry import retry
from rep.executor.transfers import disk
from rep.executor.transfers.archive.formats import read_decompressed
from rep.executor.transfers.checksum import Checksum
from rep.executor.transfers.client import AttemptError, Client, Timing
from rep.executor.transfers.download_log import DownloadLog
from rep.executor.transfers.endpoint import Endpoint
from rep.executor.transfers.protocol import TransferError

MAX_DOWNLOAD_BYTES = 64 * 1024**3

Validators = Mapping[str, str]
"""A response's `ETag` and `Last-Modified`, as far as it had them."""

_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}


@dataclass(frozen=True, slots=True)
class Download:
    size_bytes: int
    validators: Validators


class Downloader:
    def __init__(self, client: Client, *, timing: Timing, rng: random.Random) -> None:
        self._client = client
        self._timing = timing
        self._rng = rng

    async def download(
        self,
        endpoint: Endpoint,
        into: Path,
        checksum: Checksum | None,
        known: Validators,
        log: DownloadLog,
    ) -> Download | None:
        """Saves a URL to `into`. Gives None if the version that `known` describes is current."""
        timing = self._timing
        pauses = (each + self._rng.uniform(0, timing.jitter_s) for each in timing.download_pauses_s)

        async def attempt() -> Download | None:
            with log.attempting():
                return await self._attempt(endpoint, into, checksum, known, log)

        with log.transferring(endpoint.url.host_port_subcomponent or ""):
            return await retry(attempt, on=AttemptError, pauses=pauses)

    async def _attempt(
        self,
        endpoint: Endpoint,
        into: Path,
        checksum: Checksum | None,
        known: Validators,
        log: DownloadLog,
    ) -> Download | None:
        conditions = {header: known[name] for name, header in _CONDITIONS.items() if name in known}
        async with self._client.attempt("Download", endpoint, conditions) as response:
            log.answered()
            current = _validators(response)
            if response.status == 200:
                size_bytes = await _save(response, into, checksum)
                log.saved(into, size_bytes)
                return Download(size_bytes, current)
            if response.status != 304 or not conditions:
                raise AttemptError(f"Download failed: Status code {response.status}")
        if all(known.get(name, value) == value for name, value in current.items()):
            return None
        # "Not modified since" is also true of another file that is older than ours.
        return await self._attempt(endpoint, into, checksum, {}, log)


def _validators(response: aiohttp.ClientResponse) -> Validators:
    found = {name: response.headers.get(name, "") for name in _CONDITIONS}
    # Only what can be stored and sent back unchanged.
    return {name: text for name, text in found.items() if text and text.isprintable()}


async def _save(response: aiohttp.ClientResponse, path: Path, checksum: Checksum | None) -> int:
    digest = hashlib.new(checksum.algorithm, usedforsecurity=False) if checksum else None

    def write(mode: str, data: bytearray) -> None:
        with path.open(mode) as file:
            file.write(data)
        if digest:
            digest.update(data)

    size, mode, pending = 0, "wb", bytearray()
    _check_size(response.content_length or 0)
    async for chunk in response.content.iter_any():
        _check_size(size := size + len(chunk))
        pending += chunk
        if len(pending) >= disk.CHUNK_BYTES:
            await disk.run(partial(write, mode, pending))
            mode, pending = "ab", bytearray()
    await disk.run(partial(write, mode, pending))
    if checksum and digest and digest.hexdigest() != checksum.value:
        # Servers say this both of a .tgz, and of a file that they have compressed themselves.
        is_encoded = "gzip" in response.headers.get("Content-Encoding", "").lower()
        if not (is_encoded and await disk.run_stoppable(partial(_matches_decoded, path, checksum))):
            checksum.verify(digest.hexdigest())
    return size


def _matches_decoded(path: Path, checksum: Checksum, checkpoint: disk.Checkpoint) -> bool:
    digest = hashlib.new(checksum.algorithm, usedforsecurity=False)
    for chunk in read_decompressed(path, checkpoint):
        digest.update(chunk)
    return digest.hexdigest() == checksum.value


def _check_size(size: int) -> None:
    if size > MAX_DOWNLOAD_BYTES:
        raise TransferError(f"Download failed: it is larger than {MAX_DOWNLOAD_BYTES} bytes")
