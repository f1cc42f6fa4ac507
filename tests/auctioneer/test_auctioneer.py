"""When auctions are held, what becomes of lost work, and the answers to `explain` and `plan`."""

import asyncio

import pytest

from rep.auctioneer import history
from rep.bbs.clients import CellUnreachableError
from rep.bbs.errors import BBSError, InvalidRequestError, ResourceNotFoundError
from tests.support.placing import lrp, placing, task, virtual
from tests.support.simulated import failing
from tests.support.work import sim


@virtual
async def test_an_idle_cluster_is_never_asked_for_its_state():
    async with placing("a") as cluster:
        await cluster.desire(lrp("web"), task("t", action=sim(after="10s")))
        state_calls = cluster.cells.state_calls
        await asyncio.sleep(300)
        assert cluster.cells.state_calls == state_calls


@virtual
async def test_queued_tasks_follow_one_another_with_no_wait_for_convergence():
    async with placing("a") as cluster:
        tasks = [task(f"t{n}", memory_mb=512, action=sim(after="1s")) for n in range(20)]
        await cluster.desire(*tasks, wait_s=13)
        assert {(t.state, t.failed) for t in cluster.bbs.tasks.values()} == {("Completed", False)}


@virtual
async def test_work_that_a_cell_is_starting_is_not_placed_twice():
    async with placing("a", "b") as cluster:
        failing(cluster.bbs, "claim_actual_lrp", BBSError("down"))
        await cluster.desire(lrp("web"), wait_s=45)
        assert cluster.containers() == 1
        assert cluster.cells.state_calls < 30


@pytest.mark.parametrize("times", [1, 3])
@virtual
async def test_work_that_a_cell_did_not_take_is_soon_offered_again(times):
    async with placing("a") as cluster:
        errors = set()
        cluster.bbs.listen(
            lambda _: errors.update(a.placement_error for a in cluster.bbs.actual_lrps())
        )
        failing(cluster.cells, "perform", CellUnreachableError("reset"), times=times)
        await cluster.desire(lrp("web"), wait_s=0.1)
        assert cluster.auctioneer.reason("web") == ""
        await asyncio.sleep(3)
        assert cluster.running("web") == ["a"]
        assert ("a did not answer when it was given the work" in errors) == (times > 1)


@virtual
async def test_a_cell_that_keeps_refusing_does_not_swallow_the_work():
    async with placing("a", "b") as cluster:

        async def refuse(work, logger, trace_id):
            return work

        cluster.cells.all["a"].perform = refuse
        await cluster.desire(lrp("web"))
        assert cluster.running("web") == ["b"]
        assert (await cluster.explain("web")).cells[1].reason == "did not take this work before"


@virtual
async def test_a_new_reason_is_logged_and_so_is_nothing_else():
    async with placing() as cluster:
        await cluster.desire(lrp("web", memory_mb=4096), wait_s=70)
        await cluster.add_cell("a")
        await asyncio.sleep(70)
        assert [line["data"]["error"] for line in cluster.log.records] == [
            "unable to communicate to compatible cells",
            "insufficient resources: memory",
        ]


@virtual
async def test_a_changed_definition_is_auctioned_at_its_new_size():
    async with placing("a") as cluster:
        await cluster.desire(lrp("web", memory_mb=4096))
        cluster.bbs.redefine_lrp(lrp("web", memory_mb=128))
        await asyncio.sleep(3)
        assert cluster.running("web") == ["a"]


@virtual
async def test_explain_follows_the_records():
    async with placing("a", "b") as cluster:
        cluster.bbs.desire_lrp(lrp("web", 4, memory_mb=600))
        found = await cluster.explain("web")
        assert (found.index, found.unplaced) == (2, 2)
        await asyncio.sleep(1)
        first = await cluster.explain("web", 0)
        assert (first.cell_id, first.instances) == ("a", {"a": 1, "b": 1})
        assert first.score == first.cells[0].score > 0
        cluster.bbs.redefine_lrp(lrp("web", 2, memory_mb=600))
        found = await cluster.explain("web")
        assert (found.placed, found.unplaced) == (True, 0)
        for unknown in (["nothing"], ["web", 2]):
            with pytest.raises(ResourceNotFoundError):
                await cluster.explain(*unknown)


@virtual
async def test_old_snapshots_are_dropped_and_the_outcome_stays(monkeypatch):
    monkeypatch.setattr(history, "MAX_SNAPSHOTS", 1)
    async with placing("a") as cluster:
        await cluster.desire(lrp("web", 2))
        await cluster.desire(lrp("next"))
        found = await cluster.explain("web")
        assert (found.cell_id, found.cells, bool(found.terms)) == ("a", (), True)
        assert (await cluster.explain("web", 0)).summary == (
            "web/0 is on a. No auction of it is on record.",
        )


@virtual
async def test_a_plan_reserves_nothing_and_says_what_the_auction_then_does():
    async with placing("a", "b") as cluster:
        work = [
            lrp("proxy", 1, {"host_ports": "80"}),
            lrp("web", 3, {"host_ports": "80"}),
            task("t"),
        ]
        plans = await cluster.auctioneer.plan(work)
        await asyncio.sleep(1)
        assert (cluster.containers(), cluster.bbs.desired, cluster.log.lines) == (0, {}, [])
        assert [(p.placed, p.unplaced) for p in plans] == [(True, 0), (False, 2), (True, 0)]
        await cluster.desire(*work)
        for planned in plans:
            found = await cluster.explain(planned.guid)
            assert (planned.cells, planned.instances) == (found.cells, found.instances)
            assert planned.summary[1:] == found.summary[1:]


@virtual
async def test_in_a_plan_work_does_not_clash_with_what_it_would_replace():
    async with placing("a") as cluster:
        web = lrp("web", 1, {"host_ports": "80"}, memory_mb=1024)
        await cluster.desire(web)
        [found] = await cluster.auctioneer.plan([web])
        assert found.summary[0] == "web/0 would be placed on a."


@pytest.mark.parametrize(
    ("work", "message"),
    [
        ([lrp("web"), lrp("web")], "web is defined twice"),
        ([lrp("web", domain="")], "Invalid field: domain"),
        ([lrp("a", 250_000), task("t")], "at most 250000 instances"),
        ([task(f"t{n}") for n in range(101)], "at most 100 definitions"),
    ],
)
@virtual
async def test_a_bad_plan_is_refused(work, message):
    async with placing() as cluster:
        with pytest.raises(InvalidRequestError, match=message):
            await cluster.auctioneer.plan(work)


def test_a_seed_gives_one_history():
    @virtual
    async def run(seed):
        async with placing("a", "b", "c", seed=seed) as cluster:
            crashing = lrp("crashing", 3, action=sim(1, after="7s"))
            await cluster.desire(crashing, lrp("web", 4, {"host_ports": "80"}), wait_s=200)
            return cluster.bbs.actual_lrps(), [line["data"] for line in cluster.log.records]

    assert run(1) == run(1) != run(2)
