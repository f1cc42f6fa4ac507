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
        try:
            filling.start()
            yield spool.drain()
        finally:
            spool.close()
            reply.abort()
            if filling.is_alive():
                filling.join()


class _Spool:
    """A queue of bytes in a file. One thread calls `fill`, and another `drain`.

    It has no lock, because a signal's handler may raise anywhere in `drain` and leave one held.
    Instead, each thread alone changes its own counts.
    """

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._filled: SimpleQueue[None] = SimpleQueue()
        self._emptied: SimpleQueue[None] = SimpleQueue()
        self._read = self._written = 0
        self._start = 0
        """How many bytes came before the file's first. It changes only while none is unread."""
        self._ended = False
        self._error: Exception | None = None

    def fill(self, chunks: Iterable[bytes]) -> None:
        try:
            for chunk in chunks:
                while self._is_full() and not self._ended:
                    self._emptied.get()
                if self._ended:
                    return
                if self._read == self._written:  # So the file stays small if its reader keeps up.
                    self._start = self._written
                end = self._written
                while chunk:
                    count = os.pwrite(self._fd, chunk, end - self._start)
                    end, chunk = end + count, chunk[count:]
                self._written = end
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
        self._ended = True
        _wake(self._filled)
        _wake(self._emptied)

    def _is_full(self) -> bool:
        return self._written - self._start >= MAX_BYTES and self._read < self._written

    def _take(self) -> bytes:
        while self._read == self._written and not self._ended:
            self._filled.get()
        if not (unread := self._written - self._read):
            return b""
        data = os.pread(self._fd, min(unread, _BLOCK_BYTES), self._read - self._start)
        self._read += len(data)
        _wake(self._emptied)
        return data


def _wake(waiter: SimpleQueue[None]) -> None:
    if waiter.empty():
        waiter.put(None)
