"""Finds the best cell for a job without scoring every cell. It is used when no plug-in is.

Cells of one zone, size and kind keep their order whatever the size of the work, so each such group
is a sorted list. Only an LRP's own instances disturb that order, and the search down a list ends at
the first cell that has as few of them as any. `Evaluation` picks the same winners by a scan.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from rep.auctioneer import diego
from rep.auctioneer.fleet import Candidate, Fleet, Spread
from rep.auctioneer.jobs import Demand
from rep.auctioneer.rule_filters import RuleFilter

_NO_SPREAD = Spread()


@dataclass(slots=True, eq=False)
class _Group:
    """Cells of one zone, size and kind, sorted by their base score."""

    sample: Candidate
    is_task: bool
    keys: list[int] = field(default_factory=list)
    """Sorted. Each is `base score * number of cells + position`, so the position breaks ties."""
    key_at: dict[int, int] = field(default_factory=dict)
    """The same keys, by cell position."""


@dataclass(slots=True, eq=False)
class _Compatible:
    """The cells that pass Diego's filters for some work."""

    cells: list[Candidate]
    error: str
    groups: list[_Group]
    shortages: dict[tuple[int, int], tuple[int, str]] = field(default_factory=dict)
    """By memory and disk: a count of reservations, and the error that was worked out then."""


@dataclass(slots=True)
class _Search:
    """The search of one group for one demand, kept from one instance to the next."""

    group: _Group
    zone: str
    size_score: int
    memory_mb: int
    fewest: int | None = 0
    """The fewest instances on any cell with room, or `None` if no cell has room.

    It stays a lower bound, because within an auction cells only fill.
    """


class Ranking:
    """Keeps a fleet's cells sorted by score while an auction reserves room on them."""

    def __init__(self, fleet: Fleet, demands: Iterable[Demand]) -> None:
        self._fleet = fleet
        self._cell_count = len(fleet.cells)
        sizes = [(demand.memory_mb, demand.disk_mb) for demand in demands]
        self._least_memory_mb = min((memory_mb for memory_mb, _ in sizes), default=0)
        self._least_disk_mb = min((disk_mb for _, disk_mb in sizes), default=0)
        self._compatible_by_needs: dict[Hashable, _Compatible] = {}
        self._groups: dict[Hashable, _Group] = {}
        self._groups_of: list[list[_Group]] = [[] for _ in fleet.cells]
        self._searches: dict[Demand, dict[Hashable, list[_Search]]] = {}
        self._seen = fleet.reservations

    def winner(self, demand: Demand, rule_filter: RuleFilter | None = None) -> Candidate | None:
        """Returns the cell with the lowest score, in the zones with the fewest instances."""
        for _, cell in self._fleet.reserved_since(self._seen):
            for group in self._groups_of[cell.position]:
                self._reposition(cell, group)
        self._seen = self._fleet.reservations
        spread = _NO_SPREAD if demand.is_task else self._fleet.spreads[demand.guid]
        best: tuple[int, int] | None = None
        for search in self._searches_for(demand, rule_filter):
            in_zone = spread.zones.get(search.zone, 0)
            if best is not None and in_zone > best[0]:
                continue
            key = self._lowest(search, demand.disk_mb, spread.cells, rule_filter)
            if key is not None and (best is None or (in_zone, key) < best):
                best = in_zone, key
        return None if best is None else self._fleet.cells[best[1] % self._cell_count]

    def forget(self, demand: Demand) -> None:
        """Frees the searches of a demand that has no more jobs."""
        self._searches.pop(demand, None)

    def error(self, demand: Demand) -> str:
        """Says why there is no winner."""
        found, now = self._compatible(demand, ()), self._fleet.reservations
        if found.error:
            return found.error
        size = demand.memory_mb, demand.disk_mb
        if size not in found.shortages or found.shortages[size][0] != now:
            found.shortages[size] = now, diego.shortage(found.cells, demand)
        return found.shortages[size][1]

    def _lowest(
        self,
        search: _Search,
        disk_mb: int,
        instances: dict[int, int],
        rule_filter: RuleFilter | None,
    ) -> int | None:
        """Returns the key of a group's best cell with room, with the work's full score in it."""
        if (floor := search.fewest) is None:
            return None
        cells, cell_count, memory_mb = self._fleet.cells, self._cell_count, search.memory_mb
        step = diego.LOCALITY * cell_count
        lowest = fewest = None
        for key in search.group.keys:
            cell = cells[key % cell_count]
            if cell.memory_mb < memory_mb or cell.disk_mb < disk_mb:
                continue
            count = instances.get(cell.position, 0)
            if (fewest is not None and count >= fewest) or (
                rule_filter and not rule_filter.passes(cell)
            ):
                continue
            fewest = count
            if lowest is None or key + count * step < lowest:
                lowest = key + count * step
            if count == floor:
                break
        search.fewest = fewest
        return None if lowest is None else lowest + search.size_score

    def _searches_for(self, demand: Demand, rule_filter: RuleFilter | None) -> list[_Search]:
        searches, identity = (
            self._searches.setdefault(demand, {}),
            rule_filter and rule_filter.identity,
        )
        if identity not in searches:
            searches[identity] = [
                _Search(
                    group,
                    group.sample.state.zone,
                    diego.size_score(group.sample, demand) * self._cell_count,
                    group.sample.memory_for(demand),
                )
                for group in self._compatible(
                    demand, rule_filter.host_labels if rule_filter else ()
                ).groups
                if rule_filter is None or rule_filter.might_pass(group.sample)
            ]
        return searches[identity]

    def _compatible(self, demand: Demand, labels: tuple[str, ...]) -> _Compatible:
        kind = diego.rootfs_kind(demand.rootfs)
        needs = demand.is_task, kind, demand.volume_drivers, demand.placement_tags, labels
        if needs not in self._compatible_by_needs:
            cells, error = diego.compatible(self._fleet.cells, demand)
            alike: dict[Hashable, list[Candidate]] = {}
            for cell in cells:
                state = cell.state
                kind_of_cell = state.zone, state.total_resources, state.proxy_memory_allocation_mb
                has = tuple(label in cell.labels for label in labels)
                alike.setdefault((kind_of_cell, has), []).append(cell)
            groups = [self._group(members, is_task=demand.is_task) for members in alike.values()]
            self._compatible_by_needs[needs] = _Compatible(cells, error, groups)
        return self._compatible_by_needs[needs]

    def _group(self, members: list[Candidate], *, is_task: bool) -> _Group:
        identity = is_task, tuple(cell.position for cell in members)
        if identity not in self._groups:
            self._groups[identity] = group = _Group(members[0], is_task)
            for cell in members:
                self._groups_of[cell.position].append(group)
                self._reposition(cell, group)
        return self._groups[identity]

    def _reposition(self, cell: Candidate, group: _Group) -> None:
        """Sorts a cell into its group anew, or leaves it out if no job of this auction fits it."""
        if (old := group.key_at.pop(cell.position, None)) is not None:
            del group.keys[bisect_left(group.keys, old)]
        if (
            cell.containers > 0
            and cell.memory_mb >= self._least_memory_mb
            and cell.disk_mb >= self._least_disk_mb
        ):
            base_score = diego.base_score(cell, self._fleet.settings, is_task=group.is_task)
            group.key_at[cell.position] = key = base_score * self._cell_count + cell.position
            insort(group.keys, key)
