"""`/metrics`, in Prometheus's text format."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING

from aiohttp import web

from rep.backends.protocol import Backend
from rep.base.clock import monotonic_s
from rep.cell.cell import Cell
from rep.executor.container import State
from rep.executor.ledger import MB
from rep.executor.timings import BOUNDS_S, PHASES, Histogram

if TYPE_CHECKING:
    from prometheus_client.core import Metric

_LAG_INTERVAL_S = 0.25
_HELP = {
    "memory_bytes": "Memory for reservations",
    "disk_bytes": "Disk for reservations",
    "slots": "Container slots",
    "containers": "Containers",
    "cell": "Cells in this state",
    "engine_errors": "Failed calls to the container runtime",
    "bbs_errors": "Calls that the BBS did not answer",
    "loggregator_bytes": "Memory for what waits for Loggregator",
    "loggregator_sent_envelopes": "Lines and metrics that Loggregator has taken",
    "loggregator_dropped_lines": "Lines lost because Loggregator was slow or away",
    "loggregator_dropped_metrics": "Metrics lost because Loggregator was slow or away",
}


class Metrics:
    """Serves the metrics of one cell, or the sums over a cluster's."""

    def __init__(
        self, cells: Callable[[], Iterable[Cell]], *, engine: Backend | None = None
    ) -> None:
        """Pass the `engine` that cells share, or its errors would be counted once for each."""
        self._cells = cells
        self._engine = engine
        self._lag = Histogram()

    def route(self) -> web.RouteDef:
        return web.get("/metrics", self._serve)

    async def watch_loop(self) -> None:
        """Measures how late the event loop runs its timers, until cancelled."""
        while True:
            due_s = monotonic_s() + _LAG_INTERVAL_S
            await asyncio.sleep(_LAG_INTERVAL_S)
            self._lag.observe(max(0, monotonic_s() - due_s))

    async def _serve(self, _request: web.Request) -> web.Response:
        reading = _Reading()
        reading.lag.add(self._lag)
        for cell in list(self._cells()):
            reading.add(cell)
            await asyncio.sleep(0)
        if self._engine:
            reading.counters["engine_errors"] = self._engine.errors
        body = await asyncio.to_thread(reading.render)
        return web.Response(body=body, content_type="text/plain", charset="utf-8")


@dataclass(slots=True)
class _Reading:
    """The figures of one scrape. It is also a collector for `prometheus_client`."""

    gauges: Counter[tuple[str, str]] = field(default_factory=Counter)
    counters: Counter[str] = field(default_factory=Counter)
    phases: dict[str, Histogram] = field(default_factory=lambda: {p: Histogram() for p in PHASES})
    lag: Histogram = field(default_factory=Histogram)

    def add(self, cell: Cell) -> None:
        ledger, runtime = cell.executor.ledger, cell.executor.runtime
        for state, sizes in (("total", ledger.total), ("available", ledger.available)):
            self.gauges["memory_bytes", state] += sizes.memory_mb * MB
            self.gauges["disk_bytes", state] += sizes.disk_mb * MB
            self.gauges["slots", state] += sizes.containers
        states = Counter(container.state for container in cell.executor.containers())
        for state in State:
            self.gauges["containers", state.value] += states[state]
        for name, holds in (
            ("healthy", cell.health.healthy),
            ("evacuating", cell.evacuating.is_set()),
            ("store_full", cell.store.problem),
        ):
            self.gauges["cell", name] += 1 if holds else 0
        self.counters["engine_errors"] += runtime.backend.errors
        self.counters["bbs_errors"] += cell.bbs.errors
        if delivery := runtime.meter.delivery:
            self.gauges["cell", "loggregator_unavailable"] += 1 if delivery.is_away else 0
            self.gauges["loggregator_bytes", "queued"] += delivery.queued_bytes
            self.counters["loggregator_sent_envelopes"] += delivery.sent
            self.counters["loggregator_dropped_lines"] += delivery.dropped_lines
            self.counters["loggregator_dropped_metrics"] += delivery.dropped_metrics
        for phase, histogram in runtime.timings.items():
            self.phases[phase].add(histogram)

    def render(self) -> bytes:
        """Formats the figures. Blocks, because the first call imports the library."""
        from prometheus_client import generate_latest

        return generate_latest(self)

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import core

        for name in dict.fromkeys(name for name, _ in self.gauges):
            gauge = core.GaugeMetricFamily(f"rep_{name}", _HELP[name], labels=["state"])
            for (each, state), value in self.gauges.items():
                if each == name:
                    gauge.add_metric([state], value)
            yield gauge
        for name, count in self.counters.items():
            yield core.CounterMetricFamily(f"rep_{name}", _HELP[name], count)
        phases = core.HistogramMetricFamily(
            "rep_phase_duration_seconds", "Phases of containers' lives", labels=["phase"]
        )
        for phase, histogram in self.phases.items():
            phases.add_metric([phase], _buckets(histogram), histogram.sum_s)
        yield phases
        yield core.HistogramMetricFamily(
            "rep_event_loop_lag_seconds", "How late timers fire", _buckets(self.lag), self.lag.sum_s
        )


def _buckets(histogram: Histogram) -> list[tuple[str, float]]:
    bounds = (*map(str, map(float, BOUNDS_S)), "+Inf")
    return list(zip(bounds, accumulate(histogram.counts), strict=True))
