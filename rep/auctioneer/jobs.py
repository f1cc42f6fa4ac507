"""What is auctioned, and in which order."""

from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter

from msgspec import Struct

from rep.bbs.embedded.auctions import volume_drivers
from rep.model.auction import Item, LRPItem, TaskItem
from rep.model.definitions import DesiredLRP
from rep.model.records import Task

TASK = -1
"""The index that every task has."""

Key = tuple[str, int]
"""A guid and an index."""

_INDEX = attrgetter("index")


class Demand(Struct, frozen=True, kw_only=True, cache_hash=True):
    """What a task, or each instance of an LRP, asks of a cell."""

    guid: str
    domain: str
    is_task: bool
    rootfs: str
    placement_tags: tuple[str, ...]
    volume_drivers: tuple[str, ...]
    memory_mb: int
    disk_mb: int
    max_pids: int
    fallback: bool = False
    """Whether it is for the last good version, whose rules may differ from the newest's."""


class Job(Struct, frozen=True, gc=False):
    """One task, or one instance of an LRP, that needs a cell."""

    demand: Demand
    index: int

    @property
    def key(self) -> Key:
        return self.demand.guid, self.index

    @property
    def name(self) -> str:
        return name_of(self.demand.guid, self.index)

    def item(self) -> Item:
        """Returns the job in the form that a cell's `/work` takes."""
        d = self.demand
        if d.is_task:
            return TaskItem(
                guid=d.guid,
                domain=d.domain,
                placement_tags=d.placement_tags or None,
                volume_drivers=d.volume_drivers or None,
                rootfs=d.rootfs,
                memory_mb=d.memory_mb,
                disk_mb=d.disk_mb,
                max_pids=d.max_pids,
            )
        return LRPItem(
            process_guid=d.guid,
            index=self.index,
            domain=d.domain,
            placement_tags=d.placement_tags or None,
            volume_drivers=d.volume_drivers or None,
            rootfs=d.rootfs,
            memory_mb=d.memory_mb,
            disk_mb=d.disk_mb,
            max_pids=d.max_pids,
        )


def name_of(guid: str, index: int) -> str:
    return guid if index == TASK else f"{guid}/{index}"


def key_of(item: Item) -> Key:
    return (item.guid, TASK) if isinstance(item, TaskItem) else (item.process_guid, item.index)


def demand_of(definition: DesiredLRP | Task) -> Demand:
    return Demand(
        guid=definition.task_guid if isinstance(definition, Task) else definition.process_guid,
        domain=definition.domain,
        is_task=isinstance(definition, Task),
        rootfs=definition.rootfs,
        placement_tags=definition.placement_tags,
        volume_drivers=volume_drivers(definition) or (),
        memory_mb=definition.memory_mb,
        disk_mb=definition.disk_mb,
        max_pids=definition.max_pids,
    )


def in_auction_order(jobs: Iterable[Job]) -> list[Job]:
    """Sorts as Diego does: index-0 LRPs, tasks, then other LRPs by index; the largest first."""
    # Two stable sorts are much quicker than one by both keys.
    ordered = sorted(jobs, key=attrgetter("demand.memory_mb"), reverse=True)
    ordered.sort(key=_INDEX)
    if ordered and ordered[-1].index > 0:  # Otherwise Diego leaves the tasks in front.
        tasks_end, firsts_end = (bisect_left(ordered, index, key=_INDEX) for index in (0, 1))
        ordered[:firsts_end] = ordered[tasks_end:firsts_end] + ordered[:tasks_end]
    return ordered
