"""The views that the pages read, with no browser."""

import asyncio
import random
from collections import Counter
from urllib.error import HTTPError
from urllib.parse import urlencode

import pytest
from aiohttp.test_utils import make_mocked_request

from rep.api.addresses import Addresses
from rep.api.census import Census
from rep.api.dashboard.workloads import WorkloadViews
from rep.model.definitions import DesiredLRPUpdate
from rep.model.status import instance_state, task_state
from tests.support.placing import lrp, placing, task, virtual
from tests.support.work import sim


@virtual
async def test_the_census_agrees_with_the_records_through_every_kind_of_change():
    rng, seen = random.Random(1), set()
    async with placing("a", "b", "c") as cluster:
        bbs = cluster.bbs
        census = Census(bbs)
        for step in range(150):
            guid = f"w{rng.randrange(4)}"
            action = rng.choice([sim(hold=True), sim(1, after="1s")])
            if guid not in bbs.desired:
                bbs.desire_lrp(lrp(guid, 3, memory_mb=200, action=action))
            elif step % 7 == 0:
                bbs.remove_lrp(guid)
            elif step % 5 == 0:
                bbs.restart_lrp(guid)
            elif step % 3 == 0:
                bbs.desire_task(task(f"t{step}", action=sim(step % 2, after="1s")))
            else:
                bbs.update_lrp(guid, DesiredLRPUpdate(instances=rng.randrange(7)))
            if step == 100:
                cluster.cells.all["a"].evacuate()
            if step == 120:
                bbs.remove_cell("b")
            await asyncio.sleep(rng.choice([0, 0.2, 4]))

            if step % 4 == 1:  # Changes also pile up between reads.
                continue
            afresh = Census(bbs)
            assert census.lrps.of == afresh.lrps.of
            assert +census.lrps.counts == Counter(afresh.lrps.of.values())
            assert list(census.lrps_by_name()) == sorted(bbs.desired)
            assert census.tasks.of == {guid: task_state(t) for guid, t in bbs.tasks.items()}
            for guid in bbs.desired:
                actuals, summary = bbs.actual_lrps(process_guid=guid), census.summary(guid)
                counts = Counter(map(instance_state, actuals))
                assert summary.tally.counts == counts
                assert summary.running == len({a.index for a in actuals if a.serving})
                assert summary.outdated == len(bbs.outdated(guid))
                if summary.status in ("unplaced", "crashed"):
                    worst = (a for a in actuals if instance_state(a) == summary.status)
                    assert summary.reason in {a.placement_error or a.crash_reason for a in worst}
                seen |= set(counts)
    assert seen >= {"pending", "unplaced", "running", "crashed", "leaving", "suspect"}


@virtual
async def test_workloads_are_filtered_and_paged_and_trouble_comes_first():
    async with placing("a") as cluster:
        stopped = [lrp(f"app-{number:03}", 0) for number in range(120)]
        await cluster.desire(*stopped, lrp("zoo", memory_mb=5000), task("app-job"))
        addresses = Addresses(cluster.bbs, lambda _: (), has_names=False, has_ports=False)
        views = WorkloadViews(cluster.bbs, Census(cluster.bbs), addresses)

        def listing(**query):
            return views.listing(make_mocked_request("GET", f"/ui/workloads?{urlencode(query)}"))

        async def names(**query):
            return [row["guid"] for row in (await listing(**query))["rows"]]

        assert (await names(page="9"))[-3:] == ["app-119", "zoo", "app-job"]
        assert len(await names()) == 50
        assert await names(q="APP 119") == ["app-119"]
        assert await names(kind="task") == await names(state="running") == ["app-job"]
        assert (await listing(q="app"))["statuses"] == {"stopped": 120, "running": 1}
        first = views.overview()["rows"][0]
        assert (first["guid"], first["reason"]) == ("zoo", "insufficient resources: memory")


def test_the_api_and_the_dashboard_say_the_same(up):
    nowhere = {"placement.global": "true", "placement.affinity:host_label": "a=b"}
    up.lrp("agent", network={"properties": nowhere})
    up.lrp("huge", memory_mb=5000)
    up.lrp("idle", 0)
    up.task("job")
    up.call("DELETE", "/api/tasks/job")
    up.call("GET", "/api/explain/huge")  # Waits for its auction.
    expected = [
        ("agent", "unplaced", "no cell matches this global service"),
        ("huge", "unplaced", "insufficient resources: memory"),
        ("idle", "stopped", ""),
        ("job", "cancelled", "task was cancelled"),
    ]
    rows = up.call("GET", "/api/workloads")
    assert [(row["guid"], row["status"], row["reason"]) for row in rows] == expected
    rows = up.call("GET", "/ui/workloads")["rows"]
    assert [(row["guid"], row["status"], row["reason"]) for row in rows] == expected


def test_events_are_paged_by_their_ids(up):
    up.lrp("paged")
    up.call("GET", "/api/explain/paged")  # Waits for its auction.
    first, second, *_ = up.call("GET", "/api/timeline/paged")
    page = up.call("GET", f"/ui/events?guid=paged&limit=1&until={second['id']}")
    assert ([row["id"] for row in page["rows"]], page["older"]) == ([second["id"]], first["id"])


def test_a_timeline_says_when_its_start_is_gone(up):
    up.lrp("busy", 0)
    assert not up.call("GET", "/ui/events?guid=busy")["cut"]
    up.call("PATCH", "/api/lrps/busy", {"instances": 250})
    up.until("/ui/events?guid=busy&limit=200", lambda page: page["cut"])


def test_a_bad_request_is_refused_with_its_cause(own):
    own.start("--auctioneer", "none")
    for path, status, cause in [
        ("cells?page=-1", 400, "page: must be a whole number"),
        ("events?until=" + "9" * 5000, 400, "until: must be a whole number"),
        ("cells?q=" + "x" * 301, 400, "q: must have at most 300 characters"),
        ("cell?id=nowhere", 404, "there is no cell"),
        ("workload?kind=task&guid=nothing", 404, "there is no task"),
        ("placement?guid=web", 404, "only the built-in auctioneer"),
        ("static/..%2Froutes.py", 404, "Not Found"),
    ]:
        with pytest.raises(HTTPError) as refusal:
            own.call("GET", f"/ui/{path}")
        with refusal.value as reply:
            assert reply.status == status
            assert cause in reply.read().decode()
