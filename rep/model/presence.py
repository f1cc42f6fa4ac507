"""How a cell describes itself to Locket, where the BBS and the auctioneer find it."""

from msgspec import Struct

from rep.model.gojson import OmitEmpty


class CellCapacity(Struct, frozen=True):
    memory_mb: int
    disk_mb: int
    containers: int


class Provider(Struct, frozen=True):
    name: str
    properties: OmitEmpty[tuple[str, ...]] = ()


class CellPresence(Struct, frozen=True, kw_only=True):
    cell_id: str
    rep_address: str
    zone: str
    capacity: CellCapacity
    rootfs_provider_list: tuple[Provider, ...] = ()
    placement_tags: OmitEmpty[tuple[str, ...]] = ()
    optional_placement_tags: OmitEmpty[tuple[str, ...]] = ()
    rep_url: str
