"""One piece of a container's output, with all that is known of it."""

from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from rep.backends.protocol import Stream


class Origin(StrEnum):
    """Who wrote a piece of output. Unlike `source_type`, a definition cannot choose this."""

    WORKLOAD = "workload"
    CHECK = "check"
    CELL = "cell"


class Envelope(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Some bytes of output, and where and when they came from.

    The fields from `tags` on are for Loggregator. Only a remark's `log_source` is stored.
    """

    guid: str = ""
    """The guid of the task or the instance."""
    index: int | None = None
    data: bytes = b""
    stream: Stream = Stream.STDOUT
    """The cell tells of its progress on stdout, and of problems on stderr."""
    origin: Origin = Origin.WORKLOAD
    source_type: str = ""
    """The label that Diego gives it: `CELL`, `HEALTH` or the definition's `log_source`."""
    at_ns: int = 0
    """When the cell got it, or 0 if that is not known."""
    gap: bool = False
    """Whether output is missing here. `data` is then only a line that says so."""
    times: bytes = b""
    """In an envelope that the store has joined, when its later parts came: see `stream.joined`."""
    tags: dict[str, str] | None = None
    """The definition's metric tags."""
    log_guid: str = ""
    """The definition's. Without one, only the cell's own lines are sent."""
    log_source: str = ""
    """The definition's source for a line of the cell's or of a check, in place of `source_type`."""


class OutputSink(Protocol):
    """Where a cell sends its containers' output."""

    def write(self, envelope: Envelope) -> None:
        """Takes one envelope. Must not block."""

    def end(self, guid: str) -> None:
        """Ends a container's output, as the container is gone."""


class NoSink:
    """Drops all output."""

    def write(self, envelope: Envelope) -> None:
        pass

    def end(self, guid: str) -> None:
        pass
