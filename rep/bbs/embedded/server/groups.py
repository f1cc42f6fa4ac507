"""Diego's older view of instances: a group for each index, of `instance` and `evacuating`."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from rep.model.records import EVACUATING, ORDINARY, ActualLRP, ActualLRPState

Group = dict[str, ActualLRP]

_PROGRESS = {ActualLRPState.CLAIMED: 1, ActualLRPState.RUNNING: 2}


def groups(actuals: Iterable[ActualLRP]) -> Iterator[Group]:
    """Yields each index's group. A suspect is its `instance` until the replacement catches up."""
    ordered = sorted(actuals, key=attrgetter("index"))
    ordered.sort(key=attrgetter("process_guid"))  # Much quicker than one sort by both.
    for _, at_index in groupby(ordered, _place):
        group: Group = {}
        for actual in sorted(at_index, key=_rank):
            group |= group_of(actual)
        yield group


def group_of(actual: ActualLRP) -> Group:
    return {"evacuating" if actual.presence == EVACUATING else "instance": actual}


def _place(actual: ActualLRP) -> tuple[str, int]:
    return actual.process_guid, actual.index


def _rank(actual: ActualLRP) -> tuple[int, bool]:
    """Sorts the record to show last. In a tie, the ordinary one wins only if it is running."""
    progress = _PROGRESS.get(actual.state, 0)
    if actual.state is ActualLRPState.RUNNING:
        return progress, actual.presence == ORDINARY
    return progress, actual.presence != ORDINARY
