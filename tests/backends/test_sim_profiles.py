"""What a profile does to the simulator. Time is virtual."""

import asyncio
import random
from collections import Counter
from statistics import fmean

import pytest
from msgspec.structs import replace

from rep.backends.protocol import BackendError, Probe, Signal
from rep.backends.sim import SimBackend, SimWorld
from rep.base.clock import monotonic_s
from rep.config.profiles import load_profile
from rep.executor.transfers.protocol import Source, TransferError
from rep.executor.transfers.sim import SimTransfers
from rep.model.guids import new_guid
from tests.backends.workloads import STACK, Captured, box, program
from tests.support.logs import CapturedLog

pytestmark = pytest.mark.looptime


@pytest.fixture
def sim(owner):
    def make(**profile):
        world = SimWorld(load_profile(profile), random.Random(1))
        return SimBackend(owner=owner, stacks=[STACK], world=world)

    return make


async def timed(awaitable):
    start_s = monotonic_s()
    result = await awaitable
    return monotonic_s() - start_s, result


async def start(container, process_id, **fields):
    return await container.run(replace(program("anything", **fields), id=process_id), Captured())


async def test_a_range_is_covered_and_never_left(sim):
    backend = sim(durations={"create": "1s..3s"})
    times_s = [(await timed(backend.create(box(f"box-{n}"))))[0] for n in range(100)]
    assert 1 <= min(times_s) < 1.2
    assert 2.8 < max(times_s) <= 3


async def test_only_an_action_takes_the_actions_time_and_status_and_variables_win(sim):
    backend = sim(durations={"action": "9s", "process": "2s"}, exit_statuses={"7": 1})
    container = await backend.create(box())
    scripted = {"SIM_DURATION": "1s", "SIM_EXIT_STATUS": "0"}
    for name, env, expected in (
        ("action", {}, (9, 7)),
        ("setup", {}, (2, 0)),
        ("action.1", scripted, (1, 0)),
    ):
        process = await start(container, name, env=env)
        assert await timed(process.wait()) == pytest.approx(expected)


async def test_statuses_follow_their_weights(sim):
    container = await sim(exit_statuses={"0": 3, "1": 1, "2": 0}).create(box())
    processes = [await start(container, f"action.{n}") for n in range(400)]
    statuses = Counter([await process.wait() for process in processes])
    assert statuses.keys() == {0, 1}
    assert 70 < statuses[1] < 130


async def test_instances_crash_at_the_mean_rate(sim):
    container = await sim(crashes={"every": "1h", "exit_statuses": {"137": 1}}).create(box())
    servers = [await start(container, f"action.{n}", long_running=True) for n in range(300)]
    lives_s, statuses = zip(*await asyncio.gather(*(timed(s.wait()) for s in servers)), strict=True)
    assert set(statuses) == {137}
    assert fmean(lives_s) == pytest.approx(3600, rel=0.2)


async def test_checks_fail_until_the_action_has_run_for_the_startup_time(sim):
    container = await sim(durations={"startup": "5s"}).create(box())

    async def passes(n):
        monitor = await start(container, f"monitor.{n}")
        return await container.probe(Probe(port=80, timeout_s=1)) is None, await monitor.wait() == 0

    await asyncio.sleep(60)
    assert await passes(0) == (False, False)
    await start(container, "action", long_running=True)
    await asyncio.sleep(4.9)
    assert await passes(1) == (False, False)
    await asyncio.sleep(0.1)
    assert await passes(2) == (True, True)


async def test_term_takes_the_stop_time_and_kill_none(sim):
    container = await sim(durations={"stop": "4s"}).create(box())
    for n, (signal, expected) in enumerate([(Signal.TERM, (4, 143)), (Signal.KILL, (0, 137))]):
        process = await start(container, f"action.{n}", long_running=True)
        await process.signal(signal)
        assert await timed(process.wait()) == pytest.approx(expected)


async def test_certain_failures_fail_but_spare_the_cells_own_check(sim):
    backend = sim(failures={"create": 1, "download": 1, "upload": 1, "state": 1})
    transfers = SimTransfers(CapturedLog().logger, backend.world)
    for spec in (box(), box("check-1")):
        with pytest.raises(BackendError, match="simulated failure"):
            await backend.create(spec)
    await backend.create(box(f"check-{new_guid(backend.world.rng)}"))
    with pytest.raises(TransferError, match="Download failed"):
        await transfers.fetch(Source(url="sim://app")).__aenter__()
    with pytest.raises(TransferError, match="Upload failed"):
        await transfers.upload("droplet", "sim://droplet")
    assert not await backend.world.answers_state()
