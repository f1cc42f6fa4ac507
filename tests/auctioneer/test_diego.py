"""Work with no rule and no plug-in is placed as Diego would place it."""

import asyncio
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from rep.auctioneer.auction import Auction
from rep.auctioneer.cell_states import CellStates
from rep.auctioneer.evaluation import Evaluation
from rep.auctioneer.fleet import Fleet, PluginResults, Snapshot
from rep.auctioneer.jobs import TASK, Demand, Job, in_auction_order
from rep.auctioneer.plugins.registry import Registry
from rep.lager.render import silent_logger
from rep.model.auction import CellState, LRPItem, Resources, TaskItem
from rep.model.placement import parse_rules
from rep.model.placement_settings import PlacementSettings
from tests.support.placing import lrp, placing, task, virtual

GUIDS = ("p", "q", "r")


def random_cell(rng, n):
    total = Resources(rng.choice([512, 1024]), rng.choice([512, 2048]), rng.choice([3, 8]))
    lrps = [LRPItem(process_guid=rng.choice(GUIDS), index=99) for _ in range(rng.randrange(3))]
    tasks = [TaskItem(guid=f"old-{n}")] * rng.randrange(2)
    return CellState(
        rep_url="",
        cell_id=f"cell-{n}",
        cell_index=rng.randrange(1000) * 10 + n,
        rootfs_providers={"preloaded": {"type": "fixed_set", "set": {rng.choice("xxxy"): {}}}},
        available_resources=Resources(
            rng.randrange(total.memory_mb),
            rng.randrange(total.disk_mb),
            total.containers - len(lrps) - len(tasks),
        ),
        total_resources=total,
        lrps=lrps,
        tasks=tasks,
        starting_container_count=rng.randrange(2),
        zone=rng.choice(["z1", "z2", "z3"]),
        evacuating=False,
        volume_drivers=rng.choice([(), ("nfs",)]),
        placement_tags=rng.choice([(), (), (), ("a",)]),
        optional_placement_tags=rng.choice([(), ("b",), ("a", "b")]),
        proxy_memory_allocation_mb=rng.choice([0, 0, 32]),
    )


def random_demand(rng, guid, is_task):
    return Demand(
        guid=guid,
        domain="d",
        is_task=is_task,
        rootfs=f"preloaded:{rng.choice('xxxxxxy')}",
        placement_tags=rng.choice([()] * 8 + [("a",), ("a", "b"), ("a", "b", "c")]),
        volume_drivers=rng.choice([()] * 6 + [("nfs",)]),
        memory_mb=rng.choice([0, 32, 128, 600]),
        disk_mb=rng.choice([0, 32, 128, 1200]),
        max_pids=0,
    )


def snapshot_of(states, settings=None, **fields):
    return Snapshot(
        number=1,
        request_id="",
        taken_at=0,
        cell_states=CellStates({state.cell_id: state for state in states}),
        settings=settings or PlacementSettings(),
        address_of=str,
        **fields,
    )


async def hold(snapshot, jobs):
    logger = silent_logger()
    auction = Auction(snapshot, jobs, plugins=Registry(snapshot.settings), logger=logger)
    await auction.run({})
    return auction


