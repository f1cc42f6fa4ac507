"""A full cell's `/state`, `/work` and memory, beside the stock rep if `DIEGO_BIN` is set.

The two take turns, so that whatever else the machine does falls on both.
"""

import asyncio
import json
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, closing
from http.client import HTTPSConnection
from pathlib import Path
from statistics import median

import psutil

from benchmarks.support.contenders import (
    SLOTS,
    Contender,
    Contest,
    against_bare,
    against_stock,
    exchange,
)
from benchmarks.support.figure import Figure, UnavailableError
from benchmarks.support.load import Load, load
from tests.diego.harness.postgres import find_postgres
from tests.support.engine import engine_problem
from tests.support.work import ROOTFS

ROUNDS = 3
REQUESTS = 2000
ITEMS = 100
POSTS = 61
CHANGES = 200
SETTLE_S = 0.02
"""Time for a cell to ask the BBS about a task, and to drop it."""
IDLE_S = 65
"""Two bulk syncs."""


def figures() -> Iterator[Figure]:
    if not shutil.which("curl"):
        raise UnavailableError("needs curl")
    stock = bool(os.environ.get("DIEGO_BIN"))
    if stock and not find_postgres():
        raise UnavailableError("with DIEGO_BIN, needs PostgreSQL's initdb")
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        yield from asyncio.run(_measure(Path(directory), stock=stock))


async def _measure(directory: Path, *, stock: bool) -> list[Figure]:
    async with (against_stock if stock else against_bare)(directory) as contest:
        return [
            Figure(work, ours, unit, contest.theirs.name, theirs, **(target if stock else {}))
            async for work, unit, (ours, theirs), target in _rows(contest)
        ]


async def _rows(contest: Contest) -> AsyncIterator[tuple[str, str, list[float], dict[str, float]]]:
    cells = (contest.ours, contest.theirs)
    fresh_mib, idle_mib = await _footprints(*cells)
    work = f"`/state`, {SLOTS} containers"
    one, many = await _state(contest, 1), await _state(contest, 16)
    yield f"{work}, 1 connection", "/s", [each.per_second for each in one], {"at_least": 2}
    yield f"{work}, 16 connections", "/s", [each.per_second for each in many], {"at_least": 1.5}
    yield f"{work}, 16 connections, p99", "ms", [each.p99_ms for each in many], {"at_most": 1}
    if contest.start_bare:
        await contest.shrink(SLOTS - 1)
        rates = [each.per_second for each in await _state(contest, 1, churning=True)]
        yield f"{work}, while {1 / SETTLE_S:.0f} a second come and go", "/s", rates, {"at_least": 2}
        ours, theirs, bare = await asyncio.to_thread(
            _state_after_changes, *cells, await contest.start_bare()
        )
        yield "The same, asked only once after each change", "/s", [ours, theirs], {"at_least": 2}
        yield "The same, from a bare aiohttp handler", "/s", [bare, theirs], {}
    await contest.shrink(SLOTS - ITEMS)
    yield f"`/work`, {ITEMS} items", "ms", await _work_ms(cells), {"at_most": 1}
    yield f"RSS, {SLOTS} containers, idle", "MiB", idle_mib, {"at_most": 1}
    yield "The same, as soon as all run", "MiB", fresh_mib, {}
    if contest.fill_on_docker and not await asyncio.to_thread(engine_problem):
        [fresh], [idle] = await _footprints(await contest.fill_on_docker())
        yield "RSS with ours on Docker, idle", "MiB", [idle, idle_mib[1]], {"at_most": 0.9}
        yield "The same, as soon as all run", "MiB", [fresh, fresh_mib[1]], {"at_most": 0.9}


async def _footprints(*cells: Contender) -> tuple[list[float], list[float]]:
    fresh = [_rss_mib(cell) for cell in cells]
    await asyncio.sleep(IDLE_S)
    return fresh, [_rss_mib(cell) for cell in cells]


def _rss_mib(cell: Contender) -> float:
    return psutil.Process(cell.program.pid).memory_info().rss / 2**20


