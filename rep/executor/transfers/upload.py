"""Posts a file, with the headers, retries and log lines of Diego's URLUploader."""

import asyncio
import base64
import hashlib
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from rep.base.retry import retry
from rep.executor.transfers import disk
from rep.executor.transfers.client import AttemptError, Body, Client
from rep.executor.transfers.endpoint import Endpoint
from rep.executor.transfers.protocol import TransferError
from rep.lager.logger import Logger

ATTEMPTS = 3
MAX_CONCURRENT_UPLOADS = 5


class Uploader:
    def __init__(self, client: Client, *, log: Logger) -> None:
        self._client = client
        self._log = log
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_UPLOADS)

    async def upload(self, path: Path, endpoint: Endpoint) -> int:
        log = self._log.with_data({"fileLocation": str(path)})
        async with self._slots:
            body = await disk.run_stoppable(partial(_prepare, path))
            logs = (log.with_data({"attempt": number}) for number in range(ATTEMPTS))
            try:
                await retry(
                    lambda: self._attempt(endpoint, body, next(logs)),
                    on=TransferError,
                    pauses=[0] * (ATTEMPTS - 1),
                )
            except TransferError as error:
                log.error("failed-all-upload-attempts", error)
                raise
        return int(body.headers["Content-Length"])

    async def _attempt(self, endpoint: Endpoint, body: Body, log: Logger) -> None:
        log.info("uploading")
        try:
            async with self._client.attempt("Upload", endpoint, {}, body) as response:
                if response.status >= 400:
                    raise AttemptError(f"Upload failed: Status code {response.status}")
        except TransferError as error:
            log.error("failed-uploading", error)
            raise
        except asyncio.CancelledError:
            log.info("canceled-upload")  # Diego writes both, in both spellings.
            log.info("cancelled-uploading")
            raise
        log.info("succeeded-uploading")


def _prepare(path: Path, checkpoint: disk.Checkpoint) -> Body:
    """Measures and hashes a file, for the headers of its upload. Blocks."""
    size, md5, sha256 = 0, hashlib.md5(usedforsecurity=False), hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(disk.CHUNK_BYTES):
            checkpoint()
            size += len(chunk)
            md5.update(chunk)
            sha256.update(chunk)
    headers = {
        "Content-Length": str(size),
        "Content-Type": "application/octet-stream",
        "Content-MD5": base64.b64encode(md5.digest()).decode(),
        "Content-Digest": f"sha-256=:{base64.b64encode(sha256.digest()).decode()}:",
    }
    return Body(headers, partial(_chunks, path, size))


async def _chunks(path: Path, size: int) -> AsyncIterator[bytes]:
    # aiohttp may abandon this generator at any point, so it holds no open file.
    def read(offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(disk.CHUNK_BYTES)

    for offset in range(0, size, disk.CHUNK_BYTES):
        yield await disk.run(partial(read, offset))
