"""Samples how evenly the cells and the zones are used."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

from rep.cell.cell import Cell
from rep.model.records import ActualLRP
from rep.simulation.report import Balance, CellUse, Gap


class BalanceSampler:
    """Collects the samples for a report's `Balance`. `zones` maps each cell id to its zone."""

    def __init__(self, zones: Mapping[str, str]) -> None:
        self._cells = [CellUse(cell_id=name, zone=zone, memory=[]) for name, zone in zones.items()]
        self._zones: dict[str, list[float | None]] = {zone: [] for zone in zones.values()}
        self.cell_gaps: list[float] = []
        self._zone_gaps: list[float] = []
        self._app_gaps: list[float] = []
        self._in_use: list[int] = []

    def sample(self, cells: Mapping[str, Cell | None], serving: Iterable[ActualLRP]) -> None:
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
        apps: dict[str, Counter[str]] = defaultdict(Counter)
        for actual in serving:
            apps[actual.process_guid][actual.availability_zone] += 1
        self._in_use.append(in_use)
        self.cell_gaps.append(round(_gap(shares), 4))
        self._zone_gaps.append(_gap(by_zone.values()))
        self._app_gaps += [_gap(counts[zone] for zone in total) for counts in apps.values()]

    def balance(self) -> Balance:
        return Balance(
            cell_memory_gap=_summary(self.cell_gaps),
            zone_memory_gap=_summary(self._zone_gaps),
            app_zone_gap=_summary(self._app_gaps),
            cells_in_use=round(fmean(self._in_use), 2),
            cells=self._cells,
            zones=self._zones,
        )


def _gap(values: Iterable[float]) -> float:
    listed = list(values) or [0]
    return max(listed) - min(listed)


def _summary(gaps: list[float]) -> Gap:
    return Gap(mean=round(fmean(gaps or [0]), 4), worst=round(max(gaps, default=0), 4))
