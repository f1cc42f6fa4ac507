"""What `rep serve` leaves behind, and how much memory it takes."""

import asyncio
import hashlib
import random
import tarfile
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.support.agent import agent_process
from tests.support.blobstore import make_zip
from tests.support.engine import leftovers
from tests.support.waiting import eventually
from tests.support.work import download, serial, sh, task, timeout, upload

pytestmark = [pytest.mark.docker, pytest.mark.timeout(600)]

MB = 2**20


async def test_200_mixed_jobs_leave_nothing_behind(tmp_path, blobs):
    app = download(blobs.put("app", make_zip({"f": b"x"})))
    kinds = {
        "": serial(app, upload("/tmp/app/f", blobs.url("upload")), sh("true")),
        "LOG: Exited with status 3": sh("exit 3"),
        "task was cancelled": sh("exec sleep 600"),
        "exceeded 100ms timeout": timeout(100, sh("exec sleep 600")),
    }
    rng, at_once = random.Random(0), asyncio.Semaphore(20)

    async def job(guid, reason):
        async with at_once:
            await agent.post(task(guid, kinds[reason]))
            if reason == "task was cancelled":  # At any moment from queued to running.
                await asyncio.sleep(rng.random() * 4)
                await agent.cancel(guid)
            return (await agent.finished(guid))["failure_reason"]

    def footprint():
        sockets = [each for each in process.net_connections("all") if each.status != "ESTABLISHED"]
        return {
            "containers and volumes": leftovers(agent.cell_id),
            "files": sorted(map(str, (tmp_path / "state").rglob("*"))),
            "threads": process.num_threads(),
            "sockets": len(sockets),
            "children": process.children(),
        }

    async with agent_process("docker", tmp_path) as agent:
        process = psutil.Process(agent.process.pid)
        before = footprint()
        reasons = list(kinds) * 50
        outcomes = await asyncio.gather(*(job(f"t{n}", each) for n, each in enumerate(reasons)))
        await agent.empty()
        assert Counter(outcomes) == Counter(reasons)
        with suppress(TimeoutError):  # Idle threads and connections take a moment to go.
            await eventually(lambda: within(footprint(), before), timeout_s=40, interval_s=0.5)
        assert within(footprint(), before), (before, footprint())
    assert agent.process.returncode == 0


def within(now, before):
    return all(
        value <= before[key] if isinstance(value, int) else value == before[key]
        for key, value in now.items()
    )


async def test_500_mb_pass_through_the_disk_and_not_through_memory(tmp_path, blobs):
    chunk, digest = random.Random(0).randbytes(MB), hashlib.sha256()
    entry = tarfile.TarInfo("big")
    entry.size = 500 * MB
    with (tmp_path / "big.tar").open("wb") as file:
        file.write(entry.tobuf())
        for _ in range(500):
            file.write(chunk)
            digest.update(chunk)
        file.write(bytes(1024))
    action = serial(
        download(blobs.put("big", tmp_path / "big.tar")),
        upload("/tmp/app/big", blobs.url("upload")),
    )
    async with agent_process("docker", tmp_path) as agent:
        process = psutil.Process(agent.process.pid)
        before = peak = process.memory_info().rss
        running = asyncio.create_task(agent.run(task("t", action, item={"DiskMB": 1024})))
        while not running.done():
            peak = max(peak, process.memory_info().rss)
            await asyncio.wait([running], timeout=0.02)
    (tmp_path / "big.tar").unlink()
    assert running.result()["failure_reason"] == ""
    assert blobs.uploads[0].sha256 == digest.hexdigest()
    print(f"RSS rose by {(peak - before) / MB:.1f} MB")
    assert peak - before < 50 * MB