class Diego:
    """Diego's algorithm, written plainly and apart from the code under test."""

    TAGS = ("no placement tags", 'placement tag "a"', 'placement tags "a" and "b"')
    TAGS += ('placement tags "a", "b" and "c"',)

    def __init__(self, states, bin_pack_weight):
        self.states, self.bin_pack_weight = states, bin_pack_weight
        self.won = {state.cell_id: [] for state in states}

    def free_after(self, cell, work):
        taken, free = [*self.won[cell.cell_id], work], cell.available_resources
        proxy_mb = 0 if work.is_task else cell.proxy_memory_allocation_mb
        return {
            "containers": free.containers - len(taken),
            "disk": free.disk_mb - sum(each.disk_mb for each in taken),
            "memory": free.memory_mb - proxy_mb - sum(each.memory_mb for each in taken),
        }

    def alike(self, cell, work):
        if work.is_task:
            return len(cell.tasks) + sum(each.is_task for each in self.won[cell.cell_id])
        running = sum(each.process_guid == work.guid for each in cell.lrps)
        return running + self.won[cell.cell_id].count(work)

    def score(self, cell, work):
        total, free = cell.total_resources, self.free_after(cell, work)
        totals = (total.containers, total.disk_mb, total.memory_mb)
        used = sum(1 - left / whole for left, whole in zip(free.values(), totals, strict=True)) / 3
        starting = cell.starting_container_count + len(self.won[cell.cell_id])
        rank = sum(c.zone == cell.zone and c.cell_index < cell.cell_index for c in self.states)
        packing = 0 if work.is_task else rank * self.bin_pack_weight
        return used + 0.25 * starting + 1000 * self.alike(cell, work) + packing

    def decide(self, work):
        """The cells that could win, or the error."""
        if not (cells := self.states):
            return "unable to communicate to compatible cells"
        stack, tags = work.rootfs[-1], set(work.placement_tags)
        if not (cells := [c for c in cells if stack in c.rootfs_providers["preloaded"]["set"]]):
            return "found no compatible cell for required rootfs"
        if not (cells := [c for c in cells if set(work.volume_drivers) <= set(c.volume_drivers)]):
            return "found no compatible cell with required volume drivers"
        cells = [c for c in cells if tags <= {*c.placement_tags, *c.optional_placement_tags}]
        if not (cells := [c for c in cells if tags >= set(c.placement_tags)]):
            return f"found no compatible cell with {self.TAGS[len(tags)]}"
        lacks = [{k for k, left in self.free_after(c, work).items() if left < 0} for c in cells]
        if all(lacks):
            common = ", ".join(sorted(set.intersection(*lacks)))
            return f"insufficient resources: {common}".rstrip(": ")
        zones = Counter()
        for cell in () if work.is_task else self.states:
            zones[cell.zone] += self.alike(cell, work)
        cells = [cell for cell, lack in zip(cells, lacks, strict=True) if not lack]
        cells = [c for c in cells if zones[c.zone] == min(zones[each.zone] for each in cells)]
        best = min(self.score(cell, work) for cell in cells)
        return {cell.cell_id for cell in cells if self.score(cell, work) < best + 1e-9}


async def test_on_random_fleets_the_winners_and_errors_are_diegos():
    seen = Counter()
    for seed in range(300):
        rng = random.Random(seed)
        states = [random_cell(rng, n) for n in range(rng.randrange(10))]
        demands = [random_demand(rng, guid, False) for guid in GUIDS]
        jobs = [Job(demand, index) for demand in demands for index in range(rng.randrange(9))]
        jobs += [Job(random_demand(rng, f"t{n}", True), TASK) for n in range(rng.randrange(5))]
        weight = rng.choice([0, 0.1, 700])
        snapshot = snapshot_of(states, PlacementSettings(bin_pack_first_fit_weight=weight))
        auction = await hold(snapshot, jobs)
        winners = {job: cell_id for cell_id, won in auction.assignments().items() for job in won}
        errors = {outcome.job: outcome.error for outcome in auction.failures}
        diego, placed = Diego(states, weight), 0
        for job in in_auction_order(jobs):
            expected = diego.decide(job.demand)
            # An explanation takes the slow path, and must come to the same end.
            replayed = Evaluation(Fleet(snapshot, GUIDS, replay=placed), job, PluginResults())
            if isinstance(expected, str):
                assert errors[job] == replayed.error() == expected, seed
                seen[expected] += 1
            else:
                assert winners[job] == replayed.winner().cell_id == min(expected), seed
                diego.won[winners[job]].append(job.demand)
                placed += 1
        seen["placed"] += placed
    assert seen["placed"] > 1000
    assert len(seen) > 12


def random_rules(rng):
    items = {
        "host_label": "k=v",
        "container_label": "process_guid=q",
        "container": rng.choice(GUIDS),
    }
    properties = {
        f"placement.affinity:{subject}{rng.choice(['', '_ne', '_soft', '_soft', '_soft_ne'])}": item
        for subject, item in items.items()
        if rng.random() < 0.6
    }
    return parse_rules(properties | rng.choice([{}, {}, {"placement.host_ports": "80"}]))


