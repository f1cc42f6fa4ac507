"""Placement: plug-in calls, the cost of rules to work that has none, and large auctions."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.support.figure import Figure
from rep.auctioneer.auction import Auction
from rep.auctioneer.cell_states import CellStates
from rep.auctioneer.evaluation import Evaluation
from rep.auctioneer.fleet import PluginResults, Preference, Snapshot
from rep.auctioneer.jobs import Demand, Job
from rep.auctioneer.plugins.registry import Registry
from rep.auctioneer.rule_index import RuleSnapshot
from rep.lager.logger import Level
from rep.lager.render import new_logger
from rep.model.auction import CellState, LRPItem, Resources
from rep.model.placement import NO_RULES, Rules, parse_rules
from rep.model.placement_settings import PlacementSettings, PluginSettings

PLUGINS = Path(__file__).parents[1] / "config/plugins"
PLAIN = PlacementSettings()
LOGGER = new_logger("bench", sys.stderr.buffer, clock=time.time_ns, level=Level.ERROR)
RULES = parse_rules(
    {
        "placement.affinity:host_label": "disk=ssd",
        "placement.affinity:container_label_soft_ne": "domain=batch",
    }
)

# The least that a call can cost in a new interpreter: it gets only the figures that it needs.
ONE_CALL = """
import json, runpy, sys, types
plugin = runpy.run_path(sys.argv[1])["BinPack"]()
cells = {row["id"]: types.SimpleNamespace(**row) for row in json.load(sys.stdin)}
plugin.cluster = types.SimpleNamespace(cells=cells)
print(plugin.do_score(list(cells), "web/0", {}))
"""


class _DiegoOnly(Auction):
    """The baseline for unused features: an auction with no code for rules or plug-ins."""

    async def _decide(self, job: Job, preference: Preference | None) -> None:
        self._effort += 1
        if self.fleet.already_starting and job.key in self.fleet.already_starting:
            self.already_starting.append(job)
        elif not self.fleet.at_start_limit and (cell := self._ranking.winner(job.demand)):
            self._place(job, cell, None)


class _Rescanning(Auction):
    """The baseline for `Ranking`: an auction that scores every cell for every job."""

    async def _decide(self, job: Job, preference: Preference | None) -> None:
        if cell := Evaluation(self.fleet, job, PluginResults()).winner():
            self._place(job, cell, None)


def figures() -> Iterator[Figure]:
    with asyncio.Runner() as runner:
        yield from runner.run(_plugin_calls())
        yield runner.run(_unused())
        yield from runner.run(_scale())


async def _plugin_calls() -> list[Figure]:
    settings = PlacementSettings(plugin_dir=str(PLUGINS), plugins=(PluginSettings(name="BinPack"),))
    plugins = Registry(settings)
    await plugins.load(LOGGER)
    cell_states, clock = _fleet(100, containers=10), time.perf_counter
    options = {"settings": settings, "plugins": plugins, "clock": clock}
    fuller, other = _fleet(100, containers=11), _fleet(100, containers=10, name="other")
    relabelled = RuleSnapshot({"old-0": parse_rules({"placement.label.app": "db"})})
    turns = {
        "An auction of one instance, scored by a plug-in over 100 cells": (cell_states, None),
        "The same, after work with rules has come or gone": (
            cell_states,
            RuleSnapshot({"new": RULES}),
        ),
        "The same, after an LRP on every cell has changed its labels": (cell_states, relabelled),
        "The same, after a container has come or gone on every cell": (fuller, None),
        "The same, after all 1,000 containers have been replaced": (other, None),
    }
    times_ms = {}
    for work, turn in turns.items():
        took = [
            await _time(each, _jobs(1, 1), all_rules=all_rules, **options)
            for each, all_rules in [(cell_states, None), turn] * 50
        ]
        times_ms[work] = 1000 * statistics.median(took)
    await plugins.close()
    baseline = (
        "an interpreter a call",
        1000 * statistics.median(_spawn(cell_states) for _ in range(20)),
    )
    usual, *changed, worst = times_ms.items()
    return [
        Figure(*usual, "ms", at_most=5),
        Figure("The same", usual[1], "ms", *baseline),
        *(Figure(*each, "ms", at_most=5) for each in changed),
        Figure(*worst, "ms", *baseline),
    ]


def _spawn(cell_states: CellStates) -> float:
    """Times one call of the plug-in in a new interpreter."""
    rows = [{"id": each, "memory_mb": 65536, "free_memory_mb": 1024} for each in cell_states.by_id]
    command = [sys.executable, "-c", ONE_CALL, str(PLUGINS / "bin_pack.py")]
    started_s = time.perf_counter()
    subprocess.run(command, input=json.dumps(rows).encode(), capture_output=True, check=True)
    return time.perf_counter() - started_s


async def _unused() -> Figure:
    cell_states, jobs = _fleet(100, containers=100), _jobs(100, 100)
    all_rules = RuleSnapshot({f"old-{n}": RULES for n in range(100)})
    ours, theirs = [], []
    for _ in range(15):
        ours.append(await _time(cell_states, jobs, all_rules=all_rules))
        theirs.append(await _time(cell_states, jobs, kind=_DiegoOnly))
    work, each = "An instance with no rule, among 10,000 that have rules", 1e6 / len(jobs)
    baseline = "no code for rules or plug-ins"
    return Figure(work, min(ours) * each, "µs", baseline, min(theirs) * each, at_most=1.05)


async def _scale() -> list[Figure]:
    small, large, found = _fleet(100), _fleet(1000), []
    for instances in (1, 250, 25_000):
        lrps = 25_000 // instances
        ours = await _time(large, _jobs(10 * lrps, instances))
        theirs = await _time(small, _jobs(lrps, instances))
        work = f"250,000 instances on 1,000 cells, in LRPs of {instances:,}"
        found.append(Figure(work, ours, "s", "25,000 on 100", theirs))
    scan_us = await _time(large, _jobs(2, 250), kind=_Rescanning) / 500 * 1e6
    for work, rules in (("An instance", NO_RULES), ("An instance with two rules", RULES)):
        ours = await _time(large, _jobs(100, 250), rules=rules) / 25_000 * 1e6
        found.append(Figure(f"{work}, 1,000 cells", ours, "µs", "scoring every cell", scan_us))
    return found


async def _time(
    cell_states: CellStates,
    jobs: list[Job],
    *,
    kind: type[Auction] = Auction,
    settings: PlacementSettings = PLAIN,
    plugins: Registry | None = None,
    rules: Rules = NO_RULES,
    all_rules: RuleSnapshot | None = None,
    clock: Callable[[], float] = time.process_time,
) -> float:
    """Times one auction, in seconds."""
    snapshot = Snapshot(
        number=1,
        request_id="bench",
        taken_at=0,
        cell_states=cell_states,
        settings=settings,
        address_of=str,
        all_rules=all_rules or RuleSnapshot(),
        rules={} if rules is NO_RULES else {job.demand: rules for job in jobs},
    )
    started_s = clock()
    auction = kind(snapshot, jobs, plugins=plugins or Registry(settings), logger=LOGGER)
    await auction.run({})
    took_s = clock() - started_s
    assert len(snapshot.reserved) == len(jobs)
    assert not any(results.failures for results in snapshot.plugin_results.values())
    return took_s


def _jobs(lrps: int, instances: int) -> list[Job]:
    demands = (
        Demand(
            guid=f"app-{n}",
            domain="apps",
            is_task=False,
            rootfs="preloaded:cflinuxfs4",
            placement_tags=(),
            volume_drivers=(),
            memory_mb=32 << n % 4,
            disk_mb=64,
            max_pids=0,
        )
        for n in range(lrps)
    )
    return [Job(demand, index) for demand in demands for index in range(instances)]


def _fleet(cells: int, containers: int = 0, name: str = "old") -> CellStates:
    states = (
        CellState(
            rep_url="",
            cell_id=f"cell-{n:04}",
            cell_index=n,
            rootfs_providers={"preloaded": {"type": "fixed_set", "set": {"cflinuxfs4": {}}}},
            available_resources=Resources(65536 - 64 * containers, 65536, 300 - containers),
            total_resources=Resources(65536, 65536, 300),
            lrps=[
                LRPItem(process_guid=f"{name}-{k}", index=n, memory_mb=64, state="RUNNING")
                for k in range(containers)
            ],
            tasks=[],
            starting_container_count=0,
            zone=f"z{n % 3}",
            evacuating=False,
            volume_drivers=(),
            placement_tags=(),
            optional_placement_tags=("disk=ssd",) if n % 2 else (),
        )
        for n in range(cells)
    )
    return CellStates({state.cell_id: state for state in states})
