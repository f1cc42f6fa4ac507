"""Changes to more instances than fit in one turn of the event loop."""

import asyncio

import pytest

from rep.bbs.embedded import backlog, events
from rep.model.definitions import DesiredLRPUpdate, MetricTagValue
from tests.bbs.embedded.harness import Stage, lrp

MANY = 60
PER_TURN = 5


@pytest.fixture(autouse=True)
def _short_turns(monkeypatch):
    monkeypatch.setattr(backlog, "TURN_S", 0)
    monkeypatch.setattr(backlog, "_STEPS_PER_LOOK", PER_TURN)


def scale(stage, instances):
    stage.bbs.update_lrp("web", DesiredLRPUpdate(instances=instances))


def unclaimed(count):
    return sorted(f"{index} UNCLAIMED" for index in range(count))


async def deploy(stage):
    stage.bbs.desire_lrp(lrp(instances=MANY))
    await stage.bbs.caught_up("web")
    started = [await stage.start(index) for index in range(MANY)]
    stage.auctions.clear()
    stage.events.clear()
    return started


async def settle(stage):
    await stage.bbs.caught_up("web")
    for _ in range(3):
        await stage.idle()


CHANGES = {
    "scale up": (lambda stage: scale(stage, 2 * MANY), "auctions", MANY),
    "scale down": (lambda stage: scale(stage, 0), "stopped", MANY),
    "remove": (lambda stage: stage.bbs.remove_lrp("web"), "stopped", MANY),
    "restart": (lambda stage: stage.bbs.restart_lrp("web"), "auctions", MANY // 4),
    "retag": (
        lambda stage: stage.bbs.update_lrp(
            "web", DesiredLRPUpdate(metric_tags={"app": MetricTagValue(static="new")})
        ),
        "updated",
        MANY,
    ),
}


@pytest.mark.parametrize("name", CHANGES)
async def test_a_large_change_takes_many_turns_and_reaches_every_instance(name):
    change, effect, count = CHANGES[name]
    async with Stage().running() as stage:
        await deploy(stage)
        change(stage)
        done, turns = asyncio.ensure_future(stage.bbs.caught_up("web")), 0
        while not done.done():
            assert len(stage.take("events")) <= 2 * PER_TURN + 1
            turns += 1
            await asyncio.sleep(0)
        await settle(stage)
        assert (turns >= MANY // PER_TURN, len(getattr(stage, effect))) == (True, count)


@pytest.mark.parametrize("sizes", [(MANY, 0), (MANY, 3, 40), (40, MANY, 0, 7)])
async def test_the_last_of_several_scalings_wins(sizes):
    async with Stage().running() as stage:
        stage.bbs.desire_lrp(lrp(instances=20))
        for size in sizes:
            scale(stage, size)
            await asyncio.sleep(0)
        await settle(stage)
        assert stage.states() == unclaimed(sizes[-1])
        assert set(stage.auctions) >= {("web", index) for index in range(sizes[-1])}


async def test_an_lrp_desired_amid_its_removal_keeps_none_of_the_old_instances():
    async with Stage().running() as stage:
        started = await deploy(stage)
        stage.bbs.remove_lrp("web")
        stage.bbs.desire_lrp(lrp(instances=MANY))
        await settle(stage)
        assert set(stage.stopped) == set(started)
        assert stage.bbs.outdated("web") == list(range(MANY))


@pytest.mark.parametrize("turns", [0, 13])
async def test_a_removal_amid_a_restart_leaves_nothing_running(turns):
    async with Stage().running() as stage:
        started = await deploy(stage)
        stage.bbs.restart_lrp("web")
        for _ in range(turns):
            await asyncio.sleep(0)
        stage.bbs.remove_lrp("web")
        await settle(stage)
        assert set(stage.stopped) == set(started)
        assert not [each for each in stage.states() if "UNCLAIMED" in each]


async def test_a_small_lrp_does_not_wait_for_a_large_one():
    stage = Stage()
    stage.bbs.desire_lrp(lrp(instances=MANY))
    stage.bbs.desire_lrp(lrp("small", 2))
    assert (len(stage.states()), stage.states("small")) == (PER_TURN, unclaimed(2))


@pytest.mark.parametrize("wanted", [0, 2 * MANY])
async def test_a_restart_finishes_a_change_that_was_cut_short(wanted):
    async with Stage().running() as stage:
        stage.bbs.desire_lrp(lrp(instances=MANY))
        await settle(stage)
    scale(stage, wanted)
    assert len(stage.states()) != wanted
    async with stage.restarted().running() as stage:
        await settle(stage)
        assert stage.states() == unclaimed(wanted)


async def test_every_event_of_a_change_has_its_trace_id():
    async with Stage().running() as stage:
        with stage.bbs.tracing("first"):
            stage.bbs.desire_lrp(lrp(instances=MANY))
        with stage.bbs.tracing("second"):
            scale(stage, MANY + 1)
        await settle(stage)
    created = [each for each in stage.events if isinstance(each, events.ActualLRPInstanceCreated)]
    assert [each.trace_id for each in created] == ["first"] * MANY + ["second"]
