"""What a simulation found. This is the JSON of `rep simulate --json`."""

import math
from typing import Self

from msgspec import Struct


class Waits(Struct, frozen=True, kw_only=True):
    """A wait that never ended counts with the time that it had lasted."""

    count: int
    unfinished: int
    mean_s: float
    percentiles_s: list[float]
    """From the 0th to the 100th. Empty if nothing waited."""

    @classmethod
    def of(cls, waits_s: list[float], *, unfinished: int) -> Self:
        ordered, count = sorted(waits_s), len(waits_s)
        ranks = (max(0, math.ceil(count * p / 100) - 1) for p in range(101 if count else 0))
        return cls(
            count=count,
            unfinished=unfinished,
            mean_s=round(math.fsum(ordered) / max(1, count), 3),
            percentiles_s=[round(ordered[rank], 3) for rank in ranks],
        )


class Waiting(Struct, frozen=True, kw_only=True):
    instance_placed: Waits
    instance_running: Waits
    task_placed: Waits


class Reason(Struct, frozen=True, kw_only=True):
    name: str
    """Of the entry in the scenario."""
    reason: str
    count: int


class PlacementFailures(Struct, frozen=True, kw_only=True):
    count: int
    """Each wait for a cell counts once, however many auctions it lost."""
    unplaced_at_end: int
    reasons: list[Reason]


class CellUse(Struct, frozen=True, kw_only=True):
    cell_id: str
    zone: str
    memory: list[float | None]
    """The share that is reserved, at each sample. None while the cell is away."""


class Gap(Struct, frozen=True, kw_only=True):
    """Between the highest and the lowest, over the samples."""

    mean: float
    worst: float


class Balance(Struct, frozen=True, kw_only=True):
    cell_memory_gap: Gap
    zone_memory_gap: Gap
    app_zone_gap: Gap
    """In instances of one app."""
    cells_in_use: float
    cells: list[CellUse]
    zones: dict[str, list[float | None]]


class App(Struct, frozen=True, kw_only=True):
    name: str
    instances: int
    first_start_s: float | None
    """From its arrival. None if it never served. The times below count from then."""
    downtime_s: float
    outages: int
    longest_outage_s: float
    degraded_s: float
    """While it served, but had lost an instance."""
    crashes: int


class TaskGroup(Struct, kw_only=True):
    name: str
    arrived: int = 0
    succeeded: int = 0
    failed: int = 0
    failure_reasons: dict[str, int] = {}


class FaultSpan(Struct, kw_only=True):
    cell_id: str
    kind: str
    start_s: float
    end_s: float


class Timeline(Struct, frozen=True, kw_only=True):
    time_s: list[float] = []
    desired: list[int] = []
    missing: list[int] = []
    """The most desired instances that were not serving, at any time since the last sample."""
    unplaced: list[int] = []
    """Likewise, the most instances and tasks that had lost an auction and still waited."""
    cell_memory_gap: list[float] = []


class Run(Struct, frozen=True, kw_only=True):
    placement: str
    placement_failures: PlacementFailures
    waiting: Waiting
    balance: Balance
    apps: list[App]
    tasks: list[TaskGroup]
    faults: list[FaultSpan]
    timeline: Timeline


class Report(Struct, frozen=True, kw_only=True):
    scenario: str
    description: str
    seed: int
    duration_s: float
    runs: list[Run]
