"""Containers' credentials, as files on the cell's machine."""

import asyncio
import shutil
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

from rep.executor.identity.authority import Authority, Credential
from rep.executor.identity.protocol import IdentityError, Subject, Validity
from rep.model.config import Config
from rep.model.identity import CERTIFICATE_FILE, KEY_FILE

T = TypeVar("T")


class CredentialFiles:
    """The `Credentials` protocol, in a directory that belongs to one cell."""

    def __init__(self, authority: Authority, root: Path) -> None:
        self._authority = authority
        self._root = root
        # A write goes on after its caller is cancelled, and must not cross a removal.
        self._lock = threading.Lock()

    @classmethod
    def open(cls, config: Config, uuid: str) -> Self:
        """Loads the authority, and makes the cell's directory. `uuid` is its store's. Blocks."""
        authority = Authority.load(config)
        shared = Path(config.instance_identity_cred_dir).expanduser().absolute()
        # Any user in a container may read its key, so this directory keeps the host's users out.
        private = shared / f"rep-{uuid}"
        try:
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
            (private / config.cell_id).mkdir(exist_ok=True)
        except OSError as error:
            detail = f"instance_identity_cred_dir: cannot write in {shared}: {error.strerror}"
            raise IdentityError(detail) from error
        return cls(authority, private / config.cell_id)

    async def make_directory(self, guid: str) -> Path:
        directory = self._root / guid

        def make() -> None:
            _remove(directory)
            directory.mkdir()
            directory.chmod(0o755)

        await self._on_disk(make)
        return directory

    async def held(self, directory: Path) -> Validity | None:
        def read() -> Validity | None:
            directory.mkdir(parents=True, exist_ok=True)  # A reboot empties a tmpfs.
            with suppress(FileNotFoundError):
                if not _draft(directory / CERTIFICATE_FILE).exists():
                    return self._authority.validity_of((directory / CERTIFICATE_FILE).read_bytes())
            return None

        return await self._on_disk(read)

    async def issue(self, directory: Path, subject: Subject) -> Validity:
        credential = await self._authority.issue(subject)
        await self._on_disk(lambda: _write(directory, credential))
        return credential.validity

    async def remove(self, guid: str, directory: Path | None = None) -> None:
        await self._on_disk(lambda: _remove(directory or self._root / guid))

    async def sweep(self, keep: Collection[str]) -> None:
        def remove_others() -> None:
            for path in self._root.iterdir():
                if not path.is_dir():  # The backend's test of the engine, cut short by a kill.
                    path.unlink()
                elif path.name not in keep:
                    shutil.rmtree(path, ignore_errors=True)

        await self._on_disk(remove_others)

    async def _on_disk(self, work: Callable[[], T]) -> T:
        def locked() -> T:
            with self._lock:
                return work()

        try:
            return await asyncio.to_thread(locked)
        except OSError as error:
            raise IdentityError(f"{error.filename or self._root}: {error.strerror}") from error


def _write(directory: Path, credential: Credential) -> None:
    """The certificate's draft comes first and goes last, so it marks a write that was cut short."""
    certificate, key = directory / CERTIFICATE_FILE, directory / KEY_FILE
    for path, content in ((certificate, credential.chain), (key, credential.key)):
        _draft(path).write_bytes(content)
        _draft(path).chmod(0o644)
    for path in (key, certificate):
        _draft(path).replace(path)


def _draft(path: Path) -> Path:
    return path.with_name(f"{path.name}.tmp")


def _remove(directory: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(directory)
