"""`rep serve` on Docker, beside the engine on its own.

The baselines use the same image and the default network. Their runs alternate with ours, so
that other load on the machine falls on both.
"""

import asyncio
import statistics
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from docker import APIClient
from docker.utils import kwargs_from_env

from benchmarks.support.figure import Figure, UnavailableError
from tests.support.agent import ALL_ACCEPTED, Agent, agent_process
from tests.support.engine import containers_of, docker, engine_problem, ensure_image, leftovers
from tests.support.waiting import eventually
from tests.support.work import ROOTFS, lrp, sh, task

SINGLES = 21
TASKS = 200
CONTAINERS = 100
RESTARTS = 5

_CONCURRENCIES = (2, 4, 8, 16)
_TRIAL_CYCLES = 16
_TRUE = {"run": {"path": "true", "user": "vcap"}}
_SETTINGS = {"memory_mb": "65536", "disk_mb": "65536"}
_MEMORY, _PIDS = 64 * 2**20, 100


def figures() -> Iterator[Figure]:
    if problem := engine_problem():
        raise UnavailableError(problem)
    for measure in (one_task, many_tasks, restart):
        with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
            yield from asyncio.run(measure(Path(directory)))


async def one_task(directory: Path) -> list[Figure]:
    async def run(agent: Agent, guid: str, rootfs: str) -> None:
        assert await agent.post(task(guid, _TRUE, item={"RootFs": rootfs})) == ALL_ACCEPTED
        record = await agent.get(f"/api/tasks/{guid}?wait=1")
        assert not record["failed"], record

    async def rows(agent: Agent, work: str, rootfs: str, image: str) -> list[Figure]:
        command = ("run", "--rm", f"--memory={_MEMORY}", f"--pids-limit={_PIDS}", image, "true")
        rounds = []
        for _ in range(SINGLES):
            ours_s = await _seconds(run(agent, str(uuid.uuid4()), rootfs))
            await agent.empty()
            theirs_s = await _seconds(asyncio.to_thread(docker, *command))
            rounds.append((ours_s, theirs_s, await asyncio.to_thread(_bare_start_s, image)))
        ours, theirs, bare = (1000 * statistics.median(each) for each in zip(*rounds, strict=True))
        return [
            Figure(work, ours, "ms", "`docker run --rm IMAGE true`", theirs, at_most=0.7),
            Figure("The same", ours, "ms", "the engine's create and start alone", bare),
        ]

    image = await asyncio.to_thread(ensure_image, "rep-test/plain:v1")
    async with _agent(directory) as agent:
        return [
            *await rows(agent, "No-op task, `/work` to result", ROOTFS, await _image(agent)),
            *await rows(agent, "On another image", "docker:///rep-test/plain#v1", image),
        ]


async def many_tasks(directory: Path) -> list[Figure]:
    async def run(agent: Agent) -> None:
        async def all_removed() -> bool:
            return not (await agent.get("/state"))["Tasks"]

        assert await agent.post(*(task(f"task-{n}", _TRUE) for n in range(TASKS))) == ALL_ACCEPTED
        await eventually(all_removed, timeout_s=1800, interval_s=0.25)

    async with _agent(directory) as agent:
        image = await _image(agent)
        trials = {n: await _seconds(_cycles(image, _TRIAL_CYCLES, n)) for n in _CONCURRENCIES}
        best = min(trials, key=trials.__getitem__)
        theirs_s = await _seconds(_cycles(image, TASKS // 2, best))
        ours_s = await _seconds(run(agent))
        theirs_s += await _seconds(_cycles(image, TASKS // 2, best))
        records = [await agent.get(f"/api/tasks/task-{n}") for n in range(TASKS)]
    assert all(each["state"] == "Completed" and not each["failed"] for each in records)
    work = f"{TASKS} no-op tasks, until all are removed"
    baseline = f"create, start, remove, {best} at a time"
    return [Figure(work, TASKS / ours_s, "/s", baseline, TASKS / theirs_s, at_least=0.8)]


async def restart(directory: Path) -> list[Figure]:
    async def held(agent: Agent) -> Any:
        state = await agent.get("/state")
        return state["AvailableResources"], sorted(state["LRPs"] or (), key=str)

    async def all_running(agent: Agent) -> bool:
        states = [each["state"] for each in (await held(agent))[1]]
        return states == ["RUNNING"] * CONTAINERS

    async with _agent(directory) as agent:
        action = sh("echo up; exec sleep 3600")
        await agent.post(*(lrp(f"app-{n}", action, ports=[8080]) for n in range(CONTAINERS)))
        await eventually(lambda: all_running(agent), timeout_s=1800, interval_s=0.5)
        before, containers = await held(agent), leftovers(agent.cell_id)
        agent.process.kill()
    taken_s = []
    for n in range(RESTARTS):
        started_s = time.monotonic()
        async with _agent(directory) as agent:
            after = await held(agent)
            taken_s.append(time.monotonic() - started_s)
            assert (after, leftovers(agent.cell_id)) == (before, containers)
            if n < RESTARTS - 1:
                agent.process.kill()
    work = f"kill -9 to a correct `/state`, {CONTAINERS} containers"
    return [Figure(work, statistics.median(taken_s), "s", at_most=3)]


@asynccontextmanager
async def _agent(directory: Path) -> AsyncIterator[Agent]:
    settings = {**_SETTINGS, "cell_id": directory.name}
    async with agent_process("docker", directory, check_log=False, **settings) as agent:
        yield agent


async def _image(agent: Agent) -> str:
    """The one that the agent's tasks run on."""
    await agent.post(task("sample", sh("echo up; exec sleep 600")))
    await agent.printed("sample", "up")
    image: str = docker("inspect", "--format={{.Image}}", *containers_of(agent.cell_id))
    await agent.cancel("sample")
    await agent.empty()
    return image


async def _cycles(image: str, count: int, concurrency: int) -> None:
    with (
        APIClient(**kwargs_from_env(), max_pool_size=concurrency) as client,
        ThreadPoolExecutor(concurrency) as pool,
    ):
        await asyncio.to_thread(list, pool.map(lambda _: _cycle(client, image), range(count)))


def _bare_start_s(image: str) -> float:
    with APIClient(**kwargs_from_env()) as client:
        return _cycle(client, image)


def _cycle(client: APIClient, image: str) -> float:
    """Creates, starts and removes a container. Gives the seconds until it had started."""
    started_s = time.monotonic()
    limits = client.create_host_config(mem_limit=_MEMORY, pids_limit=_PIDS)
    container = client.create_container(image, ["true"], host_config=limits)
    try:
        client.start(container)
        return time.monotonic() - started_s
    finally:
        client.remove_container(container, force=True)


async def _seconds(work: Awaitable[object]) -> float:
    started_s = time.monotonic()
    await work
    return time.monotonic() - started_s
