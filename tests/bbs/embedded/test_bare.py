"""The BBS of `rep serve`, which has no auctioneer."""

import random

import pytest

from rep.bbs import errors
from rep.bbs.embedded import bbs as records
from rep.model import retention
from rep.model.definitions import DesiredLRP
from rep.model.records import (
    ActualLRPInstanceKey,
    ActualLRPKey,
    ActualLRPNetInfo,
    ActualLRPStart,
    Task,
)
from tests.bbs.embedded.harness import MINUTE_NS, FakeClock

KEY = ActualLRPKey("p", 0, "d")
MINE, OTHER = ActualLRPInstanceKey("i1", "c"), ActualLRPInstanceKey("i2", "c")
START = ActualLRPStart(net_info=ActualLRPNetInfo(address="10.0.0.1"))


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def bbs(clock):
    bbs = records.EmbeddedBBS(clock=clock, rng=random.Random(0))
    bbs.desire_task(Task(task_guid="t"))
    bbs.desire_instance(DesiredLRP(process_guid="p", domain="d"), 0)
    return bbs


async def test_a_task_starts_once_and_completes_once_on_its_own_cell(bbs):
    with pytest.raises(errors.RefusedError, match="Cannot transition from Pending to Completed"):
        await bbs.complete_task("t", "c")
    assert [await bbs.start_task("t", "c"), await bbs.start_task("t", "c")] == [True, False]
    with pytest.raises(errors.InvalidStateTransitionError):
        await bbs.start_task("t", "other")
    with pytest.raises(errors.RefusedError, match="Running on cell c not other"):
        await bbs.complete_task("t", "other")
    await bbs.complete_task("t", "c", failure_reason="é" * 600)
    done = bbs.tasks["t"]
    assert (done.state, done.cell_id, done.failed) == ("Completed", "", True)
    assert done.failure_reason == "é" * 506 + "(truncated)"
    with pytest.raises(errors.RefusedError, match="from Completed to Completed"):
        bbs.cancel_task("t")


def test_a_pending_task_fails_after_half_an_hour_and_is_forgotten_an_hour_later(bbs, clock):
    def after(minutes):
        clock.now_ns += minutes * MINUTE_NS
        bbs.converge()
        return bbs.tasks["t"].failure_reason if bbs.tasks else None

    late = "not started within time limit"
    assert [after(29), after(2), after(59), after(2)] == ["", late, late, None]


def test_only_the_newest_finished_tasks_are_kept(bbs, monkeypatch):
    monkeypatch.setattr(retention, "MAX_FINISHED", 2)
    for guid in "abc":
        bbs.desire_task(Task(task_guid=guid))
        bbs.cancel_task(guid)
    assert list(bbs.tasks) == ["t", "b", "c"]


async def test_an_instance_belongs_to_whoever_starts_it(bbs):
    await bbs.claim_actual_lrp(KEY, OTHER)
    with pytest.raises(errors.RefusedError, match="cannot claim actual LRP"):
        await bbs.claim_actual_lrp(KEY, MINE)
    await bbs.start_actual_lrp(KEY, MINE, START)
    running = bbs.actuals["p"][0]
    assert (running.state, running.address, running.modification_tag.index) == (
        "RUNNING",
        "10.0.0.1",
        2,
    )
    await bbs.start_actual_lrp(KEY, MINE, START)
    with pytest.raises(errors.RefusedError, match="cannot start actual LRP"):
        await bbs.start_actual_lrp(KEY, OTHER, START)
    with pytest.raises(errors.RefusedError, match="cannot crash actual LRP"):
        await bbs.crash_actual_lrp(KEY, OTHER, "")
    with pytest.raises(errors.ResourceNotFoundError):
        await bbs.remove_actual_lrp(KEY, OTHER)
    assert bbs.actuals["p"][0] == running


async def test_the_crash_count_restarts_after_five_stable_minutes(bbs, clock):
    counts = []
    for minutes in (0, 4, 6):
        await bbs.start_actual_lrp(KEY, MINE, START)
        clock.now_ns += minutes * MINUTE_NS
        await bbs.crash_actual_lrp(KEY, MINE, "boom")
        crashed = bbs.actuals["p"][0]
        assert (crashed.state, crashed.instance_guid, crashed.address) == ("CRASHED", "", "")
        counts.append(crashed.crash_count)
        bbs.desire_instance(bbs.desired["p"], 0)
    assert counts == [1, 2, 1]


async def test_a_desired_lrp_outlives_its_last_instance_by_an_hour(bbs, clock):
    await bbs.start_actual_lrp(KEY, MINE, START)
    await bbs.remove_actual_lrp(KEY, MINE)
    assert (list(bbs.desired), bbs.actuals) == (["p"], {})
    clock.now_ns += 61 * MINUTE_NS
    bbs.converge()
    assert not bbs.desired
