"""What `/api` says of cells and their work is true, also before the BBS's records catch up."""

import asyncio
import signal
from typing import get_args

import pytest

from rep.model.profile import FaultKind
from tests.api.test_readings import happenings
from tests.support.cluster import desired_lrp, desired_task, running_cluster
from tests.support.waiting import eventually
from tests.support.work import sim


async def start_task(api, guid="job"):
    await api.call("POST", "/api/tasks", desired_task(guid, sim(hold=True)))
    await api.until(f"/api/tasks/{guid}", lambda task: task["state"] == "Running")


async def rows(api, *keys):
    return {row["guid"]: tuple(row[key] for key in keys) for row in await api.get("/api/workloads")}


async def cell_becomes(api, status, cell="cell-0"):
    return await api.until(f"/api/cells/{cell}?brief=1", lambda view: view["status"] == status)


async def cell_events(api):
    said = happenings(await api.get("/api/events?last=999&follow=0&brief=1"))
    return [each for each in said if each["type"] == "cell_changed"]


async def test_work_on_a_cell_that_has_died_stops_counting_at_once():
    async with running_cluster(cells=2) as api:
        await start_task(api)
        await api.apply(desired_lrp("web", 2))
        await api.call("POST", "/api/faults", {"cells": "cell-0", "kind": "vanish"})
        await cell_becomes(api, "away")
        assert await rows(api, "status", "running", "reason") == {
            "web": ("replacing", 1, "cell-0 has gone"),
            "job": ("stopping", 0, "cell-0 has gone"),
        }
        web = await api.get("/api/lrps/web")
        (lost,) = (each for each in web["actual"] if each["cell_id"] == "cell-0")
        assert (lost["state"], web["statuses"]) == ("RUNNING", {lost["instance_guid"]: "suspect"})

        await api.call("POST", "/api/cells/cell-0/start")
        await api.until("/api/tasks/job", lambda task: task["failed"])
        await api.settled("web")
        assert await rows(api, "status", "running") == {"web": ("running", 2), "job": ("failed", 0)}


async def test_a_suspect_instance_with_no_replacement_is_not_ready():
    async with running_cluster(cells=1) as api:
        await api.apply(desired_lrp("web"))
        await api.cluster.take_away("cell-0")
        api.cluster.drop_presence("cell-0")
        await api.until("/api/workloads", lambda found: found[0]["status"] == "unplaced")
        assert await rows(api, "running") == {"web": (0,)}


@pytest.mark.parametrize(("keep", "status"), [(False, "stopping"), (True, "running")])
async def test_a_shutdown_shows_on_the_cluster_its_cells_and_the_work_that_it_stops(keep, status):
    async with running_cluster(cells=1, keep_containers_on_exit=keep) as api:
        await start_task(api)
        await api.apply(desired_lrp("web"))
        async with api.cluster.members["cell-0"].lock:  # Holds the shutdown at its start.
            down = asyncio.create_task(api.cluster.shut_down(signal.SIGTERM, hurry=asyncio.Event()))
            info = await api.until("/api/info", lambda info: info["stopping"])
            assert (info["cells"], info["available"]["memory_mb"]) == ({"stopping": 1}, 0)
            assert await rows(api, "status", "running") == dict.fromkeys(
                ("web", "job"), (status, 1 if keep else 0)
            )
        await down
        reason = (await api.get("/api/tasks/job"))["failure_reason"]
        assert reason == ("" if keep else "stopped because its cell was shut down")


async def test_a_cell_with_a_fault_of_any_kind_is_not_ready_and_events_say_so():
    async with running_cluster(cells=1) as api:
        for kind in sorted(set(get_args(FaultKind)) - {"crash"}):  # A crash is over at once.
            before = len(await cell_events(api))
            fault = {"cells": "*", "kind": kind} | ({"delay": "2s"} if "slow" in kind else {})
            await api.call("POST", "/api/faults", fault)
            view = await cell_becomes(
                api, "away" if kind in ("vanish", "evacuate") else "unhealthy"
            )
            assert (view["faults"], kind in view["problem"]) == ([kind], True)
            await api.until("/api/info", lambda info: "ready" not in info["cells"])
            await api.call("DELETE", "/api/faults")
            assert (await cell_becomes(api, "ready"))["problem"] == ""
            *bad, good = (await cell_events(api))[before:]
            assert any(kind in each["detail"] for each in bad), bad
            assert good["message"] == "ready"


