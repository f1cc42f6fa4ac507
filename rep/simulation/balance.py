"""Samples how evenly the cells and the zones are used."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from statistics import fmean

from rep.cell.cell import Cell
from rep.model.records import ActualLRP
from rep.simulation.report import Balance, CellUse, Gap


class ZoneSpread:
    """How many of each app's instances serve in each zone.

    A sample looks only at the apps that have changed, since a real fleet has tens of thousands.
    """

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {}
        self._changed: set[str] = set()
        self._zones: set[str] = set()
        self._gaps: dict[str, float] = {}

    def count(self, actual: ActualLRP, change: int) -> None:
        self._counts.setdefault(actual.process_guid, Counter())[actual.availability_zone] += change
        self._changed.add(actual.process_guid)

    def gaps(self, zones: Collection[str]) -> Collection[float]:
        """For each app that serves, the gap between those zones in the number of its instances."""
        if set(zones) != self._zones:
            self._zones, self._changed = set(zones), set(self._counts)
        while self._changed:
            counts = self._counts[guid := self._changed.pop()]
            self._gaps[guid] = _gap(counts[zone] for zone in zones)
            if not counts.total():
                del self._counts[guid], self._gaps[guid]
        return self._gaps.values()


class BalanceSampler:
    """Collects the samples for a report's `Balance`. `zones` maps each cell id to its zone."""

    def __init__(self, zones: Mapping[str, str]) -> None:
        self._cells = [CellUse(cell_id=name, zone=zone, memory=[]) for name, zone in zones.items()]
        self._zones: dict[str, list[float | None]] = {zone: [] for zone in zones.values()}
        self.cell_gaps: list[float] = []
        self._zone_gaps: list[float] = []
        self._app_gaps: Counter[float] = Counter()
        self._in_use: list[int] = []

    def sample(self, cells: Mapping[str, Cell | None], spread: ZoneSpread) -> None:
        """Takes one sample. The gaps are among the cells that take work, and their zones."""
        shares: list[float] = []
        used: Counter[str] = Counter()
        total: Counter[str] = Counter()
        in_use = 0
        for use in self._cells:
            if (cell := cells[use.cell_id]) is None:
                use.memory.append(None)
                continue
            ledger = cell.executor.ledger
            used_mb = ledger.total.memory_mb - ledger.available.memory_mb
            use.memory.append(round(share := used_mb / ledger.total.memory_mb, 4))
            if ledger.available.containers < ledger.total.containers:
                in_use += 1
            if not cell.evacuating.is_set():
                shares.append(share)
                used[use.zone] += used_mb
                total[use.zone] += ledger.total.memory_mb
        by_zone = {zone: round(used[zone] / total[zone], 4) for zone in total}
        for zone, series in self._zones.items():
            series.append(by_zone.get(zone))
        self._in_use.append(in_use)
        self.cell_gaps.append(round(_gap(shares), 4))
        self._zone_gaps.append(_gap(by_zone.values()))
        self._app_gaps.update(spread.gaps(total))

    def balance(self) -> Balance:
        return Balance(
            cell_memory_gap=_summary(self.cell_gaps),
            zone_memory_gap=_summary(self._zone_gaps),
            app_zone_gap=_summary(list(self._app_gaps), list(self._app_gaps.values())),
            cells_in_use=round(fmean(self._in_use), 2),
            cells=self._cells,
            zones=self._zones,
        )


def _gap(values: Iterable[float]) -> float:
    listed = list(values) or [0]
    return max(listed) - min(listed)


def _summary(gaps: list[float], weights: list[int] | None = None) -> Gap:
    return Gap(
        mean=round(fmean(gaps, weights) if gaps else 0.0, 4), worst=round(max(gaps, default=0), 4)
    )
