"""Some lines or one metric, as they wait to be sent."""

from collections.abc import Iterator

from msgspec import Struct

from rep.backends.protocol import Stream

MAX_LINE_BYTES = 61_440
"""A longer line is sent in pieces, as in Diego."""


class Parcel(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Lines that one container wrote on one stream, or else a metric. Lines are stored."""

    guid: str = ""
    """The container's. Empty for a metric."""
    data: bytes = b""
    """The lines with their line ends, or the metric's encoded envelope."""
    tags: dict[str, str] = {}
    stream: Stream = Stream.STDOUT
    at_ns: int = 0
    """The time of the first line. Each of the others is a nanosecond later than the last."""
    number: int = 0
    """Its place in the order of all parcels."""
    row: str = ""
    """Its key in the store, if it is there."""

    @property
    def tag_bytes(self) -> int:
        return sum(map(len, self.tags)) + sum(map(len, self.tags.values()))

    def lines(self) -> Iterator[bytes]:
        """The lines, split at CR and at LF, without the empty ones."""
        for line in self.data.splitlines():
            if len(line) > MAX_LINE_BYTES:
                yield from pieces(line)
            elif line:
                yield line


def pieces(line: bytes) -> Iterator[bytes]:
    """Cuts a line into pieces of at most `MAX_LINE_BYTES`, between the characters of UTF-8."""
    start = 0
    while len(line) - start > MAX_LINE_BYTES:
        most = start + MAX_LINE_BYTES
        end = next((at for at in range(most, most - 4, -1) if line[at] & 0xC0 != 0x80), most)
        yield line[start:end]
        start = end
    yield line[start:]
