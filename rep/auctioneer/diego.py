"""Diego's own filters, scores and error strings."""

import re
from collections.abc import Sequence

from rep.auctioneer.fleet import Candidate, Fleet
from rep.auctioneer.jobs import Demand
from rep.model.auction import CellState
from rep.model.placement_settings import PlacementSettings

NO_CELLS = "unable to communicate to compatible cells"
START_LIMIT = "waiting to start instance: reached in-flight start limit"

UNIT = 10**12
"""A score of 1. Scores are scaled to integers, so that a sum does not depend on its order."""
LOCALITY = 1000 * UNIT
"""The penalty for each instance of the same LRP on a cell, or to a task for each other task."""

Terms = tuple[tuple[str, int], ...]
"""The named parts of a score. The lowest sum wins."""

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):([^/?#][^?#]*)?")


def rootfs_kind(rootfs: str) -> tuple[str, str]:
    """Returns a rootfs URL's scheme and its stack, if any: all that a cell is matched on."""
    match = _URL.match(rootfs)
    return (match[1].lower(), match[2] or "") if match else ("", "")


def has_rootfs(state: CellState, kind: tuple[str, str]) -> bool:
    provider = state.rootfs_providers.get(kind[0], {})
    return provider.get("type") == "arbitrary" or kind[1] in provider.get("set", ())


def has_drivers(state: CellState, demand: Demand) -> bool:
    return all(driver in state.volume_drivers for driver in demand.volume_drivers)


def has_tags(state: CellState, demand: Demand) -> bool:
    """Whether the work names every tag that the cell requires, and none that it lacks."""
    required, wanted = state.placement_tags or (), demand.placement_tags
    if not (required or wanted):
        return True
    return set(required) <= set(wanted) <= {*required, *(state.optional_placement_tags or ())}


def compatible(cells: Sequence[Candidate], demand: Demand) -> tuple[list[Candidate], str]:
    """Filters cells by rootfs, volume drivers and tags. If none is left, also gives the error."""
    if not cells:
        return [], NO_CELLS
    kind = rootfs_kind(demand.rootfs)
    if not (found := [cell for cell in cells if has_rootfs(cell.state, kind)]):
        return [], "found no compatible cell for required rootfs"
    if not (found := [cell for cell in found if has_drivers(cell.state, demand)]):
        return [], "found no compatible cell with required volume drivers"
    if not (found := [cell for cell in found if has_tags(cell.state, demand)]):
        return [], f"found no compatible cell with {_tags(demand.placement_tags)}"
    return found, ""


def fits(cell: Candidate, demand: Demand) -> bool:
    return (
        cell.containers > 0
        and cell.disk_mb >= demand.disk_mb
        and cell.memory_mb >= cell.memory_for(demand)
    )


def shortage(cells: Sequence[Candidate], demand: Demand) -> str:
    """Returns the error for work that fits nowhere. It names only what every cell lacks."""
    lacking = {
        "containers": all(cell.containers < 1 for cell in cells),
        "disk": all(cell.disk_mb < demand.disk_mb for cell in cells),
        "memory": all(cell.memory_mb < cell.memory_for(demand) for cell in cells),
    }
    names = ", ".join(name for name, lacked in lacking.items() if lacked)
    return f"insufficient resources: {names}" if names else "insufficient resources"


def terms(fleet: Fleet, cell: Candidate, demand: Demand) -> Terms:
    """Scores a cell for the work, part by part."""
    settings = fleet.settings
    common = (
        ("resources", _used(cell) + size_score(cell, demand)),
        ("starting", _starting(cell, settings)),
    )
    if demand.is_task:
        return (*common, ("locality", cell.tasks * LOCALITY))
    siblings = fleet.spreads[demand.guid].cells.get(cell.position, 0)
    return (*common, ("locality", siblings * LOCALITY), ("cell_index", _rank(cell, settings)))


def base_score(cell: Candidate, settings: PlacementSettings, *, is_task: bool) -> int:
    """Returns the part of a cell's score that is the same for all tasks, or for all LRPs."""
    own = cell.tasks * LOCALITY if is_task else _rank(cell, settings)
    return _used(cell) + _starting(cell, settings) + own


def size_score(cell: Candidate, demand: Demand) -> int:
    """Returns the part of the score due to the work's size: the same on all cells of one size."""
    return _mean_fraction(cell.state, cell.memory_for(demand), demand.disk_mb, 1)


def _used(cell: Candidate) -> int:
    return UNIT - _mean_fraction(cell.state, cell.memory_mb, cell.disk_mb, cell.containers)


def _starting(cell: Candidate, settings: PlacementSettings) -> int:
    return round(cell.starting * settings.starting_container_weight * UNIT)


def _rank(cell: Candidate, settings: PlacementSettings) -> int:
    return round(cell.rank * settings.bin_pack_first_fit_weight * UNIT)


def _mean_fraction(state: CellState, memory_mb: int, disk_mb: int, containers: int) -> int:
    total = state.total_resources
    fractions = (
        memory_mb / (total.memory_mb or 1)
        + disk_mb / (total.disk_mb or 1)
        + containers / (total.containers or 1)
    )
    return round(fractions / 3 * UNIT)


def _tags(tags: Sequence[str]) -> str:
    match [f'"{tag}"' for tag in tags]:
        case []:
            return "no placement tags"
        case [only]:
            return f"placement tag {only}"
        case quoted:
            return f"placement tags {', '.join(quoted[:-1])} and {quoted[-1]}"
