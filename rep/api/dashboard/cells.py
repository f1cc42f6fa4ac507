"""Views of the cells: totals, zones, a list, and one cell's containers."""

import re
from collections import Counter
from collections.abc import Mapping
from math import ceil

from msgspec import Struct
from msgspec.structs import asdict

from rep.api.dashboard.query import NotFoundError, Query, View
from rep.cluster.members import Member
from rep.executor.container import Container, State
from rep.model.auction import TaskItem

MAX_CARDS = 12
"""With more cells than this, the overview shows a map, and no containers."""
_CONTAINERS_ON_A_CARD = 14

Usage = tuple[int, int]
"""Reserved, and in all."""


class _Row(Struct, gc=False):
    id: str
    zone: str
    state: str
    memory: Usage = (0, 0)
    disk: Usage = (0, 0)
    containers: Usage = (0, 0)

    @property
    def fullness(self) -> float:
        usages = self.memory, self.disk, self.containers
        return max(used / total if total else 0 for used, total in usages)


class CellViews:
    def __init__(self, members: Mapping[str, Member]) -> None:
        self._members = members

    def overview(self) -> View:
        rows = self._rows()
        zones: dict[str, list[_Row]] = {}
        for row in rows:
            zones.setdefault(row.zone, []).append(row)
        cards = len(rows) <= MAX_CARDS
        show = self._card if cards else lambda row: (row.id, row.state, ceil(100 * row.fullness))
        listed = [
            {"name": name, **_totals(zones[name]), "cells": [show(row) for row in zones[name]]}
            for name in sorted(zones, key=_natural)
        ]
        return {**_totals(rows), "cards": cards, "zones": listed}

    def listing(self, query: Query) -> View:
        rows = self._rows()
        zones = sorted({row.zone for row in rows}, key=_natural)
        zone, state = query["zone"], query["state"]
        rows = [row for row in rows if zone in ("", row.zone) and query.matches(row.id, row.zone)]
        states = Counter(row.state for row in rows)
        rows = [row for row in rows if state in ("", row.state)]
        if query["sort"] in ("fullest", "emptiest"):
            rows.sort(key=lambda row: row.fullness, reverse=query["sort"] == "fullest")
        return {**query.page(rows, asdict), "states": states, "zones": zones}

    def one(self, query: Query) -> View:
        if (member := self._members.get(query["id"])) is None:
            raise NotFoundError(f'there is no cell "{query["id"]}"')
        config = member.config
        held = [each for each in _containers(member) if query.matches(_label(each)[0], each.guid)]
        return {
            **asdict(_row(member)),
            "stacks": sorted(config.stacks),
            "tags": config.placement_tags or (),
            "optional_tags": config.optional_placement_tags or (),
            "held": query.page(held, _container),
        }

    def _rows(self) -> list[_Row]:
        return [_row(member) for member in self._members.values()]

    def _card(self, row: _Row) -> View:
        shown = _containers(self._members[row.id])[:_CONTAINERS_ON_A_CARD]
        return {**asdict(row), "held": [_container(each) for each in shown]}


def _row(member: Member) -> _Row:
    config, cell = member.config, member.cell
    if cell is None:
        return _Row(config.cell_id, config.zone, member.status)
    total, free = cell.executor.ledger.total, cell.executor.ledger.available
    return _Row(
        config.cell_id,
        config.zone,
        member.status,
        (total.memory_mb - free.memory_mb, total.memory_mb),
        (total.disk_mb - free.disk_mb, total.disk_mb),
        (total.containers - free.containers, total.containers),
    )


def _totals(rows: list[_Row]) -> View:
    totals: View = {"states": Counter(row.state for row in rows)}
    for name in ("memory", "disk", "containers"):
        totals[name] = [sum(getattr(row, name)[part] for row in rows) for part in (0, 1)]
    return totals


def _containers(member: Member) -> list[Container]:
    return sorted(member.cell.executor.containers(), key=_label) if member.cell else []


def _label(container: Container) -> tuple[str, int]:
    item = container.item
    return (item.guid, -1) if isinstance(item, TaskItem) else (item.process_guid, item.index)


def _container(container: Container) -> View:
    guid, index = _label(container)
    if container.stopped or container.deleting or container.state is State.COMPLETED:
        state = "stopping"
    else:
        state = "running" if container.state is State.RUNNING else "starting"
    return {
        "kind": "task" if index < 0 else "lrp",
        "guid": guid,
        "index": None if index < 0 else index,
        "instance": container.guid,
        "state": state,
        "memory_mb": container.item.memory_mb,
        "disk_mb": container.item.disk_mb,
    }


def _natural(name: str) -> list[str]:
    """Puts z2 before z10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
