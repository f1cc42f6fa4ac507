"""One piece of a container's output, with all that is known of it."""

from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from rep.backends.protocol import Stream


class Origin(StrEnum):
    """Who wrote it. Unlike `source_type`, a definition cannot choose this."""

    WORKLOAD = "workload"
    CHECK = "check"
    CELL = "cell"


class Envelope(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Stored, without its tags."""

    guid: str = ""
    """The task's or the instance's."""
    index: int | None = None
    data: bytes = b""
    stream: Stream = Stream.STDOUT
    """The cell tells of its progress on stdout, and of problems on stderr."""
    origin: Origin = Origin.WORKLOAD
    source_type: str = ""
    """Loggregator's: `CELL`, `HEALTH` or the definition's `log_source`."""
    at_ns: int = 0
    """When the cell got it, or 0 if that is not known."""
    gap: bool = False
    """Output is missing here. `data` is then not the workload's, but a line that says so."""
    tags: dict[str, str] | None = None
    """The instance's metric tags."""


class OutputSink(Protocol):
    """Where a cell sends its containers' output."""

    def write(self, envelope: Envelope) -> None:
        """Must not block."""

    def end(self, guid: str) -> None:
        """The container is gone."""


class NoSink:
    """Drops all output."""

    def write(self, envelope: Envelope) -> None:
        pass

    def end(self, guid: str) -> None:
        pass
