"""`/metrics`, in Prometheus's text format."""

import asyncio
from collections import Counter

from aiohttp import web

from rep.cell.cell import Cell
from rep.executor.container import State
from rep.executor.ledger import MB


def metrics_route(cell: Cell) -> web.RouteDef:
    async def metrics(_request: web.Request) -> web.Response:
        body = await asyncio.to_thread(_render, _read(cell))
        return web.Response(body=body, content_type="text/plain", charset="utf-8")

    return web.get("/metrics", metrics)


_Gauges = dict[tuple[str, str], dict[str, float]]
"""Values by `state` label, under each gauge's name and help text."""


def _read(cell: Cell) -> _Gauges:
    ledger = cell.executor.ledger
    sizes = {"total": ledger.total, "available": ledger.available}
    states = Counter(container.state for container in cell.executor.containers())
    return {
        ("memory_bytes", "Memory for reservations"): {
            k: v.memory_mb * MB for k, v in sizes.items()
        },
        ("disk_bytes", "Disk for reservations"): {k: v.disk_mb * MB for k, v in sizes.items()},
        ("slots", "Container slots"): {k: v.containers for k, v in sizes.items()},
        ("containers", "Containers on the cell"): {state.value: states[state] for state in State},
        ("cell", "1 while the cell is in this state"): {
            "healthy": cell.health.healthy,
            "evacuating": cell.evacuating.is_set(),
        },
    }


def _render(gauges: _Gauges) -> bytes:
    """Runs in a thread, because the first call imports the library."""
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()
    for (name, help_text), values in gauges.items():
        gauge = Gauge(f"rep_{name}", help_text, ["state"], registry=registry)
        for state, value in values.items():
            gauge.labels(state).set(value)
    return generate_latest(registry)
