"""Buffers a reply in a temporary file, so that a slow reader such as a pager loses nothing.

A workload is never slowed to its reader's pace, so the cluster drops output if a client falls too
far behind.
"""

import os
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from rep.web.client import Reply

MAX_BYTES = 2**30
_BLOCK_BYTES = 2**18


@contextmanager
def spooled(reply: Reply) -> Iterator[Iterator[bytes]]:
    """Yields the reply's bytes, which a thread reads ahead into a temporary file."""
    with tempfile.TemporaryFile(buffering=0) as file:
        spool = _Spool(file.fileno())
        filling = threading.Thread(target=spool.fill, args=(reply.chunks(),), daemon=True)
        filling.start()
        try:
            yield spool.drain()
        finally:
            spool.close()
            reply.abort()
            filling.join()


class _Spool:
    """A queue of bytes in a file. One thread calls `fill`, and another `drain`.

    A signal's handler may raise anywhere in `drain`. That would leave a `threading.Condition`,
    which is written in Python, with its lock in the wrong state.
    """

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lock = threading.Lock()
        self._filled: SimpleQueue[None] = SimpleQueue()
        self._emptied: SimpleQueue[None] = SimpleQueue()
        self._read = self._written = 0
        self._ended = False
        self._error: Exception | None = None

    def fill(self, chunks: Iterable[bytes]) -> None:
        try:
            for chunk in chunks:
                while self._written >= MAX_BYTES and not self._ended:
                    self._emptied.get()
                with self._lock:
                    if self._ended:
                        return
                    while chunk:
                        count = os.pwrite(self._fd, chunk, self._written)
                        self._written, chunk = self._written + count, chunk[count:]
                _wake(self._filled)
        except Exception as error:  # `drain` raises it, after all that came before.
            self._error = error
        finally:
            self.close()

    def drain(self) -> Iterator[bytes]:
        while data := self._take():
            yield data
        if self._error:
            raise self._error

    def close(self) -> None:
        with self._lock:
            self._ended = True
        _wake(self._filled)
        _wake(self._emptied)

    def _take(self) -> bytes:
        while self._read == self._written and not self._ended:
            self._filled.get()
        with self._lock:
            data = os.pread(self._fd, min(self._written - self._read, _BLOCK_BYTES), self._read)
            self._read += len(data)
            if self._read == self._written:  # So the file stays small while its reader keeps up.
                self._read = self._written = 0
                _wake(self._emptied)
            return data


def _wake(waiter: SimpleQueue[None]) -> None:
    if waiter.empty():
        waiter.put(None)
