"""A container's output: what Diego sends to Loggregator, and never to the cell's own log."""

from dataclasses import dataclass
from typing import Protocol

from rep.backends.protocol import Stream
from rep.executor.log_rate import LogRate
from rep.model.urls import without_credentials


class OutputSink(Protocol):
    def write(self, guid: str, data: bytes, *, own: bool, stderr: bool = False) -> None:
        """`own` tells the workload's output from the cell's remarks. Must not block."""

    def end(self, guid: str) -> None:
        """The container is gone."""


@dataclass(frozen=True, slots=True)
class AppLog:
    sink: OutputSink
    guid: str
    rate: LogRate | None = None
    """Spares the cell's remarks, which say why an instance ended."""

    def output(self, stream: Stream, data: bytes) -> None:
        self._limited(data, own=True, stderr=stream is Stream.STDERR)

    def check_output(self, _stream: Stream, data: bytes) -> None:
        self._limited(data, own=False)

    def progress(self, line: str) -> None:
        """A line that the definition asked for."""
        self._limited(f"{line}\n".encode(), own=True)

    def remark(self, line: str) -> None:
        data = f"{without_credentials(line)}\n".encode(errors="replace")
        self.sink.write(self.guid, data, own=False)

    def _limited(self, data: bytes, *, own: bool, stderr: bool = False) -> None:
        data, notice = self.rate.admit(data) if self.rate else (data, b"")
        if data:
            self.sink.write(self.guid, data, own=own, stderr=stderr)
        if notice:
            self.sink.write(self.guid, notice, own=True, stderr=True)


def discard(_stream: Stream, _data: bytes) -> None:
    """An `Output` for processes that nobody listens to."""


def byte_size(size: int) -> str:
    """As Diego prints one: `73.1M`."""
    for unit, scale in (("G", 2**30), ("M", 2**20), ("K", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + unit
    return f"{size}B"
