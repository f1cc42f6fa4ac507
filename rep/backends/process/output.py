"""Reads the output that a supervisor has stored."""

from pathlib import Path

from rep.backends.process.supervisor import FRAME, LOSS, LOST_LINK, SEGMENT_BYTES
from rep.backends.protocol import Stream
from rep.model.gaps import Gap

GAP = Gap.DROPPED_FROM_FILE

_BATCH_BYTES = 2**18


Piece = tuple[Stream, bytes, tuple[int, int]]
"""Some output: its stream, its bytes, and the segment and offset at which the next starts."""


class OutputReader:
    """Reads one process's segments in order, from a cursor's marks on."""

    def __init__(self, directory: Path, marks: tuple[int, ...] = ()) -> None:
        self._directory = directory
        self._segment, self._offset = marks or (0, 0)

    def read(self) -> list[Piece]:
        """Returns the next pieces, or none if there is no more just now. It blocks."""
        try:
            return self._read_segment()
        except FileNotFoundError:
            oldest = min((int(file.name) for file in self._directory.glob("[0-9]*")), default=0)
            if oldest <= self._segment:
                return []
            self._segment, self._offset = oldest, 0
            return [(Stream.STDERR, GAP, (oldest, 0))]

    def lost_end(self) -> Piece | None:
        """A gap, if the end of a finished process's output could not be stored. It blocks."""
        if self._offset <= SEGMENT_BYTES and (self._directory / LOST_LINK).is_symlink():
            return Stream.STDERR, Gap.LOST_IN_CONTAINER, (self._segment, SEGMENT_BYTES + 1)
        return None

    def _read_segment(self) -> list[Piece]:
        pieces = []
        stop = self._offset + _BATCH_BYTES
        with (self._directory / str(self._segment)).open("rb") as segment:
            segment.seek(self._offset)
            while self._offset < stop and len(header := segment.read(FRAME.size)) == FRAME.size:
                number, length = FRAME.unpack(header)
                if len(data := segment.read(length)) < length:
                    break  # Still being written.
                self._offset += FRAME.size + length
                if self._offset >= SEGMENT_BYTES:
                    self._segment, self._offset, stop = self._segment + 1, 0, 0
                if number == LOSS:
                    data = Gap.LOST_IN_CONTAINER
                stream = Stream.STDOUT if number == 1 else Stream.STDERR
                pieces.append((stream, data, (self._segment, self._offset)))
        return pieces
