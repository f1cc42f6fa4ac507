"""What Loggregator costs a cell on the `process` backend, beside a cell that has it off.

A task with 15 tags prints lines of 100 bytes. The receiver is in another process than the cell.
"""

import asyncio
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.support.figure import Figure
from tests.support.agent import agent_process
from tests.support.loggregator import open_receiver
from tests.support.waiting import eventually
from tests.support.work import sh, task

_LINES_IN_A_BURST = 50_000
_TAGS = {f"tag_{n}": {"static": "x" * 30} for n in range(15)}


def figures() -> Iterator[Figure]:
    off_s, _ = asyncio.run(_cost("off", bursts=2))
    on_s, _ = asyncio.run(_cost("on", bursts=2))
    yield Figure("100,000 lines, sent", on_s, "CPU s", "off", off_s)
    _, off_mib = asyncio.run(_cost("off", bursts=10))
    _, less_mib = asyncio.run(_cost("away", bursts=10))
    yield Figure("RSS after 50 MB, with the agent away", less_mib, "MiB", "off", off_mib)
    _, more_mib = asyncio.run(_cost("away", bursts=40))
    yield Figure("The same after 200 MB", more_mib, "MiB", "after 50 MB", less_mib, at_most=1.2)


async def _cost(mode: str, *, bursts: int) -> tuple[float, float]:
    """The cell's CPU seconds for the task, and its MiB of memory afterwards."""
    burst = f"yes $(printf %099d 0) | head -n {_LINES_IN_A_BURST}; sleep 0.3"
    action = sh(f"for n in $(seq {bursts}); do {burst}; done")
    with tempfile.TemporaryDirectory(prefix="rep-") as name:
        async with open_receiver(Path(name)) as metron:
            keys = {} if mode == "off" else metron.settings
            if mode == "away":
                metron.go_down()
            async with agent_process("process", Path(name), loggregator=keys) as agent:
                cell = psutil.Process(agent.process.pid)
                before_s = sum(cell.cpu_times()[:2])
                await agent.post(task("t", action, log_guid="g", metric_tags=_TAGS))
                await agent.finished("t")
                if mode == "on":
                    await eventually(lambda: len(metron.envelopes) > bursts * _LINES_IN_A_BURST)
                return sum(cell.cpu_times()[:2]) - before_s, cell.memory_info().rss / 2**20
