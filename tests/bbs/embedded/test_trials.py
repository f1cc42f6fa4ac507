"""The last good version serves until a newer one is healthy."""

from contextlib import suppress

import pytest

from rep.bbs.errors import RefusedError
from rep.model.definitions import DesiredLRPUpdate
from rep.model.versions import Pins, VersionTag
from tests.bbs.embedded.harness import START, key, lrp, presence
from tests.bbs.embedded.test_histories import History
from tests.support.work import sh

CHECKED = {"monitor": sh("true")}
FIXED_PORT = {"network": {"properties": {"placement.host_ports": "80:8080/tcp"}}, "ports": [8080]}


def version(name, instances=2, **fields):
    return lrp(instances=instances, action=sh(name), **fields)


async def runs(stage, index):
    """The command that a cell would be given for the index."""
    return (stage.bbs.fallback_lrp("web", index) or stage.bbs.desired["web"]).action.run.args[-1]


async def deploy(stage, instances=2, **fields):
    started = await stage.deploy(instances, action=sh("good"), **fields)
    await stage.after(1)
    return started


async def crash(stage, index=0, times=3):
    for _ in range(times):
        await stage.bbs.crash_actual_lrp(key(index), await stage.claim(index, "b"), "boom")
    await stage.idle()


async def lose_containers(stage):
    for actual in stage.bbs.actual_lrps():
        if actual.placed:
            await stage.bbs.remove_actual_lrp(actual.key, actual.instance_key)


@pytest.mark.parametrize("crashes", [0, 3])
async def test_after_down_and_up_every_index_gets_the_good_version(stage, bbs, crashes):
    await deploy(stage)
    bbs.redefine_lrp(version("bad"))
    assert await runs(stage, 0) == "bad"
    await crash(stage, times=crashes)
    async with stage.restarted().running() as stage:
        await lose_containers(stage)
        assert [await runs(stage, index) for index in (0, 1)] == ["good", "good"]
        for index in (0, 1):
            await stage.start(index)
        await stage.after(30)
        assert stage.states() == ["0 RUNNING a EVACUATING", "0 UNCLAIMED", "1 RUNNING a"]
        assert await runs(stage, 0) == "bad"


async def test_a_crash_and_scaling_start_the_good_version_with_its_sizes_and_image(stage, bbs):
    cover, other = await deploy(stage, memory_mb=64)
    bbs.pin("web", Pins("one"), is_task=False)
    bbs.redefine_lrp(version("bad", memory_mb=1), VersionTag(number=2, pins=Pins("two")))
    await stage.claim(0, "b")
    assert bbs.pins("web", 0).image_id == "two"
    await bbs.crash_actual_lrp(key(1), other, "killed")
    await bbs.crash_actual_lrp(key(0), cover, "killed")
    bbs.update_lrp("web", DesiredLRPUpdate(instances=3))
    assert stage.states() == ["0 UNCLAIMED", "1 UNCLAIMED", "2 UNCLAIMED"]
    for index in range(3):
        assert bbs.fallback_lrp("web", index).memory_mb == 64
        assert bbs.pins("web", index).image_id == "one"


async def test_instances_that_come_with_a_version_start_in_it_unless_it_fails(stage, bbs):
    await deploy(stage, 1)
    bbs.redefine_lrp(version("bad", 2))
    assert await runs(stage, 1) == "bad"
    await crash(stage, 1, times=1)
    assert await runs(stage, 1) == "good"


async def test_an_evacuation_moves_the_good_version(stage, bbs):
    old = await deploy(stage)
    bbs.redefine_lrp(version("bad"))
    await crash(stage)
    for index, instance in enumerate(old):
        assert await bbs.evacuate_running_actual_lrp(key(index), instance, START)
        assert await runs(stage, index) == "good"
        await stage.start(index, "b")
    await stage.after(1)
    assert (stage.states(), stage.stopped) == (["0 RUNNING b", "1 RUNNING b"], old)


async def test_a_second_bad_version_falls_back_on_the_same_good_one(stage, bbs):
    await deploy(stage)
    for name in ("bad", "worse"):
        bbs.redefine_lrp(version(name))
        assert await runs(stage, 0) == name
        await crash(stage)
    assert bbs.last_good("web").action.run.args[-1] == "good"


async def test_a_version_that_has_crashed_must_serve_for_long_before_the_old_one_goes(stage, bbs):
    old = await deploy(stage, 1, **CHECKED)
    bbs.redefine_lrp(version("shaky", 1, **CHECKED))
    await crash(stage, times=1)
    await stage.start(0, "b")
    await stage.after(29)
    assert (stage.stopped, bbs.last_good("web").action.run.args[-1]) == ([], "good")
    await stage.after(1)
    assert (stage.stopped, bbs.last_good("web").action.run.args[-1]) == (old, "shaky")


async def test_time_while_the_cluster_is_down_is_no_probation(stage, bbs):
    await deploy(stage, 1)
    bbs.redefine_lrp(version("bad", 1))
    await stage.start(0, "b")
    stage.now_ns += 3600 * 10**9
    async with stage.restarted().running() as stage:
        await stage.after(2)
        await lose_containers(stage)
        assert await runs(stage, 0) == "good"


