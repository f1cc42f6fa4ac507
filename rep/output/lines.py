"""Cuts envelopes into whole lines, so that several containers' output can be shown together."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rep.backends.protocol import Stream
from rep.output.envelope import Envelope, Origin
from rep.output.stream import as_written

LONGEST_LINE_BYTES = 2**16


class LineBuffer:
    """Holds back the unfinished lines of one container, one for each stream of each source."""

    def __init__(self) -> None:
        self._unfinished: dict[tuple[Origin, Stream, str], Envelope] = {}

    def feed(self, envelope: Envelope) -> list[Envelope]:
        """Returns the lines that this envelope finishes, with its time."""
        if envelope.gap:
            return [*self.flush(), replace(envelope, data=envelope.data.lstrip(b"\n"))]
        key = envelope.origin, envelope.stream, envelope.source_type
        held = self._unfinished.pop(key, None)
        data = held.data + envelope.data if held else envelope.data
        end = data.rfind(b"\n") + 1
        if len(data) - end > LONGEST_LINE_BYTES:
            end = len(data)
        if end < len(data):
            self._unfinished[key] = replace(envelope, data=data[end:])
        return [replace(envelope, data=data[:end])] if end else []

    def flush(self) -> list[Envelope]:
        """Returns the unfinished lines, and forgets them."""
        held, self._unfinished = self._unfinished, {}
        return list(held.values())


def last_lines(envelopes: Sequence[Envelope], count: int) -> tuple[list[Envelope], int]:
    """Returns the envelopes that hold the last `count` lines, and how many lines they hold."""
    if not (envelopes and count):
        return [], 0
    # A final newline ends the last line, and so does not part it from another.
    final = 1 if envelopes[-1].data.endswith(b"\n") else 0
    wanted = count + final
    for place in reversed(range(len(envelopes))):
        if (newlines := envelopes[place].data.count(b"\n")) >= wanted:
            before = envelopes[place].data.rsplit(b"\n", wanted)[0]
            return [*_after(envelopes[place], len(before) + 1), *envelopes[place + 1 :]], count
        wanted -= newlines
    return list(envelopes), count - wanted + 1


def _after(envelope: Envelope, skip_bytes: int) -> Iterator[Envelope]:
    for piece in as_written(envelope):
        if data := piece.data[skip_bytes:]:
            yield replace(piece, data=data)
        skip_bytes = max(0, skip_bytes - len(piece.data))
