"""Posts work while the agent is killed and the engine is cut off, then counts the damage."""

import asyncio
import os
import random
from collections import Counter
from contextlib import suppress

import aiohttp

from rep.testing import assert_conforms
from tests.chaos.victim import Victim
from tests.chaos.workloads import random_lrp, random_task
from tests.support.engine import leftovers
from tests.support.engine_proxy import EngineProxy
from tests.support.loggregator import open_receiver
from tests.support.volume_driver import open_driver
from tests.support.waiting import eventually
from tests.support.witness import open_witness

_SETTLE_S = 150


async def run_chaos(directory, *, seed, tasks, lrps, kills, say=lambda _: None):
    """Gives how often each fault struck, and the victims of each kind of damage."""
    rng, cell_id, faults = random.Random(seed), f"chaos-{os.urandom(4).hex()}", Counter()
    async with (
        open_witness("docker") as witness,
        EngineProxy() as engine,
        open_receiver(directory) as metron,
        open_driver(directory) as driver,
        aiohttp.ClientSession() as http,
        asyncio.TaskGroup() as group,
    ):
        jobs = [random_task(f"task-{n}", rng, witness) for n in range(tasks)]
        apps = [random_lrp(f"lrp-{n}", rng, witness) for n in range(lrps)]
        agent = Victim(
            directory, http, cell_id=cell_id, docker_host=engine.url, loggregator=metron.settings
        )
        supervising = group.create_task(agent.supervise())
        await agent.url()
        meddling = group.create_task(_meddle(engine, random.Random(rng.random()), faults))
        queue = rng.sample(jobs + apps, tasks + lrps)
        posting = group.create_task(_post(agent, queue, kills, random.Random(rng.random())))
        while agent.kills < kills:
            await _catch_up(witness, queue[: max(0, agent.kills - 2) * len(queue) // kills])
            if rng.random() < 0.85:  # The rest land in its start-up.
                await agent.url()
            await asyncio.sleep(rng.uniform(0, rng.choice([0.3, 2, 5])))
            await agent.kill()
            say(f"{agent.kills} kills, {len(witness.visits)} steps started")
        await posting
        meddling.cancel()
        damage = await _count_damage(agent, jobs, apps, witness)
        damage["lines that Loggregator lacks"] = await _unsent(jobs, metron)
        damage["leaked containers"] = await asyncio.to_thread(leftovers, cell_id)
        damage["leaked credentials"] = [path.name for path in directory.glob("credentials/*/*/*")]
        damage["volumes left mounted"] = list(driver.counts)
        damage["volumes unmounted twice"] = driver.unmatched
        supervising.cancel()
    lines = agent.log.read_text().splitlines()
    damage["internal errors"] = [line for line in lines if "internal-error" in line]
    damage["log errors"] = _log_errors(agent.log)
    return {"kills": agent.kills, **faults}, damage


async def _unsent(jobs, metron):
    def missing():
        printed = (
            (job, f"{step}{end}") for job in jobs for step in job.steps for end in ("", " done")
        )
        return [line for job, line in printed if line not in metron.lines(job.guid)]

    with suppress(TimeoutError):
        await eventually(lambda: not missing(), timeout_s=20, interval_s=0.5)
    return missing()


def _log_errors(path):
    try:
        assert_conforms(path)
    except AssertionError as error:
        return str(error).splitlines()[1:]
    return []


async def _post(agent, queue, kills, rng):
    """Keeps pace with the kills, so that there is new work for each of them."""
    for n, workload in enumerate(queue):
        while agent.kills < n * kills // len(queue):
            await asyncio.sleep(0.02)
        await asyncio.sleep(rng.uniform(0, 0.2))
        await agent.post(workload)


async def _catch_up(witness, earlier):
    """Or a slow machine would use up the kills before most of the work had begun."""
    due = sum(len(workload.steps) for workload in earlier)
    with suppress(TimeoutError):
        await eventually(lambda: len(witness.visits) >= due, timeout_s=30)


async def _meddle(engine, rng, faults):
    while True:
        kind, fault = rng.choice(["cuts", "freezes", "delays", "lost replies"]), None
        faults[kind] += 1
        try:
            if kind == "cuts":
                await engine.cut()
            elif kind == "freezes":
                engine.freeze()
            elif kind == "delays":
                fault = engine.inject(delay_s=rng.uniform(0.05, 0.5))
            else:
                fault = engine.inject("POST|DELETE|PUT", cut_after=-1)
            await asyncio.sleep(rng.uniform(0.1, 2))
        finally:
            engine.restore()
            if fault:
                fault.lift()
        await asyncio.sleep(rng.uniform(2, 10))


async def _count_damage(agent, jobs, apps, witness):
    async def settled():
        state = await agent.get("/state")
        return not state["Tasks"] and all(lrp["state"] == "RUNNING" for lrp in state["LRPs"])

    async def empty():
        state = await agent.get("/state")
        return state["AvailableResources"] == state["TotalResources"]

    with suppress(TimeoutError):
        await eventually(settled, timeout_s=_SETTLE_S, interval_s=0.5)
    lost, restarted, garbled = [], [], []
    for job in jobs:
        record = await agent.get(job.path) or {"state": "forgotten"}
        failure = record.get("failure_reason", "").rpartition(": ")[2]
        if (record["state"], failure, record.get("result")) != (
            "Completed",
            job.failure,
            job.result,
        ):
            lost.append((job.guid, record["state"], record.get("failure_reason")))
        lines = (await agent.text(f"/api/output/{job.guid}") or "").splitlines()
        if sorted(lines) != sorted(job.steps + [f"{step} done" for step in job.steps]):
            garbled.append((job.guid, lines))
    for app in apps:
        actuals = (await agent.get(app.path) or {}).get("actual", [])
        if [(each["state"], each["crash_count"]) for each in actuals] != [("RUNNING", 0)] or any(
            witness.visits[step] > 1 for step in app.steps
        ):
            restarted.append((app.guid, actuals))
        for actual in actuals:
            path = f"/v1/lrps/{app.guid}/instances/{actual['instance_guid']}/stop"
            await agent.request("POST", path)
    with suppress(TimeoutError):
        await eventually(empty, timeout_s=60, interval_s=0.2)
    steps = {step for workload in jobs + apps for step in workload.steps}
    return {
        "lost results": lost,
        "steps run twice": [step for step, count in witness.visits.items() if count > 1],
        "steps skipped or run in error": sorted(steps ^ set(witness.visits)),
        "outputs with a gap or a repeat": garbled,
        "LRPs restarted": restarted,
        "capacity still taken": [] if await empty() else [await agent.get("/state")],
    }