async def _state(contest: Contest, connections: int, *, churning: bool = False) -> list[Load]:
    runs: dict[Contender, list[Load]] = {contest.ours: [], contest.theirs: []}
    for _ in range(ROUNDS):
        for cell, loads in runs.items():
            url, identity = f"https://127.0.0.1:{cell.port}/state", contest.certificates
            loading = asyncio.create_task(
                load(url, connections=connections, requests=REQUESTS, identity=identity)
            )
            if churning:
                await asyncio.to_thread(_churn, cell, loading.done)
            loads.append(await loading)
    return [Load(*map(median, zip(*loads, strict=True))) for loads in runs.values()]


def _churn(cell: Contender, is_over: Callable[[], bool]) -> None:
    """Posts a task every `SETTLE_S`."""
    posted, refused, began_s = 0, 0, time.monotonic()
    with closing(cell.connect()) as connection:
        while not is_over():
            name = f"passing-{time.time_ns()}"
            refused += name.encode() in exchange(connection, "/work", _tasks(name, 1))
            posted += 1
            time.sleep(max(0, began_s + posted * SETTLE_S - time.monotonic()))
    if refused > posted / 10:
        raise SystemExit(f"{cell.name} refused {refused} of {posted} tasks: is the machine busy?")


def _state_after_changes(*cells: Contender) -> list[float]:
    """How many `/state` requests each cell answers in a second, if each follows a change."""
    times: dict[Contender, list[tuple[float, float]]] = {cell: [] for cell in cells}
    with ExitStack() as stack:
        connections = {cell: stack.enter_context(closing(cell.connect())) for cell in cells}
        for n in range(CHANGES):
            for cell, connection in connections.items():
                pair, changed = _come_and_go(connection, f"passing-{n}")
                if changed or not cell.is_cell:
                    times[cell].append(pair)
    if min(map(len, times.values())) < CHANGES / 2:
        raise SystemExit("most replies to /state showed no change: is the machine busy?")
    return [2 / sum(map(median, zip(*pairs, strict=True))) for pairs in times.values()]


def _come_and_go(connection: HTTPSConnection, name: str) -> tuple[tuple[float, float], bool]:
    """Times `/state` as a task arrives and once it has gone, and says whether both show that."""
    exchange(connection, "/work", _tasks(name, 1))
    come_s, with_task = _timed(connection, "/state")
    time.sleep(SETTLE_S)
    gone_s, without = _timed(connection, "/state")
    return (come_s, gone_s), name.encode() in with_task and name.encode() not in without


async def _work_ms(cells: tuple[Contender, Contender]) -> list[float]:
    times: dict[Contender, list[float]] = {cell: [] for cell in cells}
    for n in range(POSTS):
        for cell in cells:
            with closing(cell.connect()) as connection:
                body = _tasks(f"task-{n}", ITEMS)
                times[cell].append(await asyncio.to_thread(_post, connection, body))
            if cell.is_cell:
                await cell.holds(SLOTS - ITEMS)
    return [1000 * median(each) for each in times.values()]


def _post(connection: HTTPSConnection, body: bytes) -> float:
    exchange(connection, "/state")  # As an auctioneer does first. It also warms the connection.
    seconds, reply = _timed(connection, "/work", body)
    if json.loads(reply) != {"LRPs": None, "Tasks": None}:
        raise SystemExit(f"work was refused: {reply[:200]!r}")
    return seconds


def _timed(
    connection: HTTPSConnection, path: str, body: bytes | None = None
) -> tuple[float, bytes]:
    started = time.perf_counter()
    reply = exchange(connection, path, body)
    return time.perf_counter() - started, reply


def _tasks(name: str, count: int) -> bytes:
    """As the auctioneer writes them. A real BBS does not know them, so they are dropped later."""
    item = {"Domain": "tests", "PlacementTags": None, "VolumeDrivers": [], "RootFs": ROOTFS}
    item |= {"MemoryMB": 1, "DiskMB": 1, "MaxPids": 0, "state": "Invalid", "failed": False}
    tasks = [{"TaskGuid": f"{name}-{n}", **item} for n in range(count)]
    return json.dumps({"LRPs": None, "Tasks": tasks}, separators=(",", ":")).encode()