@pytest.mark.parametrize(("after_s", "comes_back"), [(2, "good"), (600, "late")])
async def test_a_version_that_soon_goes_into_back_off_has_failed(stage, bbs, after_s, comes_back):
    await deploy(stage, 1)
    bbs.redefine_lrp(version("late", 1))
    first = await stage.start(0, "b")
    await stage.after(after_s / 2)
    await stage.after(after_s / 2)
    await bbs.crash_actual_lrp(key(), first, "boom")
    assert await runs(stage, 0) == "late"
    await crash(stage, times=2)
    assert await runs(stage, 0) == comes_back


@pytest.mark.parametrize("rolled_back", [False, True])
@pytest.mark.parametrize(("after_s", "comes_back"), [(2, "good"), (600, "late")])
async def test_a_stand_in_that_soon_goes_into_back_off_has_failed(
    stage, bbs, after_s, comes_back, rolled_back
):
    await deploy(stage, 1)
    bbs.redefine_lrp(version("late", 1))
    await stage.start(0, "b")
    await stage.after(after_s / 2)
    await stage.after(after_s / 2)
    bbs.redefine_lrp(version("bad", 1))
    await crash(stage)
    if rolled_back:
        bbs.redefine_lrp(version("late", 1))
    async with stage.restarted().running() as stage:
        await lose_containers(stage)
        assert await runs(stage, 0) == "late"
        await crash(stage)
        assert await runs(stage, 0) == comes_back


async def test_going_back_to_what_serves_keeps_its_instances(stage, bbs):
    cover, _ = await deploy(stage)
    bbs.redefine_lrp(version("bad"))
    await crash(stage)
    bbs.redefine_lrp(version("good"))
    await stage.start(0, "b")
    await stage.after(5)
    assert (stage.states(), stage.stopped) == (["0 RUNNING b", "1 RUNNING a"], [cover])
    bbs.restart_lrp("web")
    assert bbs.outdated("web") == [0, 1]


@pytest.mark.parametrize("fault", ["crash", "no cell"])
async def test_what_stops_first_comes_back_and_is_left_alone(stage, bbs, fault):
    (old,) = await deploy(stage, 1, **FIXED_PORT)
    bbs.redefine_lrp(version("bad", 1, **FIXED_PORT))
    await bbs.remove_actual_lrp(key(), old)
    assert await runs(stage, 0) == "bad"
    if fault == "crash":
        await crash(stage, times=1)
    else:
        bbs.fail_actual_lrp(key(), "no room")
        await stage.after(3)
    assert await runs(stage, 0) == "good"
    back = await stage.start()
    async with stage.restarted().running() as stage:
        await stage.after(600)
        assert (stage.states(), stage.stopped) == (["0 RUNNING a"], [])
        stage.bbs.restart_lrp("web")
        await stage.bbs.remove_actual_lrp(key(), back)
        assert await runs(stage, 0) == "bad"


async def test_a_stopped_version_is_not_started_to_stand_in(stage, bbs):
    await deploy(stage)
    bbs.update_lrp("web", DesiredLRPUpdate(instances=0))
    await lose_containers(stage)
    bbs.redefine_lrp(version("new", 0))
    bbs.update_lrp("web", DesiredLRPUpdate(instances=1))
    assert await runs(stage, 0) == "new"


class BadReleases(History):
    """A history in which only the first version ever comes to serve."""

    def __init__(self, seed, fields):
        super().__init__(seed)
        self.fields, self.bad = fields, set()

    async def step(self):
        rng, bbs = self.rng, self.bbs
        count, cell_id = rng.randrange(1, 5), rng.choice("ab")
        match rng.randrange(14):
            case 0:
                bbs.update_lrp("web", DesiredLRPUpdate(instances=count))
            case 1:
                bbs.redefine_lrp(version(f"bad {rng.random()}", count, **self.fields))
            case 2:
                bbs.restart_lrp("web") if count == 1 else bbs.retire_actual_lrp(key(count - 2))
            case 3:
                bbs.remove_cell(cell_id) if count < 2 else bbs.add_cell(presence(cell_id))
            case 4 | 5:
                await self.stage.after(rng.choice([0.5, 2, 31]))
            case 6 | 7 | 8 if self.stage.auctions:
                await self.place(self.stage.auctions.pop(0)[1], cell_id)
            case 9:
                await self.obey_stops()
            case _ if self.containers and (good := sorted(self.good(), key=str)):
                await self.report(rng.choice(good))

    def good(self):
        return self.containers.keys() - self.bad

    async def place(self, index, cell_id):
        command = await runs(self.stage, index)
        self.containers[instance := await self.stage.claim(index, cell_id)] = index
        if command != "good":
            self.bad.add(instance)

    async def start(self, instance):
        if instance not in self.bad:
            await super().start(instance)
            return
        with suppress(RefusedError):
            await self.bbs.crash_actual_lrp(key(self.containers.pop(instance)), instance, "boom")


@pytest.mark.parametrize("seed", [*range(15), 89, 129, 166, 178, 316])
async def test_whatever_happens_to_bad_versions_calm_brings_the_good_one_at_every_index(seed):
    history = BadReleases(seed, FIXED_PORT if seed % 3 == 0 else {})
    async with history.stage.running():
        started = await deploy(history.stage, **history.fields)
        history.containers = {instance: index for index, instance in enumerate(started)}
    for _ in range(3):
        history.stage = history.stage.restarted()
        async with history.stage.running():
            for _ in range(50):
                with suppress(RefusedError):
                    await history.step()
    history.stage = history.stage.restarted()
    async with history.stage.running():
        for _ in range(8):
            await history.calm_round()
    serving = {actual.index for actual in history.bbs.actual_lrps() if actual.serving}
    assert serving == set(range(history.bbs.desired["web"].instances))
