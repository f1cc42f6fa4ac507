"""Sends the cell's periodic metrics, under Diego's names."""

from rep.base.clock import ticks
from rep.cell.cell import Cell
from rep.executor.container import State
from rep.executor.ledger import MB
from rep.output.meter import Meter

_STARTING = (State.RESERVED, State.INITIALIZING, State.CREATED)


async def report_capacity_and_requests(cell: Cell, meter: Meter) -> None:
    async for _ in ticks(cell.config.report_interval):
        _send_capacity(cell, meter)
        _send_requests(cell, meter)


async def report_health(cell: Cell) -> None:
    async for _ in ticks(cell.config.garden_healthcheck_emission_interval):
        cell.health.report()


def _send_capacity(cell: Cell, meter: Meter) -> None:
    total, free = cell.executor.ledger.total, cell.executor.ledger.available
    containers, samples = cell.executor.containers(), cell.metrics.samples
    usages = [samples[container].usage for container in containers if container in samples]
    sizes = {
        "CapacityTotalMemory": total.memory_mb,
        "CapacityTotalDisk": total.disk_mb,
        "CapacityRemainingMemory": free.memory_mb,
        "CapacityRemainingDisk": free.disk_mb,
        "CapacityAllocatedMemory": total.memory_mb - free.memory_mb,
        "CapacityAllocatedDisk": total.disk_mb - free.disk_mb,
        "ContainerUsageMemory": sum(usage.memory_bytes // MB for usage in usages),
        "ContainerUsageDisk": sum(usage.disk_bytes // MB for usage in usages),
    }
    counts = {
        "CapacityTotalContainers": total.containers,
        "CapacityRemainingContainers": free.containers,
        "ContainerCount": len(containers),
        "StartingContainerCount": len([each for each in containers if each.state in _STARTING]),
    }
    for unit, values in (("MiB", sizes), ("Metric", counts)):
        for name, value in values.items():
            meter.gauge(name, value, unit, {"zone": cell.config.zone})


def _send_requests(cell: Cell, meter: Meter) -> None:
    for request_type, tally in cell.requests.by_type.items():
        tags = {"request-type": request_type}
        counts = {
            "RequestsStarted": tally.started,
            "RequestsSucceeded": tally.succeeded,
            "RequestsFailed": tally.failed,
            "RequestsInFlight": tally.started - tally.succeeded - tally.failed,
            "RequestsCancelled": 0,  # As in Diego, a request outlives a client that leaves.
        }
        for name, value in counts.items():
            meter.gauge(name, value, tags=tags)
        meter.duration("RequestLatencyMax", tally.longest_s, tags)
        tally.longest_s = 0
