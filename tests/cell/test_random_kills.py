"""The agent is killed at seeded instants, so that the kills land in every part of a life."""

import asyncio
import random

import pytest

from rep.model.auction import Work
from tests.support.restarts import restartable
from tests.support.work import (
    codependent,
    download,
    emit_progress,
    env,
    lrp,
    parallel,
    serial,
    sh,
    sim,
    task,
    timeout,
    try_,
    upload,
)

pytestmark = pytest.mark.looptime

URL = "http://blobs.test/x"


def random_task(rng, guid):
    """The item, how many processes it starts, and its failure and result."""

    def run(status=0):
        return sim(status, after=f"{rng.randrange(1, 200)}ms")

    last = sh("", env=env(SIM_RESULT=guid))
    action, processes, failure = rng.choice(
        [
            (last, 1, ""),
            (serial(download(URL), run(), emit_progress(run()), last, upload("/x", URL)), 3, ""),
            (serial(parallel(run(), serial(run(), run())), try_(run(3)), last), 5, ""),
            (timeout(3_600_000, serial(run(), last)), 2, ""),
            (serial(run(), run(9), last), 2, "Exited with status 9"),
            (serial(timeout(20_000, sim(hold=True)), last), 1, "exceeded 20s timeout"),
        ]
    )
    outcome = (failure, "" if failure else guid)
    return task(guid, action, result_file="/tmp/r"), processes, outcome


@pytest.mark.parametrize("joined", [False, True], ids=["embedded", "joined"])
@pytest.mark.parametrize("seed", range(6))
async def test_nothing_is_lost_repeated_or_leaked(joined, seed):
    rng, expected, processes = random.Random(seed), {}, {}
    async with restartable(joined=joined) as host:
        for n in range(40):
            item, processes[f"t{n}"], expected[f"t{n}"] = random_task(rng, f"t{n}")
            items = [item]
            if n % 10 == 0:
                action = codependent(sim(), sim())
                items.append(lrp("p", action, index=n // 10, setup=sim(), monitor=sim()))
            assert await host.cell.post(*items) == Work()
            if rng.random() < 0.2:
                await asyncio.sleep(rng.uniform(0, 0.1))
                host.machine.set_outage("the engine is away")
            await asyncio.sleep(rng.expovariate(10))
            await host.kill()
            host.machine.set_outage("")
            if rng.random() < 0.3:  # Killed again, while it starts.
                host.launch()
                await asyncio.sleep(rng.uniform(0, 0.1))
                await host.kill()
            await asyncio.sleep(rng.choice([0, 0, 0.05, 0.3]))
            await host.start()
        cell = host.cell
        records = {guid: await cell.task_is(guid, "Completed") for guid in expected}
        assert {
            guid: (record.failure_reason.rpartition(": ")[2], record.result)
            for guid, record in records.items()
        } == expected
        assert {guid: host.starts(guid) for guid in expected} == {
            guid: [1] * count for guid, count in processes.items()
        }
        instances = [await cell.lrp_is("p", "RUNNING", index) for index in range(4)]
        for actual in instances:
            assert (actual.crash_count, set(host.starts(actual.instance_guid))) == (0, {1})
            cell.stop(actual.instance_guid)
        await cell.empty()
        await cell.cell.commit()
        assert not host.handles
        assert not [name for name, rows in host.disk.tables.items() if "/" in name and rows]
