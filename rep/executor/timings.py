"""How long the phases of containers' lives took, as histograms."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager

from rep.base.clock import monotonic_s

BOUNDS_S = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 600)
PHASES = ("reserve", "create", "start", "run", "destroy")


class Histogram:
    """Counts durations in the buckets of `BOUNDS_S`, and one more for all longer ones."""

    __slots__ = ("counts", "sum_s")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_S) + 1)
        self.sum_s = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS_S, seconds)] += 1
        self.sum_s += seconds

    def add(self, other: "Histogram") -> None:
        self.counts = [a + b for a, b in zip(self.counts, other.counts, strict=True)]
        self.sum_s += other.sum_s

    @contextmanager
    def timing(self) -> Iterator[None]:
        """Observes how long the body takes, unless it raises."""
        started_s = monotonic_s()
        yield
        self.observe(monotonic_s() - started_s)
