"""The embedded BBS with 250,000 instances on 1,000 cells, beside a tenth as many."""

import asyncio
import multiprocessing
import random
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import psutil

from benchmarks.support.figure import Figure
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.records import ActualLRPInstanceKey
from tests.bbs.embedded.harness import START, key, lrp, presence

INSTANCES = 250_000
_PER_LRP = 100
_PER_CELL = 250
_CONVERGENCE = "One convergence"
_MEMORY = "Memory of a running instance"


class _Deaf:
    """Stands in for the auctioneer and the cells."""

    def request_lrp_auctions(self, starts: object, trace_id: str = "") -> None:
        pass


def figures() -> Iterator[Figure]:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        few, many = pool.map(_measure, (INSTANCES // 10, INSTANCES))
    yield Figure(_CONVERGENCE, many.pop(_CONVERGENCE), "ms", at_most=10)
    for work, cost in many.items():
        unit = "bytes" if work == _MEMORY else "µs"
        yield Figure(work, cost, unit, f"among {INSTANCES // 10:,}", few[work], at_most=2)


def _measure(count: int) -> dict[str, float]:
    return asyncio.run(_life(count))


async def _life(count: int) -> dict[str, float]:
    costs: dict[str, float] = {}

    @contextmanager
    def timed(work: str, scale: float = 1e6 / count) -> Iterator[None]:
        started_s = time.process_time()
        yield
        costs[work] = (time.process_time() - started_s) * scale

    deaf = _Deaf()
    bbs = EmbeddedBBS(clock=time.time_ns, rng=random.Random(0), auctioneer=deaf, cells=deaf)
    cells = [f"cell-{n}" for n in range(count // _PER_CELL)]
    for cell_id in cells:
        bbs.add_cell(presence(cell_id))
    lrps = [lrp(f"app-{n}", _PER_LRP) for n in range(count // _PER_LRP)]
    empty_bytes = psutil.Process().memory_info().rss
    with timed("Desiring an instance"):
        for each in lrps:
            bbs.desire_lrp(each)
    with timed("Claiming and starting it"):
        for n in range(count):
            place = key(n % _PER_LRP, lrps[n // _PER_LRP].process_guid)
            instance = ActualLRPInstanceKey(f"{n:036}", cells[n % len(cells)])
            await bbs.claim_actual_lrp(place, instance)
            await bbs.start_actual_lrp(place, instance, START)
    costs[_MEMORY] = (psutil.Process().memory_info().rss - empty_bytes) / count
    with timed(_CONVERGENCE, 1e3):
        bbs.converge()
    with timed("Ordering it to stop"):
        for each in lrps:
            bbs.remove_lrp(each.process_guid)
    return costs
