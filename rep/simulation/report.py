"""What a simulation found. This is the JSON of `rep simulate --json`."""

import math
from typing import Self

from msgspec import UNSET, Struct, UnsetType

from rep.lager.timeline.wording import duration


class Waits(Struct, frozen=True, kw_only=True):
    """Statistics of one kind of wait. One that never ended counts with the time that it lasted."""

    count: int
    unfinished: int
    mean_s: float
    percentiles_s: list[float]
    """The percentiles from the 0th to the 100th. Empty if nothing waited."""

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
    """How often one entry's work failed to be placed for one reason."""

    name: str
    """The name of the entry in the scenario."""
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
    """The share of memory that is reserved, at each sample. None while the cell is away."""


class Gap(Struct, frozen=True, kw_only=True):
    """The difference between the highest and the lowest value, summarised over the samples."""

    mean: float
    worst: float


class Balance(Struct, frozen=True, kw_only=True):
    """How evenly the cells and the zones were used."""

    cell_memory_gap: Gap
    zone_memory_gap: Gap
    app_zone_gap: Gap
    """The gap between zones in the number of one app's instances."""
    cells_in_use: float
    cells: list[CellUse]
    zones: dict[str, list[float | None]]


class App(Struct, frozen=True, kw_only=True):
    """One app's availability during a run."""

    name: str
    instances: int
    first_start_s: float | None
    """From its arrival until it first served, or None. The times below count from then."""
    downtime_s: float
    outages: int
    longest_outage_s: float
    degraded_s: float
    """The time for which it served, but had lost an instance."""
    crashes: int


class TaskGroup(Struct, kw_only=True):
    name: str
    arrived: int = 0
    succeeded: int = 0
    failed: int = 0
    failure_reasons: dict[str, int] = {}


class FaultSpan(Struct, kw_only=True):
    """When one fault was in force on one cell."""

    cell_id: str
    kind: str
    start_s: float
    end_s: float


class Timeline(Struct, frozen=True, kw_only=True):
    """Series with one value for each sample."""

    time_s: list[float] = []
    desired: list[int] = []
    missing: list[int] = []
    """The most desired instances that were not serving, at any time since the last sample."""
    unplaced: list[int] = []
    """Likewise, the most instances and tasks that had lost an auction and still waited."""
    cell_memory_gap: list[float] = []


class OutsideAuctions(Struct, kw_only=True):
    """How an outside auctioneer's auctions went."""

    auctions: int = 0
    ended_by_silence: int = 0
    """Those that left work neither placed nor reported as unplaced."""
    late_offers: int = 0
    """Requests to `/work` that came when no auction was open."""
    slow_requests: int = 0
    """Requests to a cell with a slow fault, during which virtual time followed real time."""


class Outcome(Struct, frozen=True, kw_only=True):
    """Whether a run has met one `--require`."""

    requirement: str
    figure: str
    found: float
    met: bool


class Run(Struct, frozen=True, kw_only=True):
    """The results of playing the scenario with one placement configuration."""

    placement: str
    placement_failures: PlacementFailures
    waiting: Waiting
    balance: Balance
    apps: list[App]
    tasks: list[TaskGroup]
    faults: list[FaultSpan]
    timeline: Timeline
    auctioneer: OutsideAuctions | UnsetType = UNSET
    requirements: list[Outcome] | UnsetType = UNSET


class Report(Struct, frozen=True, kw_only=True):
    scenario: str
    description: str
    seed: int
    duration_s: float
    runs: list[Run]


def never_ran(app: App) -> bool:
    return app.first_start_s is None and app.instances > 0


def seconds(value: float) -> str:
    """A time of the report, in words."""
    return duration(round(value * 1e9)) if value else "0"
