"""Views of the cells: totals, zones, a list, and one cell's containers."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from math import ceil

from aiohttp import web
from msgspec import to_builtins
from msgspec.structs import asdict, astuple

from rep.api.cells import CellViewBuilder, available, totals
from rep.api.dashboard.lists import View, numbered_page
from rep.api.dashboard.search import Search, instance_name
from rep.api.replies import not_found
from rep.base.pacing import paced
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.cluster.members import Member
from rep.executor.container import Container, State
from rep.model.auction import TaskItem

MAX_CARDS = 12
"""With more cells than this, the overview shows a map of squares, and no containers."""
_CONTAINERS_ON_A_CARD = 14


class CellViews:
    """Answers the pages about cells. A cell's row is the API's `CellView`."""

    def __init__(self, members: Mapping[str, Member], bbs: EmbeddedBBS) -> None:
        self._bbs = bbs
        self._members = members
        self._view = CellViewBuilder().view

    def overview(self) -> View:
        """The totals of the cluster and of each zone, with a card or a square for each cell."""
        members = list(self._members.values())
        zones: dict[str, list[Member]] = {}
        for member in members:
            zones.setdefault(member.config.zone, []).append(member)
        cards = len(members) <= MAX_CARDS
        show = self._card if cards else _square
        listed = [
            {"name": name, **asdict(totals(zones[name])), "cells": list(map(show, zones[name]))}
            for name in sorted(zones, key=_natural_order)
        ]
        return {**asdict(totals(members)), "cards": cards, "zones": listed}

    async def listing(self, request: web.Request) -> View:
        """A page of the cells. A search for an instance finds the cell that has it."""
        zone, status, order = (request.query.get(key, "") for key in ("zone", "state", "sort"))
        members, search = self._members.values(), Search(request)
        zones = sorted({each.config.zone for each in members}, key=_natural_order)
        instances = paced(await search.instances(self._bbs))
        holders = {each.cell_id async for each in instances if search.matches_instance(each)}
        named = [
            each
            for each in members
            if zone in ("", each.config.zone)
            and (
                each.config.cell_id in holders
                or search.matches(each.config.cell_id, each.config.zone)
            )
        ]
        statuses = Counter(each.status for each in named)
        found = [each for each in named if status in ("", each.status)]
        if order in ("fullest", "emptiest"):
            found.sort(key=_fullness, reverse=order == "fullest")
        return {**numbered_page(request, found, self._view), "statuses": statuses, "zones": zones}

    def one(self, request: web.Request) -> View:
        cell_id, search = request.query.get("id", ""), Search(request)
        if (member := self._members.get(cell_id)) is None:
            raise not_found("cell", cell_id)
        found = [each for each in _containers(member) if _matches(search, each)]
        return {
            **to_builtins(self._view(member)),
            "stacks": sorted(member.config.stacks),
            "containers": numbered_page(request, found, partial(_container_row, member)),
        }

    def _card(self, member: Member) -> View:
        rows = [
            _container_row(member, each) for each in _containers(member)[:_CONTAINERS_ON_A_CARD]
        ]
        return {**to_builtins(self._view(member)), "containers": rows}


def _square(member: Member) -> tuple[str, str, int]:
    """A cell on the overview's map: its id, its status, and how full it is in percent."""
    return member.config.cell_id, member.status, ceil(100 * _fullness(member))


def _fullness(member: Member) -> float:
    """The reserved share of the cell's scarcest resource, from 0 to 1."""
    if member.cell is None:
        return 0
    sizes = zip(astuple(member.presence.capacity), astuple(available(member)), strict=True)
    return max((total - free) / total if total else 0.0 for total, free in sizes)


def _containers(member: Member) -> list[Container]:
    return sorted(member.cell.executor.containers(), key=_label) if member.cell else []


def _label(container: Container) -> tuple[str, int]:
    """The workload's guid and the instance's index, which is -1 for a task."""
    item = container.item
    return (item.guid, -1) if isinstance(item, TaskItem) else (item.process_guid, item.index)


def _matches(search: Search, container: Container) -> bool:
    guid, index = _label(container)
    return search.matches(instance_name(guid, None if index < 0 else index), guids=[container.guid])


def _container_row(member: Member, container: Container) -> View:
    guid, index = _label(container)
    ending = container.stopped or container.deleting or container.state is State.COMPLETED
    if ending or member.status == "stopping":
        status = "stopping"
    else:
        status = "running" if container.state is State.RUNNING else "starting"
    return {
        "kind": "task" if index < 0 else "lrp",
        "guid": guid,
        "index": None if index < 0 else index,
        "container_guid": container.guid,
        "status": status,
        "memory_mb": container.item.memory_mb,
        "disk_mb": container.item.disk_mb,
    }


def _natural_order(name: str) -> list[str]:
    """A sort key that puts z2 before z10."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
