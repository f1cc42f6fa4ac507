"""Replacing instances when their definition changes."""

from rep.model.definitions import DesiredLRPUpdate
from tests.bbs.embedded.harness import Stage, key, lrp
from tests.support.work import sh


def serving(stage):
    return {actual.index for actual in stage.bbs.actual_lrps() if actual.serving}


async def test_the_same_definition_changes_nothing_and_a_new_count_only_scales(stage, bbs):
    await stage.deploy()
    assert not bbs.redefine_lrp(lrp())
    assert not stage.events
    assert not bbs.redefine_lrp(lrp(instances=2))
    assert (stage.auctions, bbs.outdated("web")) == ([("web", 1)], [])


async def test_a_quarter_is_replaced_at_a_time_and_every_index_serves_throughout(stage, bbs):
    old = await stage.deploy(8)
    assert bbs.redefine_lrp(lrp(instances=8, action=sh("new")))
    waves = []
    while wave := stage.take("auctions"):
        waves.append([index for _, index in wave])
        for _, index in wave:
            assert len(serving(stage)) == 8
            await stage.start(index, "b")
        await stage.after(1)
    assert waves == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert (stage.stopped, bbs.outdated("web")) == (old, [])


async def test_a_broken_definition_halts_the_roll_and_a_good_one_ends_it(stage, bbs):
    await stage.deploy(2)
    bbs.redefine_lrp(lrp(instances=2, action=sh("broken")))
    for _ in range(3):
        await bbs.crash_actual_lrp(key(), await stage.start(0, "b"), "boom")
    await stage.after(5)
    assert stage.states() == ["0 CRASHED", "0 RUNNING a EVACUATING", "1 RUNNING a"]
    assert not stage.stopped

    bbs.redefine_lrp(lrp(instances=2, action=sh("mended")))
    for index in range(2):
        await stage.start(index, "b")
        await stage.after(1)
    assert stage.states() == ["0 RUNNING b", "1 RUNNING b"]
    assert bbs.actuals["web"][0].crash_count == 0


async def test_an_exclusive_instance_stops_before_its_replacement_is_placed():
    async with Stage().running() as stage:
        fixed_port = {"properties": {"placement.host_ports": "80:8080/tcp"}}
        first, _ = await stage.deploy(2, network=fixed_port, ports=[8080])
        stage.bbs.restart_lrp("web")
        await stage.idle()
        assert (stage.stopped, stage.auctions, serving(stage)) == ([first], [], {1})
        await stage.bbs.remove_actual_lrp(key(), first)
        assert stage.auctions == [("web", 0)]


async def test_the_gaps_of_a_global_service_outlive_a_restart(stage, bbs):
    bbs.desire_lrp(lrp("web", 3, network={"properties": {"placement.global": "true"}}))
    bbs.update_lrp("web", DesiredLRPUpdate(instances=2), spare=[0])
    async with stage.restarted().running() as stage:
        assert sorted(stage.bbs.actuals["web"]) == [1, 2]


async def test_a_roll_goes_on_after_a_restart(stage, bbs):
    await stage.deploy(2)
    bbs.restart_lrp("web")
    async with stage.restarted().running() as stage:
        assert stage.take("auctions") == [("web", 0)]
        for index in range(2):
            await stage.start(index, "b")
            await stage.after(1)
        assert stage.states() == ["0 RUNNING b", "1 RUNNING b"]
