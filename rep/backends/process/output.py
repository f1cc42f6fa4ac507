"""Reads the output that a supervisor has stored."""

from pathlib import Path

from rep.backends.process.supervisor import FRAME, SEGMENT_BYTES
from rep.backends.protocol import Stream

GAP = b"[rep: earlier output was dropped]\n"

_BATCH_BYTES = 2**18


class OutputReader:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._segment = self._offset = 0

    def read(self) -> list[tuple[Stream, bytes]]:
        """The next pieces, or none if there is no more just now. Blocks."""
        try:
            pieces = self._read_segment()
        except FileNotFoundError:
            oldest = min((int(file.name) for file in self._directory.glob("[0-9]*")), default=0)
            if oldest <= self._segment:
                return []
            self._segment, self._offset = oldest, 0
            return [(Stream.STDERR, GAP)]
        if self._offset >= SEGMENT_BYTES:
            self._segment, self._offset = self._segment + 1, 0
        return pieces

    def _read_segment(self) -> list[tuple[Stream, bytes]]:
        pieces = []
        stop = self._offset + _BATCH_BYTES
        with (self._directory / str(self._segment)).open("rb") as segment:
            segment.seek(self._offset)
            while self._offset < stop and len(header := segment.read(FRAME.size)) == FRAME.size:
                stream, length = FRAME.unpack(header)
                if len(data := segment.read(length)) < length:
                    break  # Still being written.
                pieces.append((Stream.STDOUT if stream == 1 else Stream.STDERR, data))
                self._offset += FRAME.size + length
        return pieces
