"""Advice for work that lacks room: changes that each let every one of its instances run."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from operator import gt

from rep.auctioneer.fleet import Candidate, Fleet
from rep.auctioneer.jobs import Demand
from rep.base.text import count
from rep.model.placement import Rules

_LEAST_MB = 16
"""No smaller size is advised, since little would run in it."""


@dataclass(frozen=True, slots=True)
class _Size:
    memory_mb: int
    disk_mb: int


@dataclass(frozen=True, slots=True)
class _Room:
    """What a cell has free, and the sizes of the work's own containers on it."""

    cell: Candidate
    own: Sequence[_Size]
    overhead_mb: int
    """The memory that the cell adds to each instance, for its proxy."""

    def slots(self, size: _Size, *, emptied: bool = False) -> int:
        """How many more instances of a size fit. `emptied` is as if its own had gone."""
        gone = self.own if emptied else ()
        memory_mb = self.cell.memory_mb + sum(each.memory_mb for each in gone)
        disk_mb = self.cell.disk_mb + sum(each.disk_mb for each in gone)
        return _slots(
            _Size(memory_mb, disk_mb), self.cell.containers + len(gone), size, self.overhead_mb
        )


class Shortage:
    """How far some work is from running in full, and the ways to make up for that.

    `fleet` has the cells as they are now. `wanted` counts all the work's instances, and `unplaced`
    those that have failed an auction. A `planned` LRP has no instances yet.
    """

    def __init__(
        self,
        fleet: Fleet,
        demand: Demand,
        rules: Rules,
        *,
        wanted: int,
        unplaced: int,
        planned: bool,
    ) -> None:
        self._demand = demand
        self._rules = rules
        self._size = _Size(demand.memory_mb, demand.disk_mb)
        self.wanted = wanted
        self._planned = planned
        own: dict[str, list[_Size]] = {cell.cell_id: [] for cell in fleet.cells}
        indexes = set()
        for cell in () if demand.is_task else fleet.cells:
            for lrp in cell.state.lrps:
                if lrp.process_guid == demand.guid:
                    own[cell.cell_id].append(_Size(lrp.memory_mb, lrp.disk_mb))
                    indexes.add(lrp.index)
        for job, cell in fleet.reserved_since(0):
            if job.demand == demand:
                own[cell.cell_id].append(self._size)
                indexes.add(job.index)
        self._rooms = {
            cell.cell_id: _Room(cell, own[cell.cell_id], cell.memory_for(demand) - demand.memory_mb)
            for cell in fleet.cells
        }
        self._own = [size for sizes in own.values() for size in sizes]
        self._homeless = max(0, wanted - len(indexes))
        self.missing = max(1, unplaced, self._homeless + self._to_grow(self._size))
        """How many more instances of the present size need a place."""
        settled = len(self._own) == len(indexes) and self.missing == self._homeless
        self.scale_to = len(indexes) if settled and not rules.is_global else 0
        """The number of instances that would all run as things are, or 0."""

    def remedy(self, cell_ids: Sequence[str], nearest: Candidate) -> str:
        """Words the ways. `cell_ids` would take the work if they had room, as `nearest` would."""
        rooms = [self._rooms[each] for each in cell_ids if each in self._rooms]
        ways = [*self._shrink(rooms)]
        if self.scale_to:
            ways.append(f"scale {self._demand.guid} down to {self.scale_to}")
        if room := self._rooms.get(nearest.cell_id):
            ways += self._free(room)
        if not self._rules.is_global:  # It would want an instance on the new cell too.
            ways.append(self._add_cells(nearest))
        if not ways:
            return f"make room for {self._demand.guid} on every cell that it matches"
        return ", or ".join(ways)

    def _to_grow(self, size: _Size) -> int:
        """How many containers free too little for their replacement by one of `size`."""
        if self._rules.exclusive:  # Each stops first.
            return 0
        return sum(1 for o in self._own if o.memory_mb < size.memory_mb or o.disk_mb < size.disk_mb)

    def _shrink(self, rooms: list[_Room]) -> Iterator[str]:
        guid, exclusive = self._demand.guid, self._rules.exclusive

        def slots(size: _Size, *, emptied: bool) -> int:
            each = (room.slots(size, emptied=emptied) for room in rooms)
            return sum(min(n, 1) if exclusive else n for n in each)

        def fits_beside(size: _Size) -> bool:
            # A changed definition replaces the instances, and a replacement starts beside the old.
            growing = self._to_grow(size)
            spare = 0 if exclusive or growing == len(self._own) else 1
            return slots(size, emptied=False) >= max(1, self._homeless + growing + spare)

        def fits_afresh(size: _Size) -> bool:
            return slots(size, emptied=True) >= self.wanted

        beside = _largest(self._size, fits_beside)
        afresh = None if exclusive else _largest(self._size, fits_afresh)
        if self._planned and afresh:
            yield self._lower(afresh)
        elif beside and not (afresh and _is_far_below(beside, afresh)):
            yield self._lower(beside)
        elif afresh:
            lower = f", {self._lower(afresh)}" if afresh != self._size else ""
            yield f"remove {guid}{lower} and apply it again"

    def _lower(self, size: _Size) -> str:
        guid, changes = self._demand.guid, []
        if size.memory_mb != self._size.memory_mb:
            changes.append(f"memory of {guid} to {size.memory_mb}M")
        if size.disk_mb != self._size.disk_mb:
            changes.append(f"disk of {guid} to {size.disk_mb}M")
        return f"lower {' and '.join(changes)}" if changes else "wait for the next auction"

    def _free(self, room: _Room) -> Iterator[str]:
        """Advises to remove other work from a cell, if all that is missing would then fit there."""
        cell, missing = room.cell, self.missing
        total = cell.state.total_resources
        needs = (
            missing * (self._size.memory_mb + room.overhead_mb),
            missing * self._size.disk_mb,
            missing,
        )
        most = (
            total.memory_mb - sum(each.memory_mb for each in room.own),
            total.disk_mb - sum(each.disk_mb for each in room.own),
            total.containers - len(room.own),
        )
        if (self._rules.exclusive and missing > 1) or any(map(gt, needs, most)):
            return
        memory_mb, disk_mb = needs[0] - cell.memory_mb, needs[1] - cell.disk_mb
        parts = [f"{memory_mb} MB of memory"] if memory_mb > 0 else []
        parts += [f"{disk_mb} MB of disk"] if disk_mb > 0 else []
        parts += (
            [count(missing - cell.containers, "container")] if missing > cell.containers else []
        )
        if parts:
            yield f"free {' and '.join(parts)} on {cell.cell_id}"

    def _add_cells(self, like: Candidate) -> str:
        total, size = like.state.total_resources, self._size
        memory_mb = like.memory_for(self._demand)
        whole = _Size(total.memory_mb, total.disk_mb)
        if each := _slots(whole, total.containers, size, memory_mb - size.memory_mb):
            number = ceil(self.missing / (1 if self._rules.exclusive else each))
            return f"add {cells(number)} like {like.cell_id}"
        needs = [f"{memory_mb} MB of memory"] if memory_mb > total.memory_mb else []
        needs += [f"{size.disk_mb} MB of disk"] if size.disk_mb > total.disk_mb else []
        each_with = " each" if self.missing > 1 else ""
        return f"add {cells(self.missing)} with {' and '.join(needs) or 'room'}{each_with}"


