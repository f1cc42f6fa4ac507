"""Writes lines from a thread, so that a slow reader never stalls the event loop."""

import os
import select
import threading
import time
from collections.abc import Callable
from typing import Self

MAX_PENDING_BYTES = 32 * 2**20
_CLOSE_TIMEOUT_S = 5.0
# A pause between writes, so that a busy event loop does not lose the GIL for every line.
_PAUSE_S = 0.002


class FileSink:
    """A sink that queues lines for a thread, which writes them to `fd` during a `with` block.

    Past `MAX_PENDING_BYTES`, or if a write fails, lines are dropped and `on_loss` is told.
    """

    def __init__(self, fd: int, *, on_loss: Callable[[str], None]) -> None:
        self._fd = fd
        self._on_loss = on_loss
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._pending = bytearray()
        self._dropped = 0
        self._broken = False
        self._closing = False
        self._thread = threading.Thread(target=self._drain, name="lager", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def write(self, line: bytes) -> None:
        with self._lock:
            if not self._pending:
                self._changed.notify()
            if len(self._pending) + len(line) > MAX_PENDING_BYTES:
                self._dropped += 1
            else:
                self._pending += line

    def _drain(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._pending or self._closing)
                batch, self._pending = self._pending, bytearray()
                dropped, self._dropped = self._dropped, 0
            if not batch:
                return
            self._write_all(memoryview(batch))
            if dropped:
                self._on_loss(f"the log's reader was too slow: {dropped} lines were dropped")
            time.sleep(_PAUSE_S)

    def _write_all(self, data: memoryview) -> None:
        try:
            while data:
                try:
                    data = data[os.write(self._fd, data) :]
                except BlockingIOError:
                    select.select([], [self._fd], [])
        except OSError as error:
            if not self._broken:
                self._on_loss(f"cannot write the log, so lines are dropped: {error.strerror}")
            self._broken = True
        else:
            self._broken = False
