"""The bodies of a cell's routes, such as `/state` and `/work`, and of requests for an auction.

Field order and key case are Diego's. `gojson.decode` always ignores unknown keys: the structs that
forbid them do so only for `decode_exact`.
"""

from typing import Any

from msgspec import UNSET, Struct, UnsetType, field

from rep.model.gojson import Int32, NeverNull, OmitEmpty
from rep.model.records import ActualLRPKey, InternalRoute, TaskState

Names = tuple[str, ...] | None


class Resources(Struct, frozen=True):
    """An amount of memory, disk and container slots."""

    memory_mb: int = field(name="MemoryMB")
    disk_mb: int = field(name="DiskMB")
    containers: int = field(name="Containers")


class LRPItem(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One instance of an LRP and what it needs, as offered to a cell or listed in its state."""

    instance_guid: str = ""
    process_guid: str = ""
    index: Int32 = 0
    domain: str = ""
    placement_tags: Names = field(name="PlacementTags", default=None)
    volume_drivers: Names = field(name="VolumeDrivers", default=None)
    rootfs: str = field(name="RootFs", default="")
    memory_mb: Int32 = field(name="MemoryMB", default=0)
    disk_mb: Int32 = field(name="DiskMB", default=0)
    max_pids: Int32 = field(name="MaxPids", default=0)
    state: str = ""
    definition: dict[str, Any] | UnsetType = UNSET
    """What to run, for the embedded BBS. Diego has no such key, and it is never sent back."""

    @property
    def guid(self) -> str:
        return self.instance_guid

    @property
    def key(self) -> ActualLRPKey:
        return ActualLRPKey(self.process_guid, self.index, self.domain)


class TaskItem(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A task and what it needs, as offered to a cell or listed in its state."""

    guid: str = field(name="TaskGuid", default="")
    domain: str = field(name="Domain", default="")
    placement_tags: Names = field(name="PlacementTags", default=None)
    volume_drivers: Names = field(name="VolumeDrivers", default=None)
    rootfs: str = field(name="RootFs", default="")
    memory_mb: Int32 = field(name="MemoryMB", default=0)
    disk_mb: Int32 = field(name="DiskMB", default=0)
    max_pids: Int32 = field(name="MaxPids", default=0)
    state: NeverNull[TaskState] = TaskState.INVALID
    failed: bool = False
    definition: dict[str, Any] | UnsetType = UNSET


Item = LRPItem | TaskItem


class LRPStartRequest(Struct, frozen=True, kw_only=True):
    """What the BBS asks an auctioneer to place. For a task, it sends a `TaskItem`."""

    process_guid: str = ""
    domain: str = ""
    indices: tuple[Int32, ...] = ()
    placement_tags: Names = field(name="PlacementTags", default=None)
    volume_drivers: Names = field(name="VolumeDrivers", default=None)
    rootfs: str = field(name="RootFs", default="")
    memory_mb: Int32 = field(name="MemoryMB", default=0)
    disk_mb: Int32 = field(name="DiskMB", default=0)
    max_pids: Int32 = field(name="MaxPids", default=0)


class AuctionAttempt(Struct, frozen=True, kw_only=True):
    """One request to an outside auctioneer, and its result."""

    at: int
    problem: str = ""
    """Why it failed. Empty if the auctioneer accepted it."""


class Work(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The body of `/work`: what a cell is offered or, in the reply, what it refused."""

    lrps: list[LRPItem] | None = field(name="LRPs", default=None)
    tasks: list[TaskItem] | None = field(name="Tasks", default=None)
    cell_id: OmitEmpty[str] = ""


class CellState(Struct, frozen=True, kw_only=True):
    """What a cell tells an auctioneer: what it can run, what it runs, and the room left."""

    rep_url: str
    cell_id: str
    cell_index: int
    rootfs_providers: dict[str, dict[str, Any]] = field(name="RootFSProviders")
    available_resources: Resources = field(name="AvailableResources")
    total_resources: Resources = field(name="TotalResources")
    lrps: list[LRPItem] = field(name="LRPs")
    tasks: list[TaskItem] = field(name="Tasks")
    starting_container_count: int = field(name="StartingContainerCount")
    zone: str = field(name="Zone")
    evacuating: bool = field(name="Evacuating")
    volume_drivers: tuple[str, ...] = field(name="VolumeDrivers")
    placement_tags: Names = field(name="PlacementTags")
    optional_placement_tags: Names = field(name="OptionalPlacementTags")
    proxy_memory_allocation_mb: int = field(name="ProxyMemoryAllocationMB", default=0)


class LRPUpdate(Struct, frozen=True, kw_only=True):
    """A change to a running instance. `None` leaves a field as it is."""

    internal_routes: tuple[InternalRoute, ...] | None = None
    metric_tags: dict[str, str] | None = None


class ContainerMetrics(Struct, frozen=True, kw_only=True):
    """The resources that one container is using."""

    instance_guid: OmitEmpty[str] = ""
    process_guid: OmitEmpty[str] = ""
    index: OmitEmpty[int | None] = None
    task_guid: OmitEmpty[str] = ""
    metric_guid: str
    cpu_usage_fraction: float
    disk_usage_bytes: int
    disk_quota_bytes: int
    memory_usage_bytes: int
    memory_quota_bytes: int
    rx_bytes: OmitEmpty[int | None] = None
    tx_bytes: OmitEmpty[int | None] = None


class CellMetrics(Struct, frozen=True, kw_only=True):
    """The resources that each of a cell's containers is using."""

    cell_id: str
    lrps: list[ContainerMetrics]
    tasks: list[ContainerMetrics]