def cells(number: int) -> str:
    return "a cell" if number == 1 else count(number, "cell")


def _slots(free: _Size, containers: int, size: _Size, overhead_mb: int) -> int:
    """How many instances fit, each with `overhead_mb` more memory."""
    limits = [containers]
    if memory_mb := size.memory_mb + overhead_mb:
        limits.append(free.memory_mb // memory_mb)
    if size.disk_mb:
        limits.append(free.disk_mb // size.disk_mb)
    return max(0, min(limits))


def _largest(size: _Size, fits: Callable[[_Size], bool]) -> _Size | None:
    """Finds the largest size up to `size` that fits: with less memory, less disk, or both."""
    least_memory_mb, least_disk_mb = min(size.memory_mb, _LEAST_MB), min(size.disk_mb, _LEAST_MB)

    def most(low_mb: int, high_mb: int, sized: Callable[[int], _Size]) -> _Size | None:
        choices = range(high_mb, low_mb - 1, -1)
        found = bisect_left(choices, True, key=lambda mb: fits(sized(mb)))
        return sized(choices[found]) if found < len(choices) else None

    def with_disk(disk_mb: int) -> _Size | None:
        return most(least_memory_mb, size.memory_mb, lambda mb: _Size(mb, disk_mb))

    def with_memory(memory_mb: int) -> _Size | None:
        return most(least_disk_mb, size.disk_mb, lambda mb: _Size(memory_mb, mb))

    if found := with_disk(size.disk_mb) or with_memory(size.memory_mb):
        return found
    both = with_disk(least_disk_mb)
    return with_memory(both.memory_mb) if both else None


def _is_far_below(size: _Size, other: _Size) -> bool:
    return 2 * size.memory_mb < other.memory_mb or 2 * size.disk_mb < other.disk_mb
