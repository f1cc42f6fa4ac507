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
from rep.auctioneer.contest import Contest
from rep.auctioneer.fleet import Bias, Opinions, Snapshot
from rep.auctioneer.lots import Demand, Lot
from rep.auctioneer.plugins.registry import Registry
from rep.auctioneer.rulebook import Edition
from rep.auctioneer.survey import Survey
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
    """An auction that has never heard of rules or plug-ins."""

    async def _decide(self, lot: Lot, bias: Bias | None) -> None:
        self._effort += 1
        if self.fleet.held and lot.key in self.fleet.held:
            self.held.append(lot)
        elif not self.fleet.at_start_limit and (cell := self._ranking.winner(lot.demand)):
            self._place(lot, cell, None)


class _Rescanning(Auction):
    async def _decide(self, lot: Lot, bias: Bias | None) -> None:
        if cell := Contest(self.fleet, lot, Opinions()).winner():
            self._place(lot, cell, None)


def figures() -> Iterator[Figure]:
    with asyncio.Runner() as runner:
        yield from runner.run(_plugin_calls())
        yield runner.run(_unused())
        yield from runner.run(_scale())


async def _plugin_calls() -> list[Figure]:
    settings = PlacementSettings(plugin_dir=str(PLUGINS), plugins=(PluginSettings(name="BinPack"),))
    plugins = Registry(settings)
    await plugins.load(LOGGER)
    survey, clock = _fleet(100, containers=10), time.perf_counter
    options = {"settings": settings, "plugins": plugins, "clock": clock}
    fuller, other = _fleet(100, containers=11), _fleet(100, containers=10, name="other")
    relabelled = Edition({"old-0": parse_rules({"placement.label.app": "db"})})
    turns = {
        "An auction of one instance, scored by a plug-in over 100 cells": (survey, None),
        "The same, after work with rules has come or gone": (survey, Edition({"new": RULES})),
        "The same, after an LRP on every cell has changed its labels": (survey, relabelled),
        "The same, after a container has come or gone on every cell": (fuller, None),
        "The same, after all 1,000 containers have been replaced": (other, None),
    }
    times_ms = {}
    for work, turn in turns.items():
        took = [
            await _time(each, _lots(1, 1), rulebook=rulebook, **options)
            for each, rulebook in [(survey, None), turn] * 50
        ]
        times_ms[work] = 1000 * statistics.median(took)
    await plugins.close()
    baseline = "an interpreter a call", 1000 * statistics.median(_spawn(survey) for _ in range(20))
    usual, *changed, worst = times_ms.items()
    return [
        Figure(*usual, "ms", at_most=5),
        Figure("The same", usual[1], "ms", *baseline),
        *(Figure(*each, "ms", at_most=5) for each in changed),
        Figure(*worst, "ms", *baseline),
    ]


def _spawn(survey: Survey) -> float:
    rows = [{"id": each, "memory_mb": 65536, "free_memory_mb": 1024} for each in survey.states]
    command = [sys.executable, "-c", ONE_CALL, str(PLUGINS / "bin_pack.py")]
    started_s = time.perf_counter()
    subprocess.run(command, input=json.dumps(rows).encode(), capture_output=True, check=True)
    return time.perf_counter() - started_s


async def _unused() -> Figure:
    survey, lots = _fleet(100, containers=100), _lots(100, 100)
    rulebook = Edition({f"old-{n}": RULES for n in range(100)})
    ours, theirs = [], []
    for _ in range(15):
        ours.append(await _time(survey, lots, rulebook=rulebook))
        theirs.append(await _time(survey, lots, kind=_DiegoOnly))
    work, each = "An instance with no rule, among 10,000 that have rules", 1e6 / len(lots)
    baseline = "no code for rules or plug-ins"
    return Figure(work, min(ours) * each, "µs", baseline, min(theirs) * each, at_most=1.05)


async def _scale() -> list[Figure]:
    small, large, found = _fleet(100), _fleet(1000), []
    for instances in (1, 250, 25_000):
        lrps = 25_000 // instances
        ours = await _time(large, _lots(10 * lrps, instances))
        theirs = await _time(small, _lots(lrps, instances))
        work = f"250,000 instances on 1,000 cells, in LRPs of {instances:,}"
        found.append(Figure(work, ours, "s", "25,000 on 100", theirs))
    scan_us = await _time(large, _lots(2, 250), kind=_Rescanning) / 500 * 1e6
    for work, rules in (("An instance", NO_RULES), ("An instance with two rules", RULES)):
        ours = await _time(large, _lots(100, 250), rules=rules) / 25_000 * 1e6
        found.append(Figure(f"{work}, 1,000 cells", ours, "µs", "scoring every cell", scan_us))
    return found


async def _time(
    survey: Survey,
    lots: list[Lot],
    *,
    kind: type[Auction] = Auction,
    settings: PlacementSettings = PLAIN,
    plugins: Registry | None = None,
    rules: Rules = NO_RULES,
    rulebook: Edition | None = None,
    clock: Callable[[], float] = time.process_time,
) -> float:
    snapshot = Snapshot(
        number=1,
        request_id="bench",
        taken_at=0,
        survey=survey,
        settings=settings,
        address_of=str,
        rulebook=rulebook or Edition(),
        rules={} if rules is NO_RULES else {lot.demand: rules for lot in lots},
    )
    started_s = clock()
    auction = kind(snapshot, lots, plugins=plugins or Registry(settings), logger=LOGGER)
    await auction.run({})
    took_s = clock() - started_s
    assert len(snapshot.reserved) == len(lots)
    assert not any(said.failures for said in snapshot.opinions.values())
    return took_s


def _lots(lrps: int, instances: int) -> list[Lot]:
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
    return [Lot(demand, index) for demand in demands for index in range(instances)]


def _fleet(cells: int, containers: int = 0, name: str = "old") -> Survey:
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
            optional_placement_tags=("disk=ssd",) * (n % 2),
        )
        for n in range(cells)
    )
    return Survey({state.cell_id: state for state in states})
