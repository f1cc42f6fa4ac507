"""The longest that the largest allowed requests hold the event loop of `rep up`.

A figure is the CPU time of the loop's longest turn, from a request until the cluster is quiet.
"""

import asyncio
import io
import json
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import psutil

from benchmarks.support.figure import Figure
from tests.support.cluster import desired_lrp
from tests.support.waiting import eventually
from tests.support.work import parallel, sh, sim, task, work

INSTANCES = 250_000
RUNNING = 10_000
ITEMS = 10_000
STEPS = 10_000
TARGET_MS = 200
_PER_CELL = 250
_TINY = {"memory_mb": 1, "disk_mb": 1}
_LRP = "/api/lrps/big"
_QUIET_S = 0.5
_REP = [sys.executable, "-m", "benchmarks.support.turns"]


class Watched:
    """A cluster whose turns are timed."""

    def __init__(self, http: aiohttp.ClientSession, process: psutil.Process, turns: Path) -> None:
        self._http = http
        self._process = process
        self._turns = turns

    async def call(self, method: str, path: str, body: object = None) -> None:
        data = io.BytesIO(json.dumps(body).encode()) if body else None
        async with self._http.request(method, path, data=data) as reply:
            assert reply.ok, await reply.text()
            async for _ in reply.content.iter_any():
                pass

    async def figure(self, work: str, *calls: tuple[str, str] | tuple[str, str, object]) -> Figure:
        self._turns.write_text("")
        for call in calls:
            await self.call(*call)
            await self.quiet()
        longest_s = max(map(float, self._turns.read_text().split()), default=0)
        return Figure(work, 1000 * longest_s, "ms", at_most=TARGET_MS)

    async def quiet(self) -> None:
        """Waits until the cluster uses under a tenth of a core."""
        before_s = -_QUIET_S
        while (now_s := sum(self._process.cpu_times()[:2])) - before_s > _QUIET_S / 10:
            before_s = now_s
            await asyncio.sleep(_QUIET_S)


def figures() -> Iterator[Figure]:
    for case in (_unplaced, _running, _posted):
        yield from asyncio.run(case())


async def _unplaced() -> list[Figure]:
    big = desired_lrp("big", INSTANCES, **_TINY)
    async with _cluster(cells=3) as cluster:
        await cluster.call("POST", "/api/lrps", big | {"instances": 1})
        return [
            await cluster.figure(
                f"Scaling to {INSTANCES:,} instances, on 3 cells",
                ("PATCH", f"{_LRP}?limit=0", {"instances": INSTANCES}),
            ),
            await cluster.figure(
                "Listing and explaining them",
                ("GET", _LRP),
                ("GET", "/api/lrps"),
                ("GET", "/api/instances?state=UNCLAIMED"),
                ("GET", "/api/workloads"),
                ("GET", "/ui/instances?guid=big&state=unplaced"),
                ("POST", "/v1/actual_lrp_groups/list"),
                ("GET", "/api/explain/big"),
            ),
            await cluster.figure(
                "Applying a version that finds no room, and rolling it back",
                ("PUT", _LRP, big | {"action": sim(says="new")}),
                ("POST", "/api/versions/big/rollback"),
            ),
            await cluster.figure("Restarting them", ("POST", f"{_LRP}/restart?limit=0")),
            await cluster.figure("Removing them", ("DELETE", _LRP)),
            await cluster.figure("Planning as many", ("POST", "/api/plan", {"lrps": [big]})),
        ]


async def _running() -> list[Figure]:
    big = desired_lrp("big", RUNNING, **_TINY)
    cells = 2 * RUNNING // _PER_CELL
    async with _cluster(cells=cells, max_containers=_PER_CELL) as cluster:
        return [
            await cluster.figure(
                f"Desiring {RUNNING:,} instances that all run, on {cells} cells",
                ("POST", "/api/lrps", big),
            ),
            await cluster.figure("Evacuating a cell", ("POST", "/api/cells/cell-0/evacuate")),
            await cluster.figure("Restarting them", ("POST", f"{_LRP}/restart")),
            await cluster.figure("Removing them", ("DELETE", _LRP)),
        ]


async def _posted() -> list[Figure]:
    tiny = {"MemoryMB": 1, "DiskMB": 1}
    tasks = work(*(task(f"task-{n}", sh("true"), item=tiny) for n in range(ITEMS)))
    steps = work(task("steps", parallel(*[sh("true")] * STEPS)))
    path = "/cells/cell-0/work"
    async with _cluster(cells=1, max_containers=ITEMS, auctioneer="none") as cluster:
        return [
            await cluster.figure(f"{ITEMS:,} tasks in one `/work`", ("POST", path, tasks)),
            await cluster.figure(f"{STEPS:,} parallel steps in one task", ("POST", path, steps)),
        ]


@asynccontextmanager
async def _cluster(**settings: object) -> AsyncIterator[Watched]:
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        config, ready, turns = (Path(directory, name) for name in ("up.json", "ready", "turns"))
        settings |= {"backend": "sim", "listen": "127.0.0.1:0", "memory_mb": 65536}
        config.write_text(json.dumps(settings | {"state_dir": f"{directory}/state"}))
        child = await asyncio.create_subprocess_exec(
            *(*_REP, turns, "up", "--config", config, "--ready-file", ready),
            stdout=asyncio.subprocess.DEVNULL,
        )
        try:
            await eventually(lambda: ready.exists() or child.returncode is not None)
            url, patient = json.loads(ready.read_text())["api_url"], aiohttp.ClientTimeout(1800)
            async with aiohttp.ClientSession(url, timeout=patient) as http:
                cluster = Watched(http, psutil.Process(child.pid), turns)
                await cluster.quiet()
                yield cluster
        finally:
            if child.returncode is None:
                child.kill()
            await child.wait()
