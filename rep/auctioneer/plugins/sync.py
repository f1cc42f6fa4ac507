"""Keeps a plug-in process's copy of the cluster up to date, by sending only what has changed.

A row holds the fields of `host.Cell` or `host.Work`, in their order.
"""

import asyncio
from itertools import count

from rep.auctioneer.fleet import Candidate, Fleet
from rep.auctioneer.jobs import TASK, Job, key_of, name_of
from rep.auctioneer.rule_index import RuleSnapshot
from rep.model.auction import CellState, Item

Row = tuple[object, ...]

_ITEMS_PER_SLICE = 2000


class ClusterSync:
    """Remembers what one worker has been sent, and works out what to send next.

    Whatever it returns counts as sent: it must reach the worker, or the worker must be stopped.
    """

    def __init__(self) -> None:
        self._states: dict[str, CellState] = {}
        self._all_rules = RuleSnapshot()
        self._token: object = None
        self._reservations = 0

    async def cells(self, fleet: Fleet, token: object) -> dict[str, Row | None] | None:
        """Returns a row for each changed cell, and `None` for each other cell.

        `token` identifies the auction. If it is the same as at the last call, there is nothing to
        send.
        """
        if token is self._token:
            return None
        all_rules = fleet.snapshot.all_rules
        relabelled = all_rules.differences(self._all_rules)
        rows: dict[str, Row | None] = {}
        effort = 0
        for cell in fleet.cells:
            state, before = cell.state, self._states.get(cell.cell_id)
            stale = _among(before, relabelled) if before and relabelled else []
            if state == before and not stale:
                rows[cell.cell_id] = None
            else:
                known = dict(zip(_items(before), count(), strict=False))
                for item in stale:
                    known.pop(item, None)
                work = [
                    _item_row(item, cell.cell_id, all_rules)
                    if (n := known.get(item)) is None
                    else n
                    for item in _items(state)
                ]
                rows[cell.cell_id] = *_cell_row(cell), work
            if (effort := effort + 1 + len(state.lrps) + len(state.tasks)) > _ITEMS_PER_SLICE:
                effort = 0
                await asyncio.sleep(0)
        self._states = {cell.cell_id: cell.state for cell in fleet.cells}
        self._all_rules, self._token, self._reservations = all_rules, token, 0
        return rows

    def reservations(self, fleet: Fleet) -> list[Row]:
        """Returns a row for each reservation made since the last call."""
        new = fleet.reserved_since(self._reservations)
        self._reservations = fleet.reservations
        return [job_row(fleet, job, cell.cell_id) for job, cell in new]


def job_row(fleet: Fleet, job: Job, cell_id: str = "") -> Row:
    demand = job.demand
    return (
        *(job.name, demand.guid, None if demand.is_task else job.index, demand.domain),
        *(demand.memory_mb, demand.disk_mb, "CLAIMED" if cell_id else "UNCLAIMED", cell_id),
        fleet.rules_for(demand).labels,
    )


def _items(state: CellState | None) -> list[Item]:
    return [*state.lrps, *state.tasks] if state else []


def _among(state: CellState, guids: set[str]) -> list[Item]:
    """Returns the cell's containers whose LRP, instance or task has one of the guids."""
    lrps = [lrp for lrp in state.lrps if lrp.process_guid in guids or lrp.instance_guid in guids]
    return [*lrps, *(task for task in state.tasks if task.guid in guids)]


def _cell_row(cell: Candidate) -> Row:
    total, free = cell.state.total_resources, cell.state.available_resources
    return (
        *(cell.cell_id, cell.state.zone),
        *(total.memory_mb, total.disk_mb, total.containers),
        *(free.memory_mb, free.disk_mb, free.containers),
        dict(tag.split("=", 1) for tag in cell.labels if "=" in tag),
    )


def _item_row(item: Item, cell_id: str, all_rules: RuleSnapshot) -> Row:
    guid, index = key_of(item)
    return (
        *(name_of(guid, index), guid, None if index == TASK else index, item.domain),
        *(item.memory_mb, item.disk_mb, item.state.upper(), cell_id),
        all_rules.of(item).labels,
    )
