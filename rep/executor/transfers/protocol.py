"""What the steps ask of the network and the cell's own disk."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rep.base.errors import RepError


class TransferError(RepError):
    """Its text names the cause, and holds no credential."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Source:
    url: str
    cache_key: str = ""
    checksum_algorithm: str = ""
    checksum_value: str = ""


@dataclass(frozen=True, slots=True)
class Fetched:
    path: Path
    size_bytes: int
    """As downloaded: 0 on a cache hit."""


class Transfers(Protocol):
    """Every failure is a `TransferError`. A cancelled call ends at once and leaves no file.

    A directory whose context ends after the transfers have closed is left for the next process.
    """

    def fetch(self, source: Source) -> AbstractAsyncContextManager[Fetched]:
        """An archive as a vetted, uncompressed tar, which lasts until the context ends."""

    def fetch_directory(self, source: Source) -> AbstractAsyncContextManager[Fetched]:
        """A cached dependency, unpacked and readable by all, unchanged until the context ends."""

    def hold_directory(self, path: Path) -> AbstractAsyncContextManager[None]:
        """Keeps what an earlier process's `fetch_directory` gave, if it is still there."""

    async def sweep(self) -> None:
        """Until this is called, nothing that an earlier process left is deleted or evicted."""

    def spool(self) -> AbstractAsyncContextManager[Path]:
        """A scratch file for an upload's body, removed when the context ends."""

    async def upload(self, path: Path, url: str) -> int:
        """Gives the number of bytes sent."""
