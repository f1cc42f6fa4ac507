"""The settings of `rep up`: those of a cell, which every cell gets, and the cluster's own."""

from collections.abc import Iterator
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from rep.model.config import Address, Config, Positive, check_cell_id
from rep.model.placement_settings import PlacementSettings

BUILT_IN, NO_AUCTIONEER = "built-in", "none"
MAX_CELLS = 10_000
MAX_REAL_CELLS = 100

_CellCount = Annotated[int, Meta(gt=0, le=MAX_CELLS)]


class CellGroup(Struct, frozen=True, kw_only=True):
    """A number of cells with the same settings. Those left out come from the top level."""

    count: _CellCount = 1
    name: str = "cell"
    zone: str | None = None
    memory_mb: str | int | None = None
    disk_mb: str | int | None = None
    max_containers: Positive | None = None
    preloaded_root_fs: tuple[str, ...] | None = None
    supported_providers: tuple[str, ...] | None = None
    placement_tags: tuple[str, ...] | None = None
    optional_placement_tags: tuple[str, ...] | None = None


class ClusterConfig(Config, frozen=True, kw_only=True):
    """The settings of a cluster. Those that it inherits apply to every cell."""

    zone: str = ""
    """The zone of every cell. If it is empty, cells take z1 and z2 in turn."""
    cells: _CellCount = 3
    cell_groups: tuple[CellGroup, ...] = ()
    """Cells that differ from one another. If there are any, `cells` is ignored."""
    snapshot: str = ""
    """A directory of cfdot's output, from which to rebuild a real fleet in simulated cells."""
    listen: str = "127.0.0.1:8889"
    tls: bool = False
    identity: bool = False
    """Switches instance identity on, with an authority of the cluster's own."""
    listen_tls: str = "127.0.0.1:8890"
    listen_locket: str = ""
    """Where `tls` serves Locket. If it is empty, on a free port of `listen_tls`'s host."""
    auctioneer: str = BUILT_IN
    placement: PlacementSettings = PlacementSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("listen", "listen_tls", "listen_locket"):
            try:
                if key != "listen_locket" or self.listen_locket:
                    Address.parse(getattr(self, key))
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        if self.has_outside_auctioneer and not _is_url(self.auctioneer):
            raise ValueError(
                'auctioneer: must be "built-in", "none" or a URL, such as "http://127.0.0.1:9016"'
            )
        limit = MAX_CELLS if self.backend == "sim" else MAX_REAL_CELLS
        if self.cell_count > limit:
            key = "cell_groups" if self.cell_groups else "cells"
            more = "" if self.backend == "sim" else "; the sim backend takes more"
            raise ValueError(f"{key}: at most {limit} cells{more}")
        self.all_stacks()

    @property
    def has_outside_auctioneer(self) -> bool:
        """Whether `auctioneer` is a URL."""
        return self.auctioneer not in (BUILT_IN, NO_AUCTIONEER)

    @property
    def cell_count(self) -> int:
        return sum(group.count for group in self.cell_groups) or self.cells

    def cell_configs(self) -> Iterator[Config]:
        """Yields each cell's settings. Numbers run on from 0 through the groups of one name."""
        numbers: dict[str, int] = {}
        index = 0
        for name, count, config in self._groups():
            for _ in range(count):
                numbers[name] = number = numbers.get(name, -1) + 1
                zone = config.zone or f"z{index % 2 + 1}"
                yield replace(config, cell_id=f"{name}-{number}", cell_index=index, zone=zone)
                index += 1

    def all_stacks(self) -> dict[str, str]:
        """Returns every cell's stacks. Cells share images, so a name must have one source."""
        stacks: dict[str, str] = {}
        for _, _, config in self._groups():
            for name, source in config.stacks.items():
                if stacks.setdefault(name, source) != source:
                    raise ValueError(f'cell_groups: the stack "{name}" has two sources')
        return stacks

    def _groups(self) -> Iterator[tuple[str, int, Config]]:
        shared: dict[str, Any] = {key: getattr(self, key) for key in Config.__struct_fields__}
        for i, group in enumerate(self.cell_groups or [CellGroup(count=self.cells)]):
            own = {key: value for key, value in asdict(group).items() if value is not None}
            name, count = own.pop("name"), own.pop("count")
            try:
                check_cell_id("name", f"{name}-{MAX_CELLS}")  # The longest id that it can give.
                yield name, count, Config(**shared | own)
            except ValueError as error:
                raise ValueError(f"cell_groups[{i}].{error}") from None


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
