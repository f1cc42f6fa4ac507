"""Reads a log as it grows, as `tail -F` does, but from its first line."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING

from rep.lager.lines import Line, LogReadError, read_lines

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_POLL_S = 0.1
_TAIL_BYTES = 256


def follow_lines(path: Path) -> Iterator[Line]:
    """Yields a file's whole lines for ever. Starts again if it is truncated or replaced."""
    while True:
        try:
            file = _GrowingFile(path)
        except OSError as error:
            raise LogReadError(f"cannot read {path}: {error.strerror}") from error
        with io.BufferedReader(file) as buffered:
            yield from read_lines(buffered)


class _GrowingFile(io.FileIO):
    """A file whose reads wait for more data. It ends only once it is truncated or replaced."""

    def __init__(self, path: Path) -> None:
        super().__init__(os.fspath(path))
        self._path = path
        self._tail = b""

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        while not self._truncated():
            # Asked first, so that the last lines before a rotation are still read.
            replaced = self._replaced()
            if count := super().readinto(buffer):
                self._tail = bytes(memoryview(buffer)[:count][-_TAIL_BYTES:])
                return count
            if replaced:
                break
            sleep(_POLL_S)
        return 0

    def _truncated(self) -> bool:
        """Whether the bytes last read are gone. The size cannot tell: the file may have regrown."""
        size = len(self._tail)
        return os.pread(self.fileno(), size, self.tell() - size) != self._tail

    def _replaced(self) -> bool:
        """Whether the path names a new file with data. Until then the old one may be in use."""
        try:
            named = self._path.stat()
        except FileNotFoundError:
            return False
        return named.st_size > 0 and not os.path.samestat(named, os.fstat(self.fileno()))
