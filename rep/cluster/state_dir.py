"""The directory in which a cell remembers who it is. Everything here blocks."""

import fcntl
import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from rep.backends.protocol import Owner
from rep.base.errors import RepError
from rep.model.config import Config

FORMAT_VERSION = 1


class StateDirError(RepError):
    pass


@dataclass(frozen=True, slots=True)
class StateDir:
    path: Path
    owner: Owner
    work_dir: Path
    cache_dir: Path


@contextmanager
def open_state_dir(config: Config) -> Iterator[StateDir]:
    """Holds the lock until the context ends."""
    path = state_path(config)
    with ExitStack() as stack:
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            _lock(stack.enter_context((path / "lock").open("a+")), path)
            identity = _identity(path / "rep.db", config)
            # Cells may share a temp_dir or a cache_path, so each takes a directory inside it.
            work_dir = _own_dir(config.temp_dir, identity, path) / "executor-work"
            cache_dir = _own_dir(config.cache_path, identity, path) / "download-cache"
            shutil.rmtree(work_dir, ignore_errors=True)
            for directory in (work_dir, cache_dir):
                directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StateDirError(f"cannot use {error.filename or path}: {error.strerror}") from error
        yield StateDir(path, Owner(config.cell_id, identity), work_dir, cache_dir)


def state_path(config: Config) -> Path:
    return Path(config.state_dir or _default(config)).expanduser().absolute()


def stored_identity(config: Config) -> str | None:
    """That of a cell which has run here. Takes no lock, and writes nothing."""
    store = state_path(config) / "rep.db"
    used = os.access(store, os.F_OK) and store.stat().st_size
    return _identity(store, config, mode="ro") if used else None


def last_pid(config: Config) -> int | None:
    """That of the process that took the lock last. It may have ended since."""
    with suppress(OSError, ValueError):
        return int((state_path(config) / "lock").read_text())
    return None


def _default(config: Config) -> Path:
    home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    return home / "rep" / f"{config.cell_id}-{config.backend}"


def _own_dir(configured: str, identity: str, fallback: Path) -> Path:
    return Path(configured).expanduser().absolute() / f"rep-{identity}" if configured else fallback


def _lock(file: TextIO, path: Path) -> None:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.seek(0)
        raise StateDirError(
            f"state_dir {path} is in use by process {file.read().strip() or '?'}. "
            "Give a second cell its own --cell-id or --state-dir"
        ) from None
    file.truncate(0)
    file.write(f"{os.getpid()}\n")
    file.flush()


def _identity(store: Path, config: Config, *, mode: str = "rwc") -> str:
    uri = f"{store.as_uri()}?mode={mode}"
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise StateDirError(
                    f"{store} has format {version}, and this rep reads up to {FORMAT_VERSION}: "
                    "upgrade rep, or use another state_dir"
                )
            if version == 0:
                _create(db, config)
            row = db.execute("SELECT uuid, backend, cell_id FROM identity").fetchone()
    except sqlite3.Error as error:
        raise StateDirError(f"cannot read {store}, and left it untouched: {error}") from error
    if row is None:
        raise StateDirError(f"cannot read {store}, and left it untouched: it has no identity")
    identity, backend, cell_id = map(str, row)
    # Under another backend or id, the cell could no longer find the containers that it left.
    for key, stored, wanted in (
        ("backend", backend, config.backend),
        ("cell_id", cell_id, config.cell_id),
    ):
        if stored != wanted:
            raise StateDirError(
                f'state_dir {store.parent} belongs to {key} "{stored}", not "{wanted}": '
                "use another state_dir"
            )
    return identity


def _create(db: sqlite3.Connection, config: Config) -> None:
    if db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise sqlite3.DatabaseError("it is some other program's database")
    db.execute("BEGIN")
    db.execute(
        "CREATE TABLE identity (uuid TEXT NOT NULL, backend TEXT NOT NULL, cell_id TEXT NOT NULL)"
    )
    row = (str(uuid.uuid4()), config.backend, config.cell_id)
    db.execute("INSERT INTO identity VALUES (?, ?, ?)", row)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    db.execute("COMMIT")
