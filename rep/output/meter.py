"""Where a cell's parts report Diego's metrics, such as `RepBulkSyncDuration`."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from rep.base.clock import monotonic_s


@dataclass(slots=True)
class Delivery:
    """What has become of a cell's lines and metrics on their way to Loggregator."""

    sent: int = 0
    dropped_lines: int = 0
    dropped_metrics: int = 0
    queued_bytes: int = 0
    is_away: bool = False


class Meter:
    """Takes the cell's own metrics. This one drops them, and Loggregator's subclass sends them."""

    delivery: Delivery | None = None
    """None unless the metrics go somewhere."""

    def count(self, name: str) -> None:
        """Adds one to a counter."""

    def gauge(
        self, name: str, value: float, unit: str = "Metric", tags: Mapping[str, str] | None = None
    ) -> None:
        """Reports a value."""

    def duration(self, name: str, seconds: float, tags: Mapping[str, str] | None = None) -> None:
        self.gauge(name, round(seconds * 1e9), "nanos", tags)

    def timing(self, succeeded: str, failed: str) -> AbstractContextManager[None]:
        """Reports how long the body takes, under the name that says how it ended."""
        return nullcontext() if self is NO_METER else self._timing(succeeded, failed)

    @contextmanager
    def _timing(self, succeeded: str, failed: str) -> Iterator[None]:
        started_s = monotonic_s()
        try:
            yield
        except Exception:
            self.duration(failed, monotonic_s() - started_s)
            raise
        self.duration(succeeded, monotonic_s() - started_s)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Counts the body as one that succeeded or failed, and times it if it succeeded."""
        started_s = monotonic_s()
        try:
            yield
        except Exception:
            self.count(f"{name}FailedCount")
            raise
        self.count(f"{name}SucceededCount")
        self.duration(f"{name}SucceededDuration", monotonic_s() - started_s)


NO_METER = Meter()
