"""Containers' credentials, as files on the cell's machine."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from rep.executor.identity.authority import Authority
from rep.executor.identity.directories import ContainerDirectories, draft, make_root
from rep.executor.identity.protocol import Credential, IdentityError, Subject, Validity
from rep.model.config import Config
from rep.model.identity import CERTIFICATE_FILE, KEY_FILE


class CredentialFiles(ContainerDirectories):
    """The `Credentials` protocol, in a directory that belongs to one cell."""

    def __init__(self, authority: Authority, root: Path) -> None:
        super().__init__(root)
        self._authority = authority

    @classmethod
    def open(cls, config: Config, uuid: str) -> Self:
        """Loads the authority, and makes the cell's directory. `uuid` is its store's. Blocks."""
        authority = Authority.load(config)
        key, shared = "instance_identity_cred_dir", config.instance_identity_cred_dir
        return cls(authority, make_root(key, shared, f"rep-{uuid}", config.cell_id))

    async def held(self, directory: Path) -> Validity | None:
        def read() -> Validity | None:
            directory.mkdir(parents=True, exist_ok=True)  # A reboot empties a tmpfs.
            with suppress(FileNotFoundError):
                if not draft(directory / CERTIFICATE_FILE).exists():  # Else a write was cut short.
                    return self._authority.validity_of((directory / CERTIFICATE_FILE).read_bytes())
            return None

        return await self._on_disk(read)

    async def issue(self, directory: Path, subject: Subject) -> Validity:
        credential = await self._authority.issue(subject)
        await self.write(directory, {CERTIFICATE_FILE: credential.chain, KEY_FILE: credential.key})
        return credential.validity

    async def read(self, directory: Path) -> Credential:
        chain, key = await self._on_disk(
            lambda: [(directory / name).read_bytes() for name in (CERTIFICATE_FILE, KEY_FILE)]
        )
        if not (validity := self._authority.validity_of(chain)):
            raise IdentityError(f"{directory / CERTIFICATE_FILE} is not from this authority")
        return Credential(chain, key, validity)

    async def certify(self, pair: Credential, subject: Subject) -> Credential:
        return await self._authority.certify(pair, subject)
