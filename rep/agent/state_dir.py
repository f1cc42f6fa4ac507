"""The directory in which a cell, or a whole cluster, keeps its state. Everything here blocks."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from rep.backends.protocol import Owner
from rep.model.config import Config
from rep.store.file import Identity, StoreFile, create, read_identity
from rep.store.protocol import StoreError

STORE_NAME = "rep.db"


@dataclass(frozen=True, slots=True)
class StateDir:
    """An open, locked state directory."""

    path: Path
    file: StoreFile
    work_dir: Path
    cache_dir: Path
    files_dir: Path
    """For containers' `volume_mounted_files`. It is made when it is first needed."""

    @property
    def owner(self) -> Owner:
        return Owner(self.file.identity.cell_id, self.file.identity.uuid)


@contextmanager
def open_state_dir(config: Config, *, cluster: bool = False) -> Iterator[StateDir]:
    """Opens a state directory, creating it if need be, and locks it until the context ends."""
    path = state_path(config, cluster=cluster)
    cell_id = "" if cluster else config.cell_id
    with ExitStack() as stack:
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            _lock(stack.enter_context((path / "lock").open("a+")), path)
            if not (path / STORE_NAME).exists():
                create(path / STORE_NAME, backend=config.backend, cell_id=cell_id)
            file = stack.enter_context(closing(StoreFile(path / STORE_NAME)))
            _check(file.identity, path, backend=config.backend, cell_id=cell_id)
            # Cells may share a temp_dir or a cache_path, so each takes a directory inside it.
            work_dir = _own_dir(config.temp_dir, file.identity, path) / "executor-work"
            cache_dir = _own_dir(config.cache_path, file.identity, path) / "download-cache"
            shutil.rmtree(work_dir, ignore_errors=True)
            for directory in (work_dir, cache_dir):
                directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot use {error.filename or path}: {error.strerror}") from error
        files_dir = _own_dir(config.volume_mounted_files, file.identity, path) / "mounted-files"
        yield StateDir(path, file, work_dir, cache_dir, files_dir)


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "rep"


def state_path(config: Config, *, cluster: bool = False) -> Path:
    # With a dot, where a cell has a hyphen, so that the two never meet.
    name = f"up.{config.backend}" if cluster else f"{config.cell_id}-{config.backend}"
    return Path(config.state_dir or state_home() / name).expanduser().absolute()


def stored_identity(config: Config) -> str | None:
    """The uuid of this cell, if it has run here before. Takes no lock, and changes nothing."""
    path = state_path(config)
    if not os.access(path / STORE_NAME, os.F_OK):
        return None
    identity = read_identity(path / STORE_NAME)
    _check(identity, path, backend=config.backend, cell_id=config.cell_id)
    return identity.uuid


def last_pid(config: Config) -> int | None:
    """The pid of the process that took the lock last. It may have ended since."""
    with suppress(OSError, ValueError):
        return int((state_path(config) / "lock").read_text())
    return None


def holder_of(path: Path) -> int | None:
    """The process that has a state directory locked just now."""
    with suppress(OSError, ValueError), (path / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read())
    return None


def _own_dir(configured: str, identity: Identity, fallback: Path) -> Path:
    if not configured:
        return fallback
    return Path(configured).expanduser().absolute() / f"rep-{identity.uuid}"


def _lock(file: TextIO, path: Path) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.seek(0)
        raise StoreError(
            f"state_dir {path} is in use by process {file.read().strip() or '?'}. "
            "Stop that one first, or give this one its own --state-dir"
        ) from None
    with suppress(OSError):  # Only a courtesy, and the disk may be full.
        file.truncate(0)
        os.write(file.fileno(), b"%d\n" % os.getpid())


def _check(identity: Identity, path: Path, *, backend: str, cell_id: str) -> None:
    """Refuses another backend or id, under which a cell could not find the containers it left."""
    if bool(identity.cell_id) != bool(cell_id):
        command = "rep serve" if identity.cell_id else "rep up"
        raise StoreError(f"state_dir {path} belongs to `{command}`: use another state_dir")
    for key, stored, wanted in (
        ("backend", identity.backend, backend),
        ("cell_id", identity.cell_id, cell_id),
    ):
        if stored != wanted:
            raise StoreError(
                f'state_dir {path} belongs to {key} "{stored}", not "{wanted}": '
                "use another state_dir"
            )