async def test_a_store_that_cannot_be_written_makes_the_cells_unhealthy(tmp_path):
    async with running_cluster(cells=1, state_dir=str(tmp_path)) as api:
        await api.cluster.store.commit()  # A later write would find room, and clear the problem.
        api.cluster.store.problem = "the disk is full"
        view = await api.get("/api/cells/cell-0")
        assert (view["status"], view["takes_work"]) == ("unhealthy", False)
        (event,) = await eventually(lambda: cell_events(api))
        assert event["message"] == "unhealthy: the disk is full"
        api.cluster.store.problem = ""


@pytest.mark.parametrize("kind", ["vanish", "evacuate"])
async def test_bringing_a_cell_back_lifts_the_fault_that_took_it_away(kind):
    async with running_cluster(cells=1) as api:
        await api.apply(desired_lrp("web"))
        for _ in range(2):  # The same fault takes effect again.
            await api.call("POST", "/api/faults", {"cells": "*", "kind": kind})
            await cell_becomes(api, "away" if kind == "vanish" else "evacuating")
            view = await api.call("POST", "/api/cells/cell-0/start")
            assert (view["status"], view["faults"]) == ("ready", [])
            assert await api.get("/api/faults") == []
            await api.settled("web")


async def test_an_evacuation_with_nowhere_to_go_is_foretold_timed_and_undone_without_loss():
    async with running_cluster(cells=2, memory_mb="1024") as api:
        await api.apply(desired_lrp("big", 2, memory_mb=700))
        await api.apply(desired_lrp("small", 2))
        before = {each["instance_guid"] for each in await api.settled("big")}
        forecast = await api.get("/api/cells/cell-0/evacuation")
        stranded = [{"guid": "big", "instances": 1, "reason": "insufficient resources: memory"}]
        assert (forecast["stranded"], forecast["deadline"]) == (stranded, 0)

        asked_ns = api.cluster.clock()
        view = await api.call("POST", "/api/cells/cell-0/evacuate")
        deadline = view["evacuation_deadline"]
        assert asked_ns <= deadline - 600 * 10**9 <= api.cluster.clock()
        await api.until("/api/workloads", lambda found: found[0]["status"] == "unplaced")
        await api.settled("small")
        assert await rows(api, "running", "deadline") == {"big": (2, deadline), "small": (2, 0)}
        assert (await api.get("/api/cells/cell-0/evacuation"))["stranded"] == stranded
        info = await api.get("/api/info")
        assert (info["capacity"]["memory_mb"], info["available"]["memory_mb"]) == (1024, 196)

        assert (await api.call("POST", "/api/cells/cell-0/start"))["evacuation_deadline"] == 0
        assert {each["instance_guid"] for each in await api.settled("big")} == before
        assert (await rows(api, "status", "deadline"))["big"] == ("running", 0)
        assert [each["status"] for each in await cell_events(api)] == ["evacuating", "ready"]


async def test_an_evacuation_that_times_out_says_what_it_did():
    async with running_cluster(cells=1, evacuation_timeout="200ms") as api:
        await start_task(api)
        await api.apply(desired_lrp("web"))
        await api.call("POST", "/api/cells/cell-0/evacuate")
        assert (await cell_becomes(api, "away"))["evacuation_timed_out"]
        found = await rows(api, "running", "reason")
        assert found["job"] == (0, "stopped because its cell's evacuation timed out")
        assert found["web"][0] == 0
        assert "timed out" in (await cell_events(api))[-1]["detail"]
        assert (await api.call("POST", "/api/cells/cell-0/start"))["status"] == "ready"


async def test_an_lrp_that_exits_with_0_has_a_reason(api):
    await api.call("POST", "/api/lrps", desired_lrp("once", action=sim(0, after="10ms")))
    (row,) = await api.until("/api/workloads", lambda found: found[0]["status"] == "crashed")
    crashes = [each for each in await api.get("/api/timeline/once") if "reason" in each]
    reasons = {row["reason"], (await api.get("/api/lrps/once"))["reason"], crashes[0]["reason"]}
    assert reasons == {"Exited with status 0, but an LRP must keep running"}
