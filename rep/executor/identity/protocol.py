"""What the extension asks of the machine that holds containers' credentials."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from rep.base.errors import RepError

_LONG_LIFE_S = 4 * 3600
_LONG_LIFE_MARGIN_S = 30 * 60


class IdentityError(RepError):
    """Credentials cannot be made or stored."""


@dataclass(frozen=True, slots=True)
class Subject:
    """Whom a certificate is for."""

    guid: str
    address: str
    organizational_units: tuple[str, ...] = ()
    hostnames: tuple[str, ...] = ()
    """Names that it has beside its guid."""


@dataclass(frozen=True, slots=True)
class Validity:
    """When a certificate is valid, in seconds since 1970."""

    start_s: float
    end_s: float

    @property
    def renewal_s(self) -> float:
        """When Diego replaces it: 30 minutes before its end, or at 7/8 of a short life."""
        life_s = self.end_s - self.start_s
        return self.end_s - (_LONG_LIFE_MARGIN_S if life_s > _LONG_LIFE_S else life_s / 8)


@dataclass(frozen=True, slots=True)
class Credential:
    """A key and its certificate, in PEM. The authority's certificate follows that in `chain`."""

    chain: bytes
    key: bytes = field(repr=False)
    validity: Validity


class Credentials(Protocol):
    """The credentials of one cell's containers, a directory for each. Raises `IdentityError`."""

    root: Path
    """Holds the directories."""

    async def make_directory(self, guid: str) -> Path:
        """Makes a container's directory, with nothing in it."""

    async def held(self, directory: Path) -> Validity | None:
        """The validity of a directory's pair. None unless it is whole, and from this authority."""

    async def issue(self, directory: Path, subject: Subject) -> Validity:
        """Puts a new key and certificate in a directory."""

    async def read(self, directory: Path) -> Credential:
        """The pair that a directory holds."""

    async def certify(self, pair: Credential, subject: Subject) -> Credential:
        """A pair's key, with a new certificate for another subject. Nothing is stored."""

    async def remove(self, guid: str, directory: Path | None = None) -> None:
        """Removes a container's directory, if any. Give `directory` if it is known."""

    async def sweep(self, keep: Collection[str]) -> None:
        """Removes the directories of all containers but these."""
