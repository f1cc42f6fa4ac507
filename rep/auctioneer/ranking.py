"""Finds the winner when no plug-in has a say, without scoring every cell.

Cells of one zone, size and kind keep their order whatever the size of the work, so each such group
is a sorted list. Only an LRP's own instances disturb that order, and the walk down a list ends
at the first cell that has as few of them as any. `Contest` picks the same winners by a scan.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from rep.auctioneer import diego
from rep.auctioneer.fleet import Bidder, Fleet, Spread
from rep.auctioneer.lots import Demand
from rep.auctioneer.sieves import Sieve

_NO_SPREAD = Spread()


@dataclass(slots=True, eq=False)
class _Group:
    sample: Bidder
    is_task: bool
    keys: list[int] = field(default_factory=list)
    """Each is a cell's standing and position in one number."""
    key_at: dict[int, int] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class _Field:
    """The cells that pass Diego's filters for some work."""

    cells: list[Bidder]
    error: str
    groups: list[_Group]
    shortages: dict[tuple[int, int], tuple[int, str]] = field(default_factory=dict)


@dataclass(slots=True)
class _Walk:
    group: _Group
    zone: str
    share: int
    memory_mb: int
    fewest: int | None = 0
    """No cell with room has fewer instances: within an auction, cells only fill. `None`: full."""


class Ranking:
    def __init__(self, fleet: Fleet, demands: Iterable[Demand]) -> None:
        self._fleet = fleet
        self._width = len(fleet.cells)
        sizes = [(demand.memory_mb, demand.disk_mb) for demand in demands]
        self._least_memory_mb = min((memory_mb for memory_mb, _ in sizes), default=0)
        self._least_disk_mb = min((disk_mb for _, disk_mb in sizes), default=0)
        self._fields: dict[Hashable, _Field] = {}
        self._groups: dict[Hashable, _Group] = {}
        self._groups_of: list[list[_Group]] = [[] for _ in fleet.cells]
        self._walks: dict[Demand, dict[Hashable, list[_Walk]]] = {}
        self._seen = fleet.reservations

    def winner(self, demand: Demand, sieve: Sieve | None = None) -> Bidder | None:
        for _, cell in self._fleet.reserved_since(self._seen):
            for group in self._groups_of[cell.position]:
                self._seat(cell, group)
        self._seen = self._fleet.reservations
        spread = _NO_SPREAD if demand.is_task else self._fleet.spreads[demand.guid]
        best: tuple[int, int] | None = None
        for walk in self._walks_for(demand, sieve):
            in_zone = spread.zones.get(walk.zone, 0)
            if best is not None and in_zone > best[0]:
                continue
            key = self._lowest(walk, demand.disk_mb, spread.cells, sieve)
            if key is not None and (best is None or (in_zone, key) < best):
                best = in_zone, key
        return None if best is None else self._fleet.cells[best[1] % self._width]

    def forget(self, demand: Demand) -> None:
        self._walks.pop(demand, None)

    def error(self, demand: Demand) -> str:
        """Why there is no winner."""
        found, now = self._field(demand, ()), self._fleet.reservations
        if found.error:
            return found.error
        size = demand.memory_mb, demand.disk_mb
        if size not in found.shortages or found.shortages[size][0] != now:
            found.shortages[size] = now, diego.shortage(found.cells, demand)
        return found.shortages[size][1]

    def _lowest(
        self, walk: _Walk, disk_mb: int, instances: dict[int, int], sieve: Sieve | None
    ) -> int | None:
        if (floor := walk.fewest) is None:
            return None
        cells, width, memory_mb = self._fleet.cells, self._width, walk.memory_mb
        step = diego.LOCALITY * width
        lowest = fewest = None
        for key in walk.group.keys:
            cell = cells[key % width]
            if cell.memory_mb < memory_mb or cell.disk_mb < disk_mb:
                continue
            count = instances.get(cell.position, 0)
            if (fewest is not None and count >= fewest) or (sieve and not sieve.passes(cell)):
                continue
            fewest = count
            if lowest is None or key + count * step < lowest:
                lowest = key + count * step
            if count == floor:
                break
        walk.fewest = fewest
        return None if lowest is None else lowest + walk.share

    def _walks_for(self, demand: Demand, sieve: Sieve | None) -> list[_Walk]:
        walks, identity = self._walks.setdefault(demand, {}), sieve and sieve.identity
        if identity not in walks:
            walks[identity] = [
                _Walk(
                    group,
                    group.sample.state.zone,
                    diego.share(group.sample, demand) * self._width,
                    group.sample.memory_for(demand),
                )
                for group in self._field(demand, sieve.host_labels if sieve else ()).groups
                if sieve is None or sieve.might_pass(group.sample)
            ]
        return walks[identity]

    def _field(self, demand: Demand, labels: tuple[str, ...]) -> _Field:
        kind = diego.rootfs_kind(demand.rootfs)
        needs = demand.is_task, kind, demand.volume_drivers, demand.placement_tags, labels
        if needs not in self._fields:
            cells, error = diego.compatible(self._fleet.cells, demand)
            alike: dict[Hashable, list[Bidder]] = {}
            for cell in cells:
                state = cell.state
                likeness = state.zone, state.total_resources, state.proxy_memory_allocation_mb
                has = tuple(label in cell.labels for label in labels)
                alike.setdefault((likeness, has), []).append(cell)
            groups = [self._group(members, is_task=demand.is_task) for members in alike.values()]
            self._fields[needs] = _Field(cells, error, groups)
        return self._fields[needs]

    def _group(self, members: list[Bidder], *, is_task: bool) -> _Group:
        identity = is_task, tuple(cell.position for cell in members)
        if identity not in self._groups:
            self._groups[identity] = group = _Group(members[0], is_task)
            for cell in members:
                self._groups_of[cell.position].append(group)
                self._seat(cell, group)
        return self._groups[identity]

    def _seat(self, cell: Bidder, group: _Group) -> None:
        """Leaves out a cell that has no room for anything in this auction."""
        if (old := group.key_at.pop(cell.position, None)) is not None:
            del group.keys[bisect_left(group.keys, old)]
        if (
            cell.containers > 0
            and cell.memory_mb >= self._least_memory_mb
            and cell.disk_mb >= self._least_disk_mb
        ):
            standing = diego.standing(cell, self._fleet.settings, is_task=group.is_task)
            group.key_at[cell.position] = key = standing * self._width + cell.position
            insort(group.keys, key)
