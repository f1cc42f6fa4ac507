"""The evacuation of an LRP whose `update_strategy` is recreate."""

from tests.bbs.embedded.harness import START, key, lrp


async def test_instances_go_one_at_a_time_and_have_no_evacuating_record(stage, bbs):
    first, second = await stage.deploy(2, update_strategy=1)
    assert not await bbs.evacuate_running_actual_lrp(key(0), first, START)
    assert await bbs.evacuate_running_actual_lrp(key(1), second, START)
    assert not await bbs.evacuate_running_actual_lrp(key(0), first, START)  # A repeated report.
    assert (stage.states(), stage.take("auctions")) == (
        ["0 UNCLAIMED", "1 RUNNING a"],
        [("web", 0)],
    )
    await stage.start(0, "b")
    assert not await bbs.evacuate_running_actual_lrp(key(1), second, START)
    assert stage.states() == ["0 RUNNING b", "1 UNCLAIMED"]


async def test_a_new_strategy_replaces_no_instance(stage, bbs):
    await stage.deploy()
    assert not bbs.redefine_lrp(lrp(update_strategy=1))
    assert bbs.desired["web"].update_strategy == 1
