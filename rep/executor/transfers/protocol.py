"""What the steps ask of the network and the cell's own disk."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rep.base.errors import RepError
from rep.lager.logger import Logger


class TransferError(RepError):
    """A download or an upload has failed. The text names the cause, and holds no credential."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    """What to download. With no `cache_key`, it is not cached."""

    url: str
    cache_key: str = ""
    checksum_algorithm: str = ""
    checksum_value: str = ""


@dataclass(frozen=True, slots=True)
class Fetched:
    path: Path
    size_bytes: int
    """The bytes that were downloaded: 0 on a cache hit."""
    tar_bytes: int = 0
    """The size of the tar at `path`, if that is one."""


class Transfers(Protocol):
    """Downloads and uploads for a cell's containers.

    Every failure is a `TransferError`. A cancelled call ends at once and leaves no file.
    A directory whose context ends after the transfers have closed is left for the next process.
    """

    def fetch(self, source: Source, logger: Logger) -> AbstractAsyncContextManager[Fetched]:
        """An archive as a vetted, uncompressed tar, which lasts until the context ends."""

    def fetch_directory(
        self, source: Source, logger: Logger
    ) -> AbstractAsyncContextManager[Fetched]:
        """A cached dependency, unpacked and readable by all, unchanged until the context ends."""

    def hold_directory(self, path: Path) -> AbstractAsyncContextManager[None]:
        """Keeps what an earlier process's `fetch_directory` gave, if it is still there."""

    async def sweep(self) -> None:
        """Lets go of what an earlier process left. Until then, none of that is deleted."""

    def spool(self) -> AbstractAsyncContextManager[Path]:
        """A scratch file for an upload's body, removed when the context ends."""

    async def upload(self, path: Path, url: str) -> int:
        """Posts a file, and gives the number of bytes sent."""
