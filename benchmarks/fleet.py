"""Up to 10,000 simulated cells under `rep up`, and a day under `rep simulate`.

`python -m benchmarks.fleet SIZE...` runs only those sizes.
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

import aiohttp
import click
import psutil

from benchmarks.support.figure import HEADER, Figure

SLOTS = 300
INSTANCES_PER_APP = 100
CONNECTIONS = 50
IDLE_S = 60
"""One round of the slowest loop that visits every container."""
OPEN_FILES = 256
_POLL_S = 0.1
_PATIENCE_S = 1800
_REP = [sys.executable, "-m", "rep"]


@dataclass(frozen=True)
class Size:
    """A fleet, and its targets. `growth` bounds its cost over that of the size before it."""

    cells: int
    instances: int
    wall_s: float | None = None
    peak_gb: float | None = None
    growth: float | None = None

    def __str__(self) -> str:
        return f"{self.instances:,} instances on {self.cells:,} cells"


SIZES = {
    "small": Size(100, 25_000),
    "large": Size(1000, 250_000, wall_s=87, peak_gb=2, growth=12),
    "largest": Size(10_000, 500_000, growth=2.4),
}


@dataclass(frozen=True)
class Fill:
    wall_s: float
    cpu_s: float
    longest_reply_s: float


@dataclass(frozen=True)
class Idle:
    cpu_share: float
    replies_s: list[float]


def figures() -> Iterator[Figure]:
    yield from _fleets(SIZES)
    started_s = time.monotonic()
    subprocess.run([*_REP, "simulate", "day"], check=True, stdout=subprocess.DEVNULL)
    yield Figure("`rep simulate day`", time.monotonic() - started_s, "s", at_most=60)


def _fleets(names: Iterable[str]) -> Iterator[Figure]:
    """Measures each size. They must come smallest first, as the peak RSS is that of all so far."""
    earlier: dict[Size, tuple[Fill, float]] = {}
    before = {larger: smaller for smaller, larger in pairwise(SIZES.values())}
    for size in map(SIZES.__getitem__, names):
        with fleet(size.cells) as (url, process):
            filled = asyncio.run(fill(url, process, size))
            idle = asyncio.run(rest(url, process)) if size in before else None
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        peak_gb = peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
        earlier[size] = filled, peak_gb
        yield Figure(f"{size}, desired to running", filled.wall_s, "s", at_most=size.wall_s)
        yield Figure("Peak RSS", peak_gb, "GB", at_most=size.peak_gb)
        if (smaller := before.get(size)) and smaller in earlier:
            (theirs, their_gb), name = earlier[smaller], str(smaller)
            yield Figure("CPU time", filled.cpu_s, "s", name, theirs.cpu_s, at_most=size.growth)
            yield Figure("Peak RSS", peak_gb, "GB", name, their_gb, at_most=size.growth)
        else:
            yield Figure("CPU time", filled.cpu_s, "s")
        if idle:
            yield Figure("Slowest `/api/info` while they start", filled.longest_reply_s, "s")
            yield Figure("Idle CPU afterwards", 100 * idle.cpu_share, "% of a core")
            yield Figure("`/api/info` when idle: median", 1000 * median(idle.replies_s), "ms")
            yield Figure("`/api/info` when idle: slowest", 1000 * max(idle.replies_s), "ms")


@contextmanager
def fleet(cells: int, rep: list[str] = _REP) -> Iterator[tuple[str, psutil.Process]]:
    def limit_open_files() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))

    with tempfile.TemporaryDirectory() as directory:
        config, ready = Path(directory, "fleet.json"), Path(directory, "ready.json")
        settings = {"backend": "sim", "cells": cells, "max_containers": SLOTS}
        config.write_text(json.dumps(settings | {"listen": "127.0.0.1:0"}))
        environ = {key: value for key, value in os.environ.items() if not key.startswith("REP_")}
        with subprocess.Popen(
            [*rep, "up", "--config", config, "--ready-file", ready],
            env=environ | {"TMPDIR": directory},
            stdout=subprocess.DEVNULL,
            preexec_fn=limit_open_files,
        ) as child:
            try:
                while not ready.exists():
                    if child.poll() is not None:
                        raise RuntimeError("rep up has ended")
                    time.sleep(_POLL_S)
                yield json.loads(ready.read_text())["api_url"], psutil.Process(child.pid)
                child.terminate()
                child.wait(_PATIENCE_S)
            finally:
                child.kill()


async def fill(url: str, process: psutil.Process, size: Size) -> Fill:
    wanted = size.instances
    apps = iter(range(wanted // INSTANCES_PER_APP))
    async with aiohttp.ClientSession(url, raise_for_status=True) as http:

        async def desire() -> None:
            for n in apps:
                async with http.post("/api/lrps", json=_app(f"app-{n}")) as reply:
                    await reply.read()

        started_s, cpu_s, longest_s, running = time.monotonic(), _cpu_s(process), 0.0, 0
        async with asyncio.timeout(_PATIENCE_S), asyncio.TaskGroup() as group:
            for _ in range(CONNECTIONS):
                group.create_task(desire())
            while running < wanted:
                await asyncio.sleep(wanted / 500_000)  # So that each size is asked as many times.
                running, took_s = await _count_running(http)
                longest_s = max(longest_s, took_s)
        return Fill(time.monotonic() - started_s, _cpu_s(process) - cpu_s, longest_s)


async def rest(url: str, process: psutil.Process) -> Idle:
    async with aiohttp.ClientSession(url, raise_for_status=True) as http:
        started_s, cpu_s, replies_s = time.monotonic(), _cpu_s(process), []
        while (elapsed_s := time.monotonic() - started_s) < IDLE_S:
            replies_s.append((await _count_running(http))[1])
            await asyncio.sleep(0.5)
        return Idle((_cpu_s(process) - cpu_s) / elapsed_s, replies_s)


async def _count_running(http: aiohttp.ClientSession) -> tuple[int, float]:
    started_s = time.monotonic()
    async with http.get("/api/info") as reply:
        return (await reply.json())["instances"].get("RUNNING", 0), time.monotonic() - started_s


def _cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def _app(guid: str) -> dict[str, object]:
    return {
        "process_guid": guid,
        "domain": "bench",
        "rootfs": "preloaded:cflinuxfs4",
        "instances": INSTANCES_PER_APP,
        "memory_mb": 32,
        "disk_mb": 256,
        "ports": [8080],
        "action": {"run": {"path": "server", "user": "vcap"}},
        "metric_tags": {"source_id": {"static": guid}},
    }


@click.command()
@click.argument("names", nargs=-1, required=True, type=click.Choice(list(SIZES)))
def main(names: tuple[str, ...]) -> None:
    """Measure only these sizes of fleet."""
    click.echo(HEADER)
    for figure in _fleets(name for name in SIZES if name in names):
        click.echo(figure.row())


if __name__ == "__main__":
    main()
