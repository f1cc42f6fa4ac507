"""50,000 tasks through `rep serve --backend sim`: what is left once it is warm, and at the end."""

import asyncio
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.support.figure import Figure
from tests.support.agent import ALL_ACCEPTED, Agent, agent_process
from tests.support.work import sim, task

TASKS = 50_000
# The embedded BBS keeps the newest 10,000 finished tasks, so it is full by then.
WARM = 15_000
_BATCH = 200


class Footprint(NamedTuple):
    rss_mib: float
    descriptors: int
    store_mib: float


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as directory:
        warm, end = asyncio.run(_soak(Path(directory)))
    names = (("RSS", "MiB"), ("Open descriptors", ""), ("The store", "MiB"))
    for (name, unit), before, after in zip(names, warm, end, strict=True):
        yield Figure(
            f"{name} after {TASKS:,} tasks", after, unit, f"after {WARM:,}", before, at_most=1.05
        )


async def _soak(directory: Path) -> tuple[Footprint, Footprint]:
    sizes = {"memory_mb": "65536", "disk_mb": "65536"}
    async with agent_process("sim", directory, check_log=False, **sizes) as agent:
        await _run(agent, range(WARM), directory)
        warm = _footprint(agent, directory)
        await _run(agent, range(WARM, TASKS), directory)
        return warm, _footprint(agent, directory)


async def _run(agent: Agent, numbers: range, directory: Path) -> None:
    for start in numbers[::_BATCH]:
        items = [task(f"task-{n:06}", sim(says="hello\n")) for n in range(start, start + _BATCH)]
        assert await agent.post(*items) == ALL_ACCEPTED
        await agent.empty()
        record = await agent.finished(items[-1]["TaskGuid"])
        assert not record["failed"], record
        (directory / "rep.log").write_bytes(b"")  # Or it would grow to a gigabyte.


def _footprint(agent: Agent, directory: Path) -> Footprint:
    process = psutil.Process(agent.process.pid)
    stored = sum(path.stat().st_size for path in (directory / "state").glob("rep.db*"))
    return Footprint(process.memory_info().rss / 2**20, process.num_fds(), stored / 2**20)
