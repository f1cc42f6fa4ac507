"""Desired LRPs: scaling, crashes, updates, domains and lost cells."""

import pytest
from msgspec.structs import replace

from rep.bbs import errors
from rep.model.definitions import DesiredLRPUpdate, MetricTagValue
from rep.model.records import ActualLRPInstanceKey
from tests.bbs.embedded.harness import START, key, lrp, presence


def scale(bbs, instances):
    bbs.update_lrp("web", DesiredLRPUpdate(instances=instances))


async def test_a_desire_auctions_every_index_once(stage, bbs):
    bbs.desire_lrp(lrp(instances=2))
    assert stage.states() == ["0 UNCLAIMED", "1 UNCLAIMED"]
    assert stage.take("auctions") == [("web", 0), ("web", 1)]
    with pytest.raises(errors.ResourceExistsError):
        bbs.desire_lrp(lrp())
    scale(bbs, 3)
    assert stage.take("auctions") == [("web", 2)]
    assert bbs.desired["web"].modification_tag.index == 1


async def test_scaling_down_unroutes_then_stops_the_highest_indexes(stage, bbs):
    _, second = await stage.deploy(2)
    scale(bbs, 3)
    scale(bbs, 1)
    assert [actual.serving for actual in bbs.actual_lrps()] == [True, False]
    await stage.idle()
    assert stage.stopped == [second]
    await bbs.remove_actual_lrp(key(1), second)
    assert stage.states() == ["0 RUNNING a"]


async def test_an_instance_that_was_scaled_away_during_its_auction_is_stopped(stage, bbs):
    bbs.desire_lrp(lrp())
    scale(bbs, 0)
    with pytest.raises(errors.ResourceNotFoundError):
        await stage.claim()
    await stage.idle()
    assert (len(stage.stopped), stage.states()) == (1, [])


async def test_a_stop_is_repeated_until_the_cell_hears_it(stage, bbs):
    (instance,) = await stage.deploy()
    stage.cells_answer = False
    bbs.remove_lrp("web")
    await stage.after(30)
    stage.cells_answer = True
    await stage.after(30)
    assert stage.take("stopped") == [instance]
    await bbs.remove_actual_lrp(key(), instance)
    await stage.after(60)
    assert (stage.stopped, stage.states()) == ([], [])


async def test_a_retired_instance_is_replaced_once_it_is_gone(stage, bbs):
    (instance,) = await stage.deploy()
    bbs.retire_actual_lrp(key())
    assert not stage.auctions
    await bbs.remove_actual_lrp(key(), instance)
    assert stage.auctions == [("web", 0)]


async def test_crashes_restart_at_once_twice_then_back_off_and_end_at_200(stage, bbs):
    bbs.desire_lrp(lrp())
    waits_s = []
    for _ in range(200):
        await bbs.crash_actual_lrp(key(), await stage.claim(), "boom")
        waits_s.append(0)
        while stage.states() == ["0 CRASHED"] and waits_s[-1] < 3000:
            step_s = 30 if len(waits_s) < 12 else 960
            stage.now_ns += step_s * 10**9
            bbs.converge()
            waits_s[-1] += step_s
    assert waits_s[:10] == [0, 0, 30, 60, 120, 240, 480, 960, 960, 960]
    assert waits_s[198] == 960
    assert (stage.states(), bbs.actuals["web"][0].crash_count) == (["0 CRASHED"], 200)


async def test_what_found_no_room_says_why_and_is_auctioned_again(stage, bbs):
    bbs.desire_lrp(lrp())
    bbs.fail_actual_lrp(key(), "insufficient resources: memory")
    assert bbs.actuals["web"][0].placement_error == "insufficient resources: memory"
    await stage.after(30)
    assert stage.auctions == [("web", 0)] * 2
    await stage.claim()
    assert bbs.actuals["web"][0].placement_error == ""


