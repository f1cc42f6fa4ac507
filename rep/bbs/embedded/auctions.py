"""Builds the requests that ask an auctioneer to place a task or an LRP's instances."""

from collections.abc import Iterable

from rep.model.auction import LRPStartRequest, TaskItem
from rep.model.definitions import Definition, DesiredLRP
from rep.model.records import Task


def start_request(desired: DesiredLRP, indexes: Iterable[int]) -> LRPStartRequest:
    return LRPStartRequest(
        process_guid=desired.process_guid,
        domain=desired.domain,
        indices=tuple(indexes),
        placement_tags=desired.placement_tags or None,
        volume_drivers=volume_drivers(desired),
        rootfs=desired.rootfs,
        memory_mb=desired.memory_mb,
        disk_mb=desired.disk_mb,
        max_pids=desired.max_pids,
    )


def task_item(task: Task) -> TaskItem:
    return TaskItem(
        guid=task.task_guid,
        domain=task.domain,
        placement_tags=task.placement_tags or None,
        volume_drivers=volume_drivers(task),
        rootfs=task.rootfs,
        memory_mb=task.memory_mb,
        disk_mb=task.disk_mb,
        max_pids=task.max_pids,
    )


def volume_drivers(definition: Definition) -> tuple[str, ...] | None:
    return tuple(str(mount.get("driver", "")) for mount in definition.volume_mounts) or None
