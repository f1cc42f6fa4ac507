"""Checks a snapshot's two files against each other, and makes a cluster's settings of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from rep.base.text import count
from rep.cluster.snapshot.files import (
    CELL_STATES,
    SCHEDULING_INFOS,
    HeldInstance,
    HeldTask,
    PrintedCell,
    SchedulingInfo,
    find_listing,
    read_listing,
)
from rep.config.files import ConfigError
from rep.model.cluster_config import MAX_CELLS, ClusterConfig
from rep.model.config import Config
from rep.model.guids import GUID_RULE, is_guid
from rep.model.records import TaskState
from rep.model.rootfs import BUILTIN_STACK, PRELOADED_SCHEMES
from rep.model.scenario import MAX_CONTAINERS

_ENDED = ("CRASHED", "SHUTDOWN")
_FEW_STRAYS, _MOST_STRAY_SHARE = 10, 0.1
"""LRPs come and go between the two commands. More strays than both of these mean a bad file."""


@dataclass(slots=True)
class App:
    """A desired LRP, with the cell id and the reservation of each index that has a cell."""

    info: SchedulingInfo
    placed: dict[int, tuple[str, HeldInstance]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Fleet:
    """The cells of a snapshot, and the work on them."""

    directory: Path
    cells: list[Config]
    apps: dict[str, App]
    tasks: dict[str, tuple[str, HeldTask]]
    """Each with the id of its cell."""
    proxy_memory_mb: int
    """What the cells add to the memory of each instance, for its Envoy proxy."""
    stacks: dict[str, str]


class SnapshotConfig(ClusterConfig, frozen=True, kw_only=True):
    """The settings of a cluster whose cells are those of a snapshot."""

    fleet: Fleet

    def cell_configs(self) -> Iterator[Config]:
        shared = {key: getattr(self, key) for key in ("log_level", "sim_profile")}
        return (replace(cell, **shared) for cell in self.fleet.cells)

    def all_stacks(self) -> dict[str, str]:
        return self.fleet.stacks


def load_snapshot(
    config: ClusterConfig, directory: Path, warn: Callable[[str], None]
) -> SnapshotConfig:
    """Gives `config` with the cells and the work of a snapshot. Blocks; raises `ConfigError`."""
    states_path, infos_path = (find_listing(directory, c) for c in (CELL_STATES, SCHEDULING_INFOS))
    printed = read_listing(states_path, CELL_STATES, PrintedCell)
    infos = read_listing(infos_path, SCHEDULING_INFOS, SchedulingInfo)
    cells = _cells(printed, config, states_path)
    apps = _apps(infos, infos_path)
    # An evacuating cell may have a copy of an instance that has already moved.
    printed.sort(key=lambda cell: cell.evacuating)
    strays = _place(printed, apps)
    placed = sum(len(app.placed) for app in apps.values())
    if strays and (not apps or strays > max(_FEW_STRAYS, _MOST_STRAY_SHARE * (placed + strays))):
        raise ConfigError(
            f"{infos_path}: lacks the LRPs of {count(strays, 'instance')} in {states_path.name}. "
            "It is cut short, filtered, or from another fleet"
        )
    absent = sum(info.instances for info in infos) - placed
    draining = sum(1 for cell in printed if cell.evacuating)
    mounting = sum(1 for i in infos if i.volume_placement and i.volume_placement.driver_names)
    for path, number, noun, what in (
        (states_path, strays, "instance", f"left out, for want of an LRP in {infos_path.name}"),
        (states_path, absent, "desired instance", "on no cell, and will be auctioned"),
        (states_path, draining, "evacuating cell", "rebuilt as ready for work"),
        (infos_path, mounting, "LRP", "placed without regard to volume drivers"),
    ):
        if number:
            warn(f"{path}: {count(number, noun)} {'is' if number == 1 else 'are'} {what}")
    fleet = Fleet(
        directory=directory,
        cells=cells,
        apps=apps,
        tasks={
            task.guid: (cell.cell_id, task)
            for cell in printed
            for task in cell.tasks or ()
            if task.state is not TaskState.COMPLETED
        },
        proxy_memory_mb=max(cell.proxy_memory_mb for cell in printed),
        stacks={name: source for cell in cells for name, source in cell.stacks.items()},
    )
    stacks = cells[0].preloaded_root_fs
    config = replace(config, cells=len(cells), cell_groups=(), preloaded_root_fs=stacks)
    return SnapshotConfig(**asdict(config), fleet=fleet)


def _cells(printed: list[PrintedCell], config: ClusterConfig, path: Path) -> list[Config]:
    if not printed:
        raise ConfigError(f"{path}: lists no cell. Make it with `cfdot {CELL_STATES}`")
    if len(printed) > MAX_CELLS:
        raise ConfigError(f"{path}: has {len(printed):,} cells; the limit is {MAX_CELLS:,}")
    shared = Config(**{key: getattr(config, key) for key in Config.__struct_fields__})
    cells: dict[str, Config] = {}
    for cell in printed:
        try:
            if cell.cell_id in cells:
                raise ValueError("is listed twice")
            cells[cell.cell_id] = _cell(cell, shared)
            _check_containers(cell)
        except ValueError as error:
            raise ConfigError(f'{path}: cell "{cell.cell_id[:100]}": {error}') from None
    return list(cells.values())


def _cell(cell: PrintedCell, shared: Config) -> Config:
    providers = cell.providers or {}
    stacks = providers["preloaded"].stacks if "preloaded" in providers else None
    own: dict[str, Any] = {
        "cell_id": cell.cell_id,
        "cell_index": cell.cell_index,
        "zone": cell.zone,
        "memory_mb": cell.total.memory_mb,
        "disk_mb": cell.total.disk_mb,
        "max_containers": cell.total.containers,
        # A cell must have a stack, so one that had none gets one that no work asks for.
        "preloaded_root_fs": tuple(f"{name}:{BUILTIN_STACK}" for name in stacks or ["none"]),
        "supported_providers": tuple(each for each in providers if each not in PRELOADED_SCHEMES),
        "placement_tags": cell.placement_tags or (),
        "optional_placement_tags": cell.optional_placement_tags or (),
    }
    return Config(**asdict(shared) | own)


def _check_containers(cell: PrintedCell) -> None:
    """Raises `ValueError` unless the cell could have reserved them all."""
    instances, tasks = cell.instances or [], cell.tasks or []
    guids = [each.instance_guid for each in instances] + [each.guid for each in tasks]
    if len(set(guids)) < len(guids) or not all(map(is_guid, guids)):
        raise ValueError(f"each container needs a guid of its own, of {GUID_RULE}")
    for what, used, total in (
        ("MB of memory", sum(c.memory_mb for c in (*instances, *tasks)), cell.total.memory_mb),
        ("MB of disk", sum(c.disk_mb for c in (*instances, *tasks)), cell.total.disk_mb),
        ("slots", len(guids), cell.total.containers),
    ):
        if used > total:
            raise ValueError(f"its containers take {used:,} {what}, but it has {total:,}")


def _apps(infos: list[SchedulingInfo], path: Path) -> dict[str, App]:
    if (total := sum(info.instances for info in infos)) > MAX_CONTAINERS:
        raise ConfigError(f"{path}: desires {total:,} instances; the limit is {MAX_CONTAINERS:,}")
    apps: dict[str, App] = {}
    for info in infos:
        if apps.setdefault(info.process_guid, App(info)).info is not info:
            raise ConfigError(f'{path}: the LRP "{info.process_guid[:100]}" is listed twice')
    return apps


def _place(cells: list[PrintedCell], apps: dict[str, App]) -> int:
    """Gives each desired index the first cell that has it. Counts the instances of unknown LRPs."""
    strays = 0
    for cell in cells:
        for held in cell.instances or ():
            if held.state in _ENDED:
                continue
            if (app := apps.get(held.process_guid)) is None:
                strays += 1
            elif held.index < app.info.instances:
                app.placed.setdefault(held.index, (cell.cell_id, held))
    return strays