async def test_changed_tags_reach_the_cell_again_until_it_reports_them(stage, bbs):
    (instance,) = await stage.deploy()
    bbs.update_lrp("web", DesiredLRPUpdate(metric_tags={"n": MetricTagValue(dynamic="INDEX")}))
    await stage.idle()
    await bbs.start_actual_lrp(key(), instance, START)
    await stage.after(30)
    assert [update.metric_tags for _, update in stage.take("updated")] == [{"n": "0"}] * 2
    await bbs.start_actual_lrp(key(), instance, replace(START, metric_tags={"n": "0"}))
    await stage.after(30)
    assert stage.updated == stage.stopped == stage.auctions == []


async def test_an_invalid_update_changes_nothing(stage, bbs):
    await stage.deploy()
    with pytest.raises(errors.InvalidRequestError, match=r"instances \(must not be negative"):
        scale(bbs, -1)
    assert not stage.events


async def test_a_domain_is_fresh_for_its_ttl(stage, bbs):
    bbs.upsert_domain("brief", 60)
    bbs.upsert_domain("lasting")
    await stage.after(59)
    assert bbs.domains() == ["brief", "lasting"]
    await stage.after(1)
    assert bbs.domains() == ["lasting"]


async def test_an_instance_that_nobody_desired_is_stopped_only_in_a_fresh_domain(stage, bbs):
    stray = ActualLRPInstanceKey("stray", "a")
    await bbs.start_actual_lrp(key(), stray, START)
    await stage.after(30)
    assert not stage.stopped
    bbs.upsert_domain("d")
    await stage.after(30)
    assert stage.stopped == [stray]


async def test_the_instances_of_a_lost_cell_are_suspect_until_replaced(stage, bbs):
    await stage.deploy()
    bbs.remove_cell("a")
    await stage.idle()
    assert stage.states() == ["0 RUNNING a SUSPECT", "0 UNCLAIMED"]
    assert stage.auctions == [("web", 0)]
    await stage.start(0, "b")
    assert stage.states() == ["0 RUNNING b"]


async def test_a_cell_that_returns_in_time_gets_its_instances_back(stage, bbs):
    await stage.deploy()
    bbs.remove_cell("a")
    await stage.idle()
    replacement = await stage.claim(0, "b")
    bbs.add_cell(presence("a"))
    await stage.idle()
    assert (stage.states(), stage.stopped) == (["0 RUNNING a"], [replacement])


async def test_an_evacuating_instance_serves_until_its_replacement_does(stage, bbs):
    (old,) = await stage.deploy()
    assert await bbs.evacuate_running_actual_lrp(key(), old, START)
    assert stage.take("auctions") == [("web", 0)]
    new = await stage.claim(0, "b")
    await bbs.start_actual_lrp(key(), new, replace(START, routable=False))
    assert await bbs.evacuate_running_actual_lrp(key(), old, START)
    assert stage.states() == ["0 RUNNING a EVACUATING", "0 RUNNING b"]
    await bbs.start_actual_lrp(key(), new, START)
    assert stage.states() == ["0 RUNNING b"]
    assert await bbs.evacuate_running_actual_lrp(key(), old, START), "it finishes its requests"
    await stage.after(1)
    assert not await bbs.evacuate_running_actual_lrp(key(), old, START)


async def test_an_evacuating_instance_that_crashes_counts_against_nobody(stage, bbs):
    (old,) = await stage.deploy()
    await bbs.evacuate_running_actual_lrp(key(), old, START)
    await bbs.evacuate_crashed_actual_lrp(key(), old, "boom")
    assert (stage.states(), bbs.actuals["web"][0].crash_count) == (["0 UNCLAIMED"], 0)


async def test_a_listener_that_fails_does_not_stop_the_change(stage, bbs):
    stop = bbs.listen(lambda event: 1 / 0)
    bbs.desire_lrp(lrp())
    stop()
    assert stage.auctions == [("web", 0)]
    assert len(stage.log.find("failed-to-notify-listener")) == 2
    stage.log.lines.clear()
