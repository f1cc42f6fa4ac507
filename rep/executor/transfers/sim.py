"""Transfers that take a moment and touch nothing: no network, disk or thread."""

import itertools
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Protocol

from rep.executor.transfers.protocol import Fetched, Source, TransferError
from rep.lager.logger import Logger
from rep.model.profile import FaultKind, Profile, Spread

SIZE_BYTES = 1024 * 1024

# Nothing can exist under a device, so opening one of these by mistake fails.
_NOWHERE = Path("/dev/null")
_INVALID_HOST = re.compile(r"\w+://[^/]*\.invalid(:\d+)?(/|$)")


class Conditions(Protocol):
    """What transfers need of the simulated machine: its delays and its failures."""

    profile: Profile

    async def spend(self, spread: Spread) -> None: ...

    def fails(self, chance: float, fault: FaultKind | None = None) -> bool: ...


class SimTransfers:
    """Simulated `Transfers`. A download from a host under `.invalid` fails, as anywhere."""

    def __init__(self, uploader_log: Logger, machine: Conditions) -> None:
        self._machine = machine
        self._log = uploader_log
        self._numbers = itertools.count()

    def fetch(self, source: Source) -> AbstractAsyncContextManager[Fetched]:
        return self._download(source, _NOWHERE / "archive.tar")

    def fetch_directory(self, source: Source) -> AbstractAsyncContextManager[Fetched]:
        return self._download(source, _NOWHERE / "directory")

    def hold_directory(self, path: Path) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def sweep(self) -> None:
        pass

    def spool(self) -> AbstractAsyncContextManager[Path]:
        return nullcontext(_NOWHERE / f"compressed{next(self._numbers)}")

    async def upload(self, path: Path, url: str) -> int:
        data = {"attempt": 0, "fileLocation": str(path)}
        self._log.info("uploading", data)
        machine = self._machine
        await machine.spend(machine.profile.durations.upload)
        if machine.fails(machine.profile.failures.upload):
            error = TransferError("Upload failed: Status code 503")
            self._log.error("failed-uploading", error, data)
            raise error
        self._log.info("succeeded-uploading", data)
        return SIZE_BYTES

    @asynccontextmanager
    async def _download(self, source: Source, path: Path) -> AsyncIterator[Fetched]:
        machine = self._machine
        await machine.spend(machine.profile.durations.download)
        if _INVALID_HOST.match(source.url):
            raise TransferError("Download failed: no such host")
        if machine.fails(machine.profile.failures.download, "fail-downloads"):
            raise TransferError("Download failed: Status code 503")
        yield Fetched(path, SIZE_BYTES)
