"""Posts work while the agent is killed and the engine is cut off, then counts the damage."""

import asyncio
import os
import random
from collections import Counter
from contextlib import suppress
from functools import partial

import aiohttp

from tests.chaos.damage import Survey, containers_of
from tests.chaos.victim import Cluster, LoneCell
from tests.chaos.workloads import Surroundings, layered_rootfs, random_lrp, random_task
from tests.support.blobstore import Blobstore
from tests.support.engine_proxy import EngineProxy
from tests.support.identity import identity_settings
from tests.support.loggregator import open_receiver
from tests.support.proxy import egress_settings, proxy_settings
from tests.support.volume_driver import open_driver
from tests.support.waiting import eventually
from tests.support.witness import open_witness


async def run_chaos(
    directory, *, seed, tasks, lrps, kills, cluster=False, stack=False, say=lambda _: None
):
    """Gives how often each fault struck, and the victims of each kind of damage.

    With `cluster` the victim is `rep up`. With `stack`, the proxy and egress rules are on.
    """
    rng, faults = random.Random(seed), Counter()
    settings = (
        proxy_settings(directory) | egress_settings() if stack else identity_settings(directory)
    )
    async with (
        open_witness("docker") as witness,
        open_witness("docker") as outsider,
        EngineProxy() as engine,
        open_receiver(directory) as metron,
        open_driver(directory) as driver,
        Blobstore() as blobs,
        aiohttp.ClientSession() as http,
        asyncio.TaskGroup() as group,
    ):
        agent = (Cluster if cluster else partial(LoneCell, driver=driver))(
            directory,
            http,
            name=f"chaos-{os.urandom(4).hex()}",
            docker_host=engine.url,
            settings=settings | {"loggregator": metron.settings},
        )
        around = Surroundings(witness, outsider, agent.volume, layered_rootfs(blobs))
        jobs = [random_task(f"task-{n}", rng, around) for n in range(tasks)]
        apps = [random_lrp(f"lrp-{n}", rng, around) for n in range(lrps)]
        supervising = group.create_task(agent.supervise())
        await agent.url()
        meddling = group.create_task(_meddle(engine, random.Random(rng.random()), faults))
        queue = rng.sample(jobs + apps, tasks + lrps)
        feeding = [_post(agent, queue, kills, random.Random(rng.random()))]
        if cluster and apps:
            feeding.append(_rename(agent, apps, kills, random.Random(rng.random()), faults))
        feeders = [group.create_task(each) for each in feeding]
        while agent.kills < kills:
            await _catch_up(witness, queue[: max(0, agent.kills - 2) * len(queue) // kills])
            if rng.random() < 0.85:  # The rest land in its start-up.
                await agent.url()
            await asyncio.sleep(rng.uniform(0, rng.choice([0.3, 2, 5])))
            await agent.kill()
            faults.update(await _interrupted(agent))
            say(f"{agent.kills} kills, {len(witness.visits)} steps started")
        await asyncio.wait(feeders)
        meddling.cancel()
        survey = Survey(
            agent=agent,
            jobs=jobs,
            apps=apps,
            around=around,
            metron=metron,
            driver=driver,
            has_stack=stack,
        )
        damage = await survey.while_running()
        supervising.cancel()
    return {"kills": agent.kills, **faults}, damage | survey.after_exit()


async def _post(agent, queue, kills, rng):
    """Keeps pace with the kills, so that there is new work for each of them."""
    for n, workload in enumerate(queue):
        while agent.kills < n * kills // len(queue):
            await asyncio.sleep(0.02)
        await asyncio.sleep(rng.uniform(0, 0.2))
        await agent.post(workload.item)


async def _rename(agent, apps, kills, rng, faults):
    """An instance is paused while its names change, so a kill may leave it so."""
    while agent.kills < kills:
        app = rng.choice(apps)
        if await agent.rename(app, alias := f"{app.guid}-alias-{len(app.aliases)}"):
            app.aliases.append(alias)
            faults["renames"] += 1
            await asyncio.sleep(rng.uniform(0, 2))
        else:
            await asyncio.sleep(0.1)


async def _interrupted(agent):
    """What a kill has caught half way."""
    handles, paused = await asyncio.gather(
        containers_of(agent), containers_of(agent, "status=paused")
    )
    caught = {
        "kills that left a helper": any(handle.startswith("scratch-") for handle in handles),
        "kills that left a container paused": paused,
    }
    return [kind for kind, found in caught.items() if found]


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
