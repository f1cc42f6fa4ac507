"""How a cell describes itself in Locket, Diego's registry, for the BBS and the auctioneer."""

from msgspec import Struct

from rep.model.gojson import OmitEmpty

LOCK, PRESENCE = 1, 2
"""The values of a resource's `type_code`."""


class Resource(Struct, frozen=True, kw_only=True):
    """A lock or a presence: a key, its owner, and a value for others to read."""

    key: str = ""
    owner: str = ""
    value: str = ""
    type: str = ""
    type_code: int = 0


class CellCapacity(Struct, frozen=True):
    """The memory, disk and container slots that a cell has in all."""

    memory_mb: int
    disk_mb: int
    containers: int


class Provider(Struct, frozen=True):
    """A rootfs scheme that a cell supports. For a preloaded one, `properties` lists the stacks."""

    name: str
    properties: OmitEmpty[tuple[str, ...]] = ()


class CellPresence(Struct, frozen=True, kw_only=True):
    """A cell's announcement that it is up: where to reach it, and what it can run."""

    cell_id: str
    rep_address: str
    zone: str
    capacity: CellCapacity
    rootfs_provider_list: tuple[Provider, ...] = ()
    placement_tags: OmitEmpty[tuple[str, ...]] = ()
    optional_placement_tags: OmitEmpty[tuple[str, ...]] = ()
    rep_url: str
    annotations: OmitEmpty[dict[str, str]] = {}