async def test_with_rules_the_quick_search_and_the_full_scan_agree():
    placed = 0
    for seed in range(300):
        rng = random.Random(seed)
        states = [random_cell(rng, n) for n in range(12)]
        states = [replace(s, optional_placement_tags=rng.choice([(), ("k=v",)])) for s in states]
        demands = [random_demand(rng, guid, False) for guid in GUIDS]
        snapshot = snapshot_of(states, rules={demand: random_rules(rng) for demand in demands})
        jobs = [Job(demand, index) for demand in demands for index in range(6)]
        auction = await hold(snapshot, jobs)
        assert len(snapshot.reserved) + len(auction.failures) == len(jobs)
        for n, job in enumerate(snapshot.reserved):
            scan = Evaluation(Fleet(snapshot, GUIDS, replay=n), job, PluginResults())
            assert scan.winner().position == snapshot.reserved_on[n], seed
        for failure in auction.failures:
            assert Evaluation(auction.fleet, failure.job, PluginResults()).winner() is None, seed
        placed += len(snapshot.reserved)
    assert placed > 1000


def test_the_order_is_first_instances_then_tasks_then_the_rest_with_the_largest_ahead():
    def job(guid, index, memory_mb):
        sizes = {"memory_mb": memory_mb, "disk_mb": 0, "max_pids": 0}
        needs = {"rootfs": "", "placement_tags": (), "volume_drivers": ()}
        return Job(Demand(guid=guid, domain="", is_task=index == TASK, **sizes, **needs), index)

    firsts = [job("small", 0, 1), job("t", TASK, 5), job("big", 0, 9), job("u", TASK, 6)]
    rest = [job("big", 2, 9), job("small", 1, 1), job("big", 1, 9)]
    names = " ".join(each.name for each in in_auction_order(rest + firsts))
    assert names == "big/0 small/0 u t big/1 small/1 big/2"
    assert " ".join(each.name for each in in_auction_order(firsts)) == "u t big/0 small/0"


@virtual
async def test_the_emptier_cell_wins_and_the_terms_say_why():
    async with placing("b") as cluster:
        await cluster.desire(task("t", memory_mb=512, disk_mb=512))
        await cluster.add_cell("a")
        await cluster.desire(lrp("web", memory_mb=256, disk_mb=256))
        assert cluster.running("web") == ["a"]
        assert (await cluster.explain("web")).summary == (
            "web/0 was placed on a.",
            "Score 0.2 (the lowest wins): resources 0.2.",
            "Next best: b, with a higher score (0.5667).",
        )


@virtual
async def test_the_start_limit_holds_work_back_only_until_some_has_started():
    async with placing("a", starting_container_count_maximum=2) as cluster:
        await cluster.desire(lrp("web", 5))
        assert len(cluster.running("web")) == 5
        [line] = cluster.log.find("failed-to-place")
        assert line["data"]["instances"] == 3
        assert line["data"]["error"] == "waiting to start instance: reached in-flight start limit"


@virtual
async def test_a_task_fails_on_its_fourth_rejection_however_often_it_is_retried():
    async with placing("a") as cluster:
        await cluster.desire(task("huge", memory_mb=4096))
        for _ in range(10):
            cluster.auctioneer.room_appeared()
            await asyncio.sleep(1)
        assert cluster.bbs.tasks["huge"].rejection_count == 1
        await asyncio.sleep(80)
        record = cluster.bbs.tasks["huge"]
        assert (record.failed, record.failure_reason) == (True, "insufficient resources: memory")
        assert len(cluster.log.find("failed-to-place")) == 1
        found = await cluster.explain("huge")
        assert found.remedy == "lower memory of huge to 1024M, or add a cell with 4096 MB of memory"


@pytest.mark.parametrize("trouble", ["evacuating", "unreachable: no answer"])
@virtual
async def test_a_cell_that_takes_no_work_is_left_out_and_named(trouble):
    async with placing("a") as cluster:
        await cluster.desire(task("keeps-it-evacuating"))
        if trouble == "evacuating":
            cluster.cells.all["a"].evacuate()
        else:
            cluster.cells.silent.add("a")
        await cluster.desire(lrp("web"))
        assert cluster.error("web") == "unable to communicate to compatible cells"
        [cell] = (await cluster.explain("web")).cells
        assert (cell.verdict, cell.reason) == ("excluded", trouble)
