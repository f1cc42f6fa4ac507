"""Reads scenarios and placement configurations: the shipped ones, or the user's own."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rep.agent.faults import NoSuchCellError, select_cells
from rep.base.errors import RepError, did_you_mean
from rep.bbs.embedded.bbs import EmbeddedBBS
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
_IGNORED = ("backend", "state_dir", "auctioneer", "listen", "listen_tls", "tls", "bbs_address")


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


def load_plan(given: str, *, warn: Callable[[str], None]) -> Plan:
    """Reads and checks a scenario, given a shipped name or a path. Raises `ConfigError`."""
    path = find_file(given, shipped=SCENARIOS, base=Path(), what="scenario")
    fields = _read(path)
    if ignored := [key for key in _IGNORED if fields.pop(key, "sim") != "sim"]:
        warn(f"{path}: these keys have no effect in a simulation: {', '.join(ignored)}")
    try:
        return _plan(path, fields)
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


def _plan(path: Path, fields: dict[str, Any]) -> Plan:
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
    config = replace(config, placement=_resolve_plugin_dir(path, config.placement))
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
