"""Requests of a usual size and of ten times that, to a cell whose memory is capped.

Each goes to a new `rep serve --backend sim`, which is pinged until it has finished the work.
"""

import asyncio
import io
import json
import resource
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from benchmarks.support.figure import Figure
from tests.support.agent import Agent, agent_process
from tests.support.waiting import eventually
from tests.support.work import parallel, sh, task, work

CAP_BYTES = 512 * 2**20
_TINY = {"MemoryMB": 1, "DiskMB": 1}

Load = Callable[[Agent, int], Awaitable[None]]


class Cost(NamedTuple):
    cpu_s: float
    growth_mib: float
    slowest_ping_ms: float


def figures() -> Iterator[Figure]:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 10240), hard))
    cases: list[tuple[str, Load, int, int]] = [
        ("tasks in one `/work`, 249 slots", _tasks, 1000, 249),
        ("tasks in one `/work`, all run", _tasks, 1000, 10_000),
        ("parallel steps in one task", _steps, 500, 249),
        ("open connections", _connections, 400, 249),
    ]
    for name, load, size, slots in cases:
        usual, large = (asyncio.run(_cost(load, n, slots)) for n in (size, 10 * size))
        title, baseline = f"{10 * size:,} {name}", f"{size:,}"
        yield Figure(title, large.cpu_s, "CPU s", baseline, usual.cpu_s, at_most=15)
        yield Figure("the same, RSS growth", large.growth_mib, "MiB", baseline, usual.growth_mib)
        yield Figure("the same, slowest `/ping`", large.slowest_ping_ms, "ms")


async def _cost(load: Load, size: int, slots: int) -> Cost:
    settings = {"max_containers": slots, "memory_mb": "65536", "check_log": False}
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        async with agent_process("sim", Path(directory), **settings) as agent:
            cell = psutil.Process(agent.process.pid)
            if sys.platform == "linux":
                cell.rlimit(psutil.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
            rss, pings, cpu_s = [cell.memory_info().rss], [], sum(cell.cpu_times()[:2])
            loading = asyncio.ensure_future(load(agent, size))
            while not loading.done():
                started = time.perf_counter()
                await agent.request("GET", "/ping")
                pings.append(time.perf_counter() - started)
                await asyncio.wait([loading], timeout=0.02)
                rss.append(cell.memory_info().rss)
            await loading
            cpu_s = sum(cell.cpu_times()[:2]) - cpu_s
    return Cost(cpu_s, (max(rss) - rss[0]) / 2**20, 1000 * max(pings))


async def _tasks(agent: Agent, size: int) -> None:
    await _run(agent, [task(f"task-{n}", sh("true"), item=_TINY) for n in range(size)])


async def _steps(agent: Agent, size: int) -> None:
    await _run(agent, [task("task-0", parallel(*[sh("true")] * size))])


async def _run(agent: Agent, items: list[object]) -> None:
    body = io.BytesIO(json.dumps(work(*items)).encode())
    status, text = await agent.request("POST", "/work", data=body)
    assert status == 200, text

    async def empty() -> bool:
        return bool((await agent.get("/state"))["Tasks"] == [])

    await eventually(empty, timeout_s=600, interval_s=0.5)
    record = await agent.get("/api/tasks/task-0")
    assert (record["state"], record["failed"]) == ("Completed", False), record


async def _connections(agent: Agent, size: int) -> None:
    writers = []
    for _ in range(size):
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(agent.rep_url).port)
        writers.append(writer)
        writer.write(b"GET /state HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b" 200 " in await reader.readuntil(b"}\n")
    for writer in writers:
        writer.close()
