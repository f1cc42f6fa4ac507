"""Plays a scenario, once for each placement configuration."""

import asyncio
import random
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from rep.agent.faults import Faults, select_cells, without_jitter
from rep.agent.worlds import simulated_world
from rep.base.clock import monotonic_s
from rep.base.errors import RepError, describe
from rep.base.virtual import VirtualLoop
from rep.cluster.core import Cluster, open_cluster
from rep.cluster.faults import start_faults, zones_of
from rep.model.placement_settings import PlacementSettings
from rep.model.profile import Fault
from rep.model.scenario import PlannedFault
from rep.simulation.arrivals import Calendar
from rep.simulation.files import Plan, check_work
from rep.simulation.logs import Logs
from rep.simulation.recorder import Recorder
from rep.simulation.report import Run
from rep.store.null import NoStore

SAMPLES = 240
_EPOCH_NS = 1_735_689_600 * 10**9  # 2025-01-01


def play(
    plan: Plan,
    name: str,
    placement: PlacementSettings,
    *,
    logs: Logs,
    progress: Callable[[int], None] = lambda _: None,
    observe: Callable[[Cluster, Faults], None] = lambda *_: None,
) -> Run:
    """Plays the scenario with one placement. `progress` hears how many `SAMPLES` are taken.

    `observe` gets the cluster and its faults before any work arrives.
    """
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(_play(plan, name, placement, logs, progress, observe))


async def _play(
    plan: Plan,
    name: str,
    placement: PlacementSettings,
    logs: Logs,
    progress: Callable[[int], None],
    observe: Callable[[Cluster, Faults], None],
) -> Run:
    scenario, config = plan.scenario, replace(plan.config, placement=placement)
    if not logs.kept or config.log_level == "fatal":
        config = replace(config, log_level="error")

    def rng(purpose: str) -> random.Random:
        """Returns a generator per purpose, so every placement meets the same work and faults."""
        return random.Random(f"{scenario.seed}/{purpose}")

    async with open_cluster(
        config,
        lambda cell: simulated_world(cell, clock=_clock, rng=rng(f"cell/{cell.cell_id}")),
        sink_for=logs.sink,
        store=NoStore(),
        clock=_clock,
        rng=rng("cluster"),
    ) as cluster:
        check_work(plan, cluster.bbs)
        calendar = Calendar(cluster.bbs)
        faults = start_faults(cluster, rng("profile"))
        recorder = Recorder(cluster, faults, now_s=calendar.now_s)
        observe(cluster, faults)
        for apps, lrp in zip(scenario.apps, plan.apps, strict=True):
            cluster.spawn_loop(calendar.desire_apps(apps, lrp, rng(f"work/{apps.name}")))
        for tasks, task in zip(scenario.tasks, plan.tasks, strict=True):
            cluster.spawn_loop(calendar.desire_tasks(tasks, task, rng(f"work/{tasks.name}")))
        for i, fault in enumerate(scenario.faults):
            cells = select_cells(zones_of(cluster), fault.cells, fault.zone)
            fault_rng = rng(f"fault/{i}")
            turns = iter([(cell_id, without_jitter(fault, fault_rng)) for cell_id in cells])
            for _ in range(min(len(cells), fault.at_a_time or len(cells))):
                cluster.spawn_loop(_inject_in_turn(fault, turns, faults, calendar))
        for n in range(SAMPLES + 1):
            await calendar.until(scenario.duration * n / SAMPLES)
            if failure := cluster.failure:
                raise RepError(f"internal error: {describe(failure)}") from failure
            recorder.sample()
            progress(n)
        return recorder.run(name)


async def _inject_in_turn(
    planned: PlannedFault, turns: Iterator[tuple[str, Fault]], faults: Faults, calendar: Calendar
) -> None:
    """Injects a fault into cell after cell, each once the last one has recovered."""
    await calendar.until(planned.at)
    for cell_id, fault in turns:
        await faults.inject(cell_id, fault).over.wait()


def _clock() -> int:
    return _EPOCH_NS + round(monotonic_s() * 1e9)
