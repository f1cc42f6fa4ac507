"""A log file for each cell, written by one thread that keeps none of them open."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Self

from rep.lager.logger import Sink
from rep.lager.sink import MAX_PENDING_BYTES

MAX_FILE_BYTES = 32 * 2**20
"""A file that grows past this is renamed `NAME.log.1`, in place of the one before."""
_PAUSE_S = 0.02
_CLOSE_TIMEOUT_S = 5.0


class LogFiles:
    """The log files of one directory, by name.

    Past `MAX_PENDING_BYTES`, or on a full disk, lines are dropped and `on_loss` is told once.
    """

    def __init__(self, directory: Path, *, on_loss: Callable[[str], None]) -> None:
        self._directory = directory
        self._on_loss = on_loss
        self._lock = threading.Lock()
        self._writing = threading.Lock()
        self._pending: dict[str, list[bytes]] = {}
        self._pending_bytes = 0
        self._problem = self._reported = ""
        self._due, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._drain, name="lager", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._due.set()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def path(self, name: str) -> Path:
        return self._directory / f"{name}.log"

    def sink(self, name: str) -> Sink:
        return SimpleNamespace(write=partial(self._write, name))

    def read(self, name: str) -> bytes:
        """The content of a file, with every line logged so far. Blocks."""
        self._flush()
        with suppress(FileNotFoundError), self._writing:
            return self.path(name).read_bytes()
        return b""

    def _write(self, name: str, line: bytes) -> None:
        with self._lock:
            if self._pending_bytes > MAX_PENDING_BYTES:
                self._problem = "the disk is too slow"
                return
            if not self._pending:
                self._due.set()
            self._pending.setdefault(name, []).append(line)
            self._pending_bytes += len(line)

    def _drain(self) -> None:
        closing = False
        while not closing:
            self._due.wait()
            self._closing.wait(_PAUSE_S)  # So that a burst opens each file once.
            self._due.clear()
            closing = self._closing.is_set()
            self._flush()

    def _flush(self) -> None:
        with self._writing:
            with self._lock:
                batch, self._pending, self._pending_bytes = self._pending, {}, 0
                problem, self._problem = self._problem, ""
            for name, lines in batch.items():
                try:
                    self._append(self.path(name), b"".join(lines))
                except OSError as error:
                    problem = error.strerror or str(error)
            if problem and problem != self._reported:
                self._on_loss(f"log lines are being dropped in {self._directory}: {problem}")
            if batch:
                self._reported = problem

    def _append(self, path: Path, data: bytes) -> None:
        self._directory.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(data)
            full = file.tell() > MAX_FILE_BYTES
        if full:
            path.replace(f"{path}.1")
