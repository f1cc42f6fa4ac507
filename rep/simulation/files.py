"""Reads scenarios and placement configurations: the shipped ones, or the user's own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rep.agent.faults import NoSuchCellError, select_cells
from rep.base.errors import RepError, did_you_mean
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.cluster.snapshot.fleet import Fleet, SnapshotConfig, load_snapshot
from rep.config.files import ConfigError, find_file, read_table, typed
from rep.config.profiles import load_profile
from rep.model.cluster_config import ClusterConfig
from rep.model.definitions import DesiredLRP
from rep.model.gojson import valid_text
from rep.model.placement_settings import PlacementSettings
from rep.model.records import Task
from rep.model.scenario import Scenario
from rep.simulation.arrivals import app_template, task_template

SCENARIOS = Path(__file__).with_name("scenarios")
PLACEMENTS = Path(__file__).with_name("placements")

_SCENARIO_KEYS = Scenario.__struct_fields__
_CLUSTER_KEYS = ClusterConfig.__struct_fields__
_LISTENING = ("listen", "listen_tls", "listen_locket", "tls")
_IGNORED = ("backend", "state_dir", "auctioneer", *_LISTENING, "bbs_address")


@dataclass(frozen=True, slots=True)
class Plan:
    """A scenario that has been checked, with a definition for each of its entries."""

    path: Path
    scenario: Scenario
    config: ClusterConfig
    apps: list[DesiredLRP]
    tasks: list[Task]

    @property
    def name(self) -> str:
        return valid_text(self.path.stem)


def load_plan(given: str, *, warn: Callable[[str], None], snapshot: Path | None = None) -> Plan:
    """Reads and checks a scenario, given a shipped name or a path. Raises `ConfigError`.

    A `snapshot` takes the place of the scenario's cells, and of a shipped scenario's work.
    """
    path = find_file(given, shipped=SCENARIOS, base=Path(), what="scenario")
    fields = _read(path)
    if ignored := [key for key in _IGNORED if fields.pop(key, "sim") != "sim"]:
        warn(f"{path}: these keys have no effect in a simulation: {', '.join(ignored)}")
    if snapshot and path.parent == SCENARIOS:
        fields |= {"apps": [], "tasks": [], "description": ""}
    with _naming(path):
        scenario, config = _settings(path, fields)
    if snapshot or config.snapshot:
        config = load_snapshot(config, snapshot or path.parent / config.snapshot, warn)
    with _naming(path):
        return _plan(path, scenario, config)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except RepError as error:
        raise ConfigError(f"{path}: {error}") from error


def load_placement(given: str) -> tuple[str, PlacementSettings]:
    """Reads placement settings, and returns them with the file's name.

    They come from the `placement` table if there is one, so a scenario or a configuration will do.
    """
    path = find_file(given, shipped=PLACEMENTS, base=Path(), what="placement")
    fields = _read(path)
    prefix = f"{path}: placement." if "placement" in fields else f"{path}: "
    settings = typed(fields.get("placement", fields), PlacementSettings, prefix=prefix)
    return valid_text(path.stem), _resolve_plugin_dir(path, settings)


def _read(path: Path) -> dict[str, Any]:
    return {key.lower(): value for key, value in read_table(path).items()}


def _settings(path: Path, fields: dict[str, Any]) -> tuple[Scenario, ClusterConfig]:
    for key in fields:
        if key not in (known := _SCENARIO_KEYS + _CLUSTER_KEYS):
            raise ConfigError(f'unknown key "{key[:100]}"{did_you_mean(key, known)}')
    scenario = typed({key: fields.pop(key) for key in _SCENARIO_KEYS if key in fields}, Scenario)
    if fields.get("cells") and fields.get("cell_groups"):
        raise ConfigError("cells: cannot be used with cell_groups")
    try:
        profile = load_profile(fields.get("sim_profile", "fast"), base=path.parent)
    except ConfigError as error:
        raise ConfigError(f"sim_profile: {error}") from error
    config = typed(fields | {"backend": "sim", "sim_profile": profile}, ClusterConfig)
    return scenario, replace(config, placement=_resolve_plugin_dir(path, config.placement))


def _plan(path: Path, scenario: Scenario, config: ClusterConfig) -> Plan:
    if isinstance(config, SnapshotConfig):
        _check_names(scenario, config.fleet)
    elif not (scenario.apps or scenario.tasks):
        raise ConfigError("there is nothing to run: add [[apps]] or [[tasks]]")
    cells = list(config.cell_configs())
    for i, fault in enumerate(scenario.faults):
        try:
            select_cells({cell.cell_id: cell.zone for cell in cells}, fault.cells, fault.zone)
        except NoSuchCellError as error:
            raise ConfigError(f"faults[{i}]: {error}") from error
    stack = cells[0].default_stack
    apps = [app_template(a, stack=stack, where=f"apps[{i}]") for i, a in enumerate(scenario.apps)]
    tasks = [
        task_template(t, stack=stack, where=f"tasks[{i}]") for i, t in enumerate(scenario.tasks)
    ]
    return Plan(path, scenario, config, apps, tasks)


def _check_names(scenario: Scenario, fleet: Fleet) -> None:
    """Refuses an entry whose work could get the guid of some of the snapshot's."""
    for entries, guids in ((scenario.apps, fleet.apps), (scenario.tasks, fleet.tasks)):
        stems = {guid.rpartition("-")[0] for guid in guids if guid.rpartition("-")[2].isdigit()}
        for entry in entries:
            if entry.name in (stems if entry.numbered else guids):
                raise ConfigError(f'the name "{entry.name}" is taken by work in the snapshot')


def check_work(plan: Plan, bbs: EmbeddedBBS) -> None:
    """Has the BBS check every definition now, so that nothing is refused hours into a run."""
    entries = zip(plan.apps, plan.scenario.apps, strict=True)
    largest: list[DesiredLRP | Task] = [
        replace(lrp, instances=a.most_instances) for lrp, a in entries
    ]
    for work in largest + list(plan.tasks):
        try:
            bbs.check(work)
        except RepError as error:
            raise ConfigError(f'{plan.path}: "{work.domain}": {error}') from error


def _resolve_plugin_dir(path: Path, settings: PlacementSettings) -> PlacementSettings:
    """Makes `plugin_dir` absolute, starting from the directory of the file that names it."""
    if not settings.plugin_dir:
        return settings
    directory = path.parent / Path(settings.plugin_dir).expanduser()
    return replace(settings, plugin_dir=str(directory.absolute()))
