"""Plays a scenario, once for each placement configuration or auctioneer."""

import asyncio
import random
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack

from msgspec.structs import replace

from rep.agent.faults import Faults, select_cells, without_jitter
from rep.agent.worlds import simulated_world
from rep.base.clock import monotonic_s
from rep.base.errors import RepError, describe
from rep.base.virtual import VirtualLoop
from rep.cluster.core import Cluster, open_cluster
from rep.cluster.faults import start_faults, zones_of
from rep.cluster.snapshot.fleet import SnapshotConfig
from rep.cluster.snapshot.restore import restore
from rep.model.cluster_config import ClusterConfig
from rep.model.placement_settings import PlacementSettings
from rep.model.profile import Fault, Spread
from rep.model.scenario import PlannedFault
from rep.simulation.arrivals import Calendar
from rep.simulation.files import Plan, check_work
from rep.simulation.logs import Logs
from rep.simulation.outside.auctions import PacedAuctioneer
from rep.simulation.recorder import Recorder
from rep.simulation.report import Run
from rep.store.null import NoStore

SAMPLES = 240
_EPOCH_NS = 1_735_689_600 * 10**9  # 2025-01-01


def play(
    plan: Plan,
    name: str,
    placement: PlacementSettings | PacedAuctioneer,
    *,
    logs: Logs,
    progress: Callable[[int], None] = lambda _: None,
    observe: Callable[[Cluster, Faults], None] = lambda *_: None,
) -> Run:
    """Plays the scenario with the built-in auctioneer's settings, or with an outside auctioneer.

    `progress` hears how many `SAMPLES` are taken. `observe` gets the cluster and its faults before
    the scenario's work arrives.
    """
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(_play(plan, name, placement, logs, progress, observe))


async def _play(
    plan: Plan,
    name: str,
    placement: PlacementSettings | PacedAuctioneer,
    logs: Logs,
    progress: Callable[[int], None],
    observe: Callable[[Cluster, Faults], None],
) -> Run:
    scenario, config = plan.scenario, _config(plan, placement, logs)
    outside = placement if isinstance(placement, PacedAuctioneer) else None
    async with AsyncExitStack() as stack:
        cluster = await stack.enter_async_context(
            open_cluster(
                config,
                lambda c: simulated_world(c, clock=_clock, rng=_rng(plan, f"cell/{c.cell_id}")),
                sink_for=logs.sink,
                store=NoStore(),
                clock=_clock,
                rng=_rng(plan, "cluster"),
                url=outside.endpoint.bbs_url if outside else "",
                auctioneer_client=outside,
            )
        )
        check_work(plan, cluster.bbs)
        if isinstance(config, SnapshotConfig):
            await restore(cluster, config.fleet)
        calendar = Calendar(cluster.bbs)
        faults = start_faults(cluster, _rng(plan, "profile"))
        recorder = Recorder(cluster, faults, now_s=calendar.now_s)
        observe(cluster, faults)
        if outside:
            await stack.enter_async_context(outside.placing(cluster, recorder.note_dropped))
        _schedule(plan, cluster, calendar, faults)
        for n in range(SAMPLES + 1):
            await calendar.until(scenario.duration * n / SAMPLES)
            if outside:
                outside.check()
            if failure := cluster.failure:
                raise RepError(f"internal error: {describe(failure)}") from failure
            recorder.sample()
            progress(n)
        run = recorder.run(name)
        return replace(run, auctioneer=outside.counts) if outside else run


def _config(
    plan: Plan, placement: PlacementSettings | PacedAuctioneer, logs: Logs
) -> ClusterConfig:
    config, profile = plan.config, plan.config.sim_profile
    if not logs.kept or config.log_level == "fatal":
        config = replace(config, log_level="error")
    if isinstance(placement, PlacementSettings):
        return replace(config, placement=placement)
    # `/state` must answer while time stands still.
    durations = replace(profile.durations, state=Spread(0))
    return replace(config, sim_profile=replace(profile, durations=durations))


def _rng(plan: Plan, purpose: str) -> random.Random:
    """Returns a generator per purpose, so every placement meets the same work and faults."""
    return random.Random(f"{plan.scenario.seed}/{purpose}")


def _schedule(plan: Plan, cluster: Cluster, calendar: Calendar, faults: Faults) -> None:
    """Has the scenario's work arrive and its faults strike, each at its time."""
    scenario = plan.scenario
    for apps, lrp in zip(scenario.apps, plan.apps, strict=True):
        cluster.spawn_loop(calendar.desire_apps(apps, lrp, _rng(plan, f"work/{apps.name}")))
    for tasks, task in zip(scenario.tasks, plan.tasks, strict=True):
        cluster.spawn_loop(calendar.desire_tasks(tasks, task, _rng(plan, f"work/{tasks.name}")))
    for i, fault in enumerate(scenario.faults):
        cells = select_cells(zones_of(cluster), fault.cells, fault.zone)
        fault_rng = _rng(plan, f"fault/{i}")
        turns = iter([(cell_id, without_jitter(fault, fault_rng)) for cell_id in cells])
        for _ in range(min(len(cells), fault.at_a_time or len(cells))):
            cluster.spawn_loop(_inject_in_turn(fault, turns, faults, calendar))


def unfinished_faults(plan: Plan, run: Run) -> Iterator[str]:
    """Names each fault whose turns had not reached all its cells when the run ended."""
    zones = {cell.cell_id: cell.zone for cell in run.balance.cells}
    struck = {(span.cell_id, span.kind) for span in run.faults}
    for i, fault in enumerate(plan.scenario.faults):
        cells = select_cells(zones, fault.cells, fault.zone)
        if (reached := sum(1 for each in cells if (each, fault.kind) in struck)) < len(cells):
            yield (
                f"faults[{i}] reached only {reached:,} of its {len(cells):,} cells: "
                "raise `at_a_time` or `duration`"
            )


async def _inject_in_turn(
    planned: PlannedFault, turns: Iterator[tuple[str, Fault]], faults: Faults, calendar: Calendar
) -> None:
    """Injects a fault into cell after cell, each once the last one has recovered."""
    await calendar.until(planned.at)
    for cell_id, fault in turns:
        await faults.inject(cell_id, fault).over.wait()


def _clock() -> int:
    return _EPOCH_NS + round(monotonic_s() * 1e9)
