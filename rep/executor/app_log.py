"""Puts a container's output into envelopes. None of it goes to the cell's own log."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from rep.backends.protocol import Stream
from rep.base.clock import Clock
from rep.executor.container import Container
from rep.executor.log_rate import LogRate
from rep.model.auction import LRPItem
from rep.model.gaps import Gap
from rep.model.urls import without_credentials
from rep.output.envelope import Envelope, Origin, OutputSink
from rep.output.meter import Meter

_LABELS = {Origin.CELL: "CELL", Origin.CHECK: "HEALTH"}


@dataclass(slots=True)
class AppLog:
    """Writes one container's output, and the cell's remarks on it, to the output sink."""

    sink: OutputSink
    clock: Clock
    meter: Meter
    record: Container
    rate: LogRate | None = None
    """Limits the output, but not the cell's remarks, which say why an instance ended."""
    log_source: str = ""
    """Loggregator's source for the cell's remarks, if it is not the definition's."""

    def under(self, log_source: str) -> "AppLog":
        """This log, for the remarks on a step that has a `log_source` of its own."""
        is_usual = log_source in ("", self._remark_source)
        return self if is_usual else replace(self, log_source=log_source)

    def output(self, source_type: str, stream: Stream, data: bytes) -> None:
        """Writes what one of the workload's processes printed."""
        self._limited(Origin.WORKLOAD, source_type, stream, data)

    def check_output(self, source_type: str, stream: Stream, data: bytes) -> None:
        """Writes what a health check printed. With no `source_type`, it is not sent on."""
        self._limited(Origin.CHECK, source_type, stream, data)

    def progress(self, source_type: str, line: str) -> None:
        """Writes the line of an `emit_progress` action."""
        self.output(source_type, Stream.STDOUT, f"{line}\n".encode())

    def remark(self, line: str, stream: Stream = Stream.STDOUT) -> None:
        """Writes a line of the cell's own, about its progress."""
        data = f"{without_credentials(line)}\n".encode(errors="replace")
        self._send(Origin.CELL, self._remark_source, stream, data)

    def complain(self, line: str) -> None:
        """Writes a line of the cell's own, about a problem."""
        self.remark(line, Stream.STDERR)

    def end(self) -> None:
        self.sink.end(self.record.guid)

    @property
    def _remark_source(self) -> str:
        request = self.record.request
        return self.log_source or (request.log_source if request else "")

    def _limited(self, origin: Origin, source_type: str, stream: Stream, data: bytes) -> None:
        if isinstance(data, Gap):
            self._send(origin, source_type, Stream.STDERR, data.value, gap=True)
            return
        data, notice = self.rate.admit(data) if self.rate else (data, b"")
        if data:
            self._send(origin, source_type, stream, data)
        if notice:
            self.meter.count("AppInstanceExceededLogRateLimitCount")
            label = _LABELS.get(origin, source_type)
            self._send(Origin.WORKLOAD, label, Stream.STDERR, notice)

    def _send(
        self, origin: Origin, source_type: str, stream: Stream, data: bytes, *, gap: bool = False
    ) -> None:
        item = self.record.item
        envelope = Envelope(
            guid=item.guid,
            index=item.index if isinstance(item, LRPItem) else None,
            data=data,
            stream=stream,
            origin=origin,
            source_type=_LABELS.get(origin, source_type),
            at_ns=self.clock(),
            gap=gap,
            tags=self.record.metric_tags or None,
            log_guid=self.record.log_guid if source_type else "",
            log_source=source_type,
        )
        self.sink.write(envelope)


def without_source(
    output: Callable[[str, Stream, bytes], None], _source_type: str, stream: Stream, data: bytes
) -> None:
    """Passes on the output of a check that has `suppress_log_output`."""
    output("", stream, data)


def discard(*_output: object) -> None:
    """Takes the output of a process that nobody listens to."""


def byte_size(size: int) -> str:
    """A size as Diego prints it: `73.1M`."""
    for unit, scale in (("G", 2**30), ("M", 2**20), ("K", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + unit
    return f"{size}B"
