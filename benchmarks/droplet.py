"""A droplet on Docker, from `/work` to its first process, beside `tar -xz` on the host.

It is served over loopback, and downloaded as Cloud Controller's definition asks.
"""

import asyncio
import hashlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.support.droplet import START, write_droplet
from benchmarks.support.figure import Figure, UnavailableError
from tests.support.agent import ALL_ACCEPTED, Agent, agent_process
from tests.support.blobstore import Blobstore
from tests.support.engine import engine_problem
from tests.support.waiting import eventually
from tests.support.work import download, lrp

FILES = 20_000
SIZE_BYTES = 150 * 10**6
ROUNDS = 3

_ACTION = {"run": {"path": f"/home/vcap/{START}", "user": "vcap"}}
_SIZES = {"MemoryMB": 256, "DiskMB": 1024}


def figures() -> Iterator[Figure]:
    if problem := engine_problem():
        raise UnavailableError(problem)
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        droplet = Path(directory, "droplet.tgz")
        write_droplet(droplet, FILES, SIZE_BYTES)
        rounds = asyncio.run(_rounds(droplet))
    tar_s, first_s, cached_s = map(statistics.median, zip(*rounds, strict=True))
    work = (
        f"A droplet of {FILES:,} files and {SIZE_BYTES // 10**6} MB, `/work` to its first process"
    )
    yield Figure(work, first_s, "s", "`tar -xz`", tar_s, at_most=1.5)
    yield Figure("The same, from the cache", cached_s, "s", "`tar -xz`", tar_s, at_most=0.5)


async def _rounds(droplet: Path) -> list[tuple[float, float, float]]:
    content, rounds = await asyncio.to_thread(droplet.read_bytes), []
    checksum = hashlib.sha256(content).hexdigest()
    async with (
        Blobstore() as blobs,
        agent_process("docker", droplet.parent, check_log=False) as agent,
    ):
        url = blobs.put("droplet", content, etag=checksum)
        for n in range(ROUNDS):
            checked = {"checksum_algorithm": "sha256", "checksum_value": checksum}
            setup = download(url, ".", artifact="droplet", cache_key=f"droplets-{n}", **checked)
            tar_s = await asyncio.to_thread(_tar_s, droplet)
            first_s = await _start_s(agent, f"first-{n}", setup)
            rounds.append((tar_s, first_s, await _start_s(agent, f"cached-{n}", setup)))
        assert [request.status for request in blobs.requests] == [200, 304] * ROUNDS
    return rounds


async def _start_s(agent: Agent, guid: str, setup: dict[str, Any]) -> float:
    async def started() -> bool:
        return "started" in await agent.output(guid)

    began_s = time.monotonic()
    assert await agent.post(lrp(guid, _ACTION, item=_SIZES, setup=setup)) == ALL_ACCEPTED
    await eventually(started, timeout_s=300, interval_s=0.05)
    took_s = time.monotonic() - began_s
    await agent.stop(await agent.lrp_is(guid, "RUNNING"))
    await agent.empty()
    return took_s


def _tar_s(droplet: Path) -> float:
    into = tempfile.mkdtemp(dir=droplet.parent)
    began_s = time.monotonic()
    subprocess.run(["tar", "-xzf", droplet, "-C", into], check=True)
    return time.monotonic() - began_s
