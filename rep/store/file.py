"""The store's SQLite file. Everything here blocks."""

import os
import sqlite3
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from rep.store.protocol import StoreError
from rep.store.reserve import Reserve, is_full

FORMAT_VERSION = 2
"""An older file is marked with this before it is first written, so an older rep refuses it."""

_SCHEMA = """
CREATE TABLE identity (uuid TEXT NOT NULL, backend TEXT NOT NULL, cell_id TEXT NOT NULL);
CREATE TABLE records (key TEXT NOT NULL UNIQUE, value BLOB NOT NULL, crc INTEGER NOT NULL);
"""
# Large, because each statement releases the GIL, and a busy event loop is slow to give it back.
_ROWS_PER_STATEMENT = 5000
_WAL_BYTES = 4 * 2**20


class Identity(NamedTuple):
    """Whose store this is. It is written once, when the file is created."""

    uuid: str
    backend: str
    cell_id: str
    """Empty for a whole cluster."""


class StoreFile:
    """The database, read whole and checked when it is opened. `rows` holds it by table and key.

    On disk, a record's key is its table's name, a space, and its own key. Its value is JSON.
    """

    def __init__(self, path: Path) -> None:
        """Reads the file. Writes nothing, so that a store which is refused stays as it was."""
        self.path = path
        self.rows: dict[str, dict[str, bytes]] = {}
        self._db: sqlite3.Connection | None = None
        with _reading(path) as db:
            self.identity = _identity(db)
            (finding,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if finding != "ok":
                raise sqlite3.DatabaseError(" ".join(finding.split()))
            for key, value, crc in db.execute("SELECT key, value, crc FROM records ORDER BY rowid"):
                if type(key) is not str or type(value) is not bytes or crc != _crc(key, value):
                    raise sqlite3.DatabaseError(f"the record {key!r} is damaged")
                table, _, key = key.partition(" ")
                self.rows.setdefault(table, {})[key] = value

    def write(self, puts: Sequence[tuple[str, bytes]], deletes: Sequence[str]) -> None:
        """Writes and deletes records in one transaction, which is durable on return."""
        try:
            db = self._connection()
            with db:
                if len(puts) + len(deletes) > _ROWS_PER_STATEMENT or (puts and deletes):
                    db.execute("BEGIN")
                for start in range(0, len(deletes), _ROWS_PER_STATEMENT):
                    keys = deletes[start : start + _ROWS_PER_STATEMENT]
                    db.execute(
                        f"DELETE FROM records WHERE key IN ({_placeholders('?', keys)})", keys
                    )
                for start in range(0, len(puts), _ROWS_PER_STATEMENT):
                    rows = puts[start : start + _ROWS_PER_STATEMENT]
                    db.execute(
                        f"INSERT INTO records VALUES {_placeholders('(?,?,?)', rows)} "
                        "ON CONFLICT (key) "
                        "DO UPDATE SET value = excluded.value, crc = excluded.crc",
                        [each for key, value in rows for each in (key, value, _crc(key, value))],
                    )
        except sqlite3.Error as error:
            raise StoreError(f"cannot write {self.path}: {error}") from error

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _connection(self) -> sqlite3.Connection:
        if self._db is None:
            # Few statements are kept, because each holds the last values that it was given.
            db = sqlite3.connect(
                _uri(self.path, "rw"),
                uri=True,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=8,
            )
            try:
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("PRAGMA synchronous = FULL")
                db.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES}")
                if db.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION:
                    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            except sqlite3.Error:
                db.close()
                raise
            self._db = db
        return self._db


def create(path: Path, *, backend: str, cell_id: str) -> None:
    """Creates an empty store. It appears whole or not at all, so an empty file means damage."""
    partial = path.with_name(f"{path.name}.new")
    for stale in (partial, *(path.with_name(f"{path.name}-{end}") for end in ("wal", "shm"))):
        stale.unlink(missing_ok=True)
    partial.touch(mode=0o600)  # Definitions hold passwords.
    try:
        with closing(sqlite3.connect(partial, isolation_level=None)) as db:
            db.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {_SCHEMA}")
            db.execute(
                "INSERT INTO identity VALUES (?, ?, ?)", (str(uuid.uuid4()), backend, cell_id)
            )
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            db.execute("COMMIT")
            db.execute("PRAGMA journal_mode = WAL")
    except sqlite3.Error as error:
        raise StoreError(f"cannot create {path}: {error}") from error
    partial.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def read_identity(path: Path) -> Identity:
    with _reading(path) as db:
        return _identity(db)


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Opens the database read-only and checks its format. Errors become `StoreError`."""
    # Even to read, SQLite needs room for a -shm file, unless a live or killed agent left one.
    if is_full(path.parent) and not path.with_name(f"{path.name}-shm").exists():
        Reserve(path.parent).give_up()
    try:
        with closing(sqlite3.connect(_uri(path, "ro"), uri=True)) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise StoreError(
                    f"{path} has format {version}, and this rep reads up to {FORMAT_VERSION}: "
                    "upgrade rep, or use another state_dir"
                )
            if version < 1:
                raise sqlite3.DatabaseError("it is empty, or some other program's database")
            yield db
    except (sqlite3.Error, UnicodeError) as error:
        remedy = "Restore it from a copy, or use another state_dir"
        if isinstance(error, sqlite3.OperationalError) and is_full(path.parent):
            remedy = "Its disk is full: make some room"
        raise StoreError(f"cannot read {path}, and left it untouched: {error}. {remedy}") from error


def _identity(db: sqlite3.Connection) -> Identity:
    row = db.execute("SELECT uuid, backend, cell_id FROM identity").fetchone()
    if row is None:
        raise sqlite3.DatabaseError("it has no identity")
    return Identity(*map(str, row))


def _crc(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))


def _placeholders(mark: str, rows: Sequence[object]) -> str:
    return ",".join([mark] * len(rows))


def _uri(path: Path, mode: str) -> str:
    return f"{path.as_uri()}?mode={mode}"
