"""Faults on a cluster, in virtual time, and then by way of `rep fault`."""

import asyncio
import gc
import random
from contextlib import asynccontextmanager
from typing import get_args

import pytest
from click.testing import CliRunner

from rep.agent.worlds import simulated_world
from rep.bbs.clients import CellUnreachableError
from rep.cli import fault as fault_command
from rep.cli import main
from rep.cluster.core import open_cluster
from rep.cluster.faults import start_faults
from rep.config.files import typed
from rep.executor.node import Node
from rep.model.cluster_config import ClusterConfig
from rep.model.profile import Fault, FaultKind
from rep.store.null import NoStore
from rep.testing import RepCell, RepCluster
from tests.support.logs import CapturedLog
from tests.support.placing import lrp, task, virtual
from tests.support.simulated import loop_clock


@asynccontextmanager
async def fleet(**settings):
    config, rng, log = (
        typed({"backend": "sim", **settings}, ClusterConfig),
        random.Random(1),
        CapturedLog(),
    )
    async with open_cluster(
        config,
        lambda cell: simulated_world(cell, clock=loop_clock, rng=rng),
        sink_for=lambda _: log,
        store=NoStore(),
        clock=loop_clock,
        rng=rng,
    ) as cluster:
        faults = cluster.faults = start_faults(cluster, rng)

        def strike(kind, lasts=None, cell="cell-0", **more):
            return faults.inject(cell, typed({"kind": kind, "for": lasts, **more}, Fault))

        yield cluster, strike
    assert log.find("internal-error") == []


def places(cluster):
    return [(each.cell_id, each.state, each.presence) for each in cluster.bbs.actual_lrps()]


@virtual
async def test_a_vanished_cell_is_missed_only_after_the_ttl_and_returns_empty():
    async with fleet(cells=2) as (cluster, strike):
        cluster.bbs.desire_lrp(lrp("web"))
        await asyncio.sleep(1)
        strike("vanish", "1m")
        await asyncio.sleep(14)
        assert places(cluster) == [("cell-0", "RUNNING", "ORDINARY")]
        await asyncio.sleep(2)
        assert places(cluster) == [("cell-1", "RUNNING", "ORDINARY")]
        await asyncio.sleep(45)
        assert "cell-0" in cluster.bbs.cells
        assert await cluster.members["cell-0"].world.backend.handles() == set()


@virtual
async def test_a_cell_that_is_back_within_the_ttl_keeps_its_presence_and_loses_its_work():
    async with fleet(cells=1) as (cluster, strike):
        cluster.bbs.desire_task(task("job"))
        await asyncio.sleep(1)
        await strike("vanish", "5s").over.wait()
        await asyncio.sleep(5)
        assert cluster.bbs.tasks["job"].failure_reason == "task container does not exist"
        strike("vanish")
        await asyncio.sleep(14)
        assert "cell-0" in cluster.bbs.cells


@virtual
async def test_overlapping_faults_keep_a_cell_away_until_the_last_has_ended():
    async with fleet(cells=1) as (cluster, strike):
        strike("evacuate", "10s")
        strike("vanish", "5s")
        strike("engine-outage", "40s")
        await asyncio.sleep(1)
        strike("vanish", "20s")
        for pause_s, status in ((18, "away"), (20, "away"), (3, "ready")):
            await asyncio.sleep(pause_s)
            assert cluster.members["cell-0"].status == status
        assert cluster.faults.in_force(["cell-0"]) == []


@virtual
@pytest.mark.parametrize(
    ("kind", "more", "error"),
    [("slow-state", {"delay": "2s"}, "no answer in 1s"), ("fail-state", {}, "status 500")],
)
async def test_a_cell_with_no_state_gets_no_work_until_the_fault_is_cleared(kind, more, error):
    async with fleet(cells=2) as (cluster, strike):
        struck = strike(kind, **more)
        with pytest.raises(CellUnreachableError, match=error):
            await cluster.cells.state("cell-0")
        cluster.bbs.desire_lrp(lrp("web", 2))
        await asyncio.sleep(3600)
        assert [cell for cell, *_ in places(cluster)] == ["cell-1"] * 2
        cluster.faults.clear(struck)
        await struck.over.wait()
        assert (await cluster.cells.state("cell-0")).cell_id == "cell-0"


@virtual
async def test_a_crash_ends_as_many_instances_as_there_are_and_no_task():
    async with fleet(cells=1) as (cluster, strike):
        cluster.bbs.desire_lrp(lrp("web", 3))
        cluster.bbs.desire_task(task("job"))
        await asyncio.sleep(1)
        for count, crashed, total in ((2, 2, 2), (9, 3, 5)):
            assert strike("crash", count=count).crashed == crashed
            await asyncio.sleep(1)
            assert sum(each.crash_count for each in cluster.bbs.actual_lrps()) == total
        assert cluster.bbs.tasks["job"].state == "Running"


@virtual
@pytest.mark.parametrize(
    ("kind", "reason"),
    [("fail-downloads", "Downloading failed"), ("fail-creates", "failed to create container")],
)
async def test_a_failure_lasts_as_long_as_its_fault(kind, reason):
    download = {"download": {"from": "http://blobs.test/a", "to": "/tmp", "user": "vcap"}}
    async with fleet(cells=1) as (cluster, strike):
        strike(kind, "5m")
        for guid in ("during", "after"):
            cluster.bbs.desire_task(task(guid, action=download))
            await asyncio.sleep(301)
        assert cluster.bbs.tasks["during"].failure_reason.startswith(reason)
        after = cluster.bbs.tasks["after"]
        assert (after.state, after.failed) == ("Completed", False)


@virtual
async def test_a_profile_makes_cells_come_and_go_but_leaves_an_evacuated_one_away():
    profile = {"faults": [{"kind": "vanish", "every": "1m", "for": "20s"}]}
    async with fleet(cells=2, sim_profile=profile, log_level="error") as (cluster, _):
        seen = []
        cluster.members["cell-1"].cell.evacuate()
        await asyncio.sleep(0.01)
        cluster.cell_listeners.append(lambda m: seen.append((m.config.cell_id, m.status)))
        await asyncio.sleep(1800)
        assert seen[:20] == [("cell-0", "away"), ("cell-0", "ready")] * 10
        assert cluster.members["cell-1"].status == "away"


def rep(server, *args, status=0):
    result = CliRunner().invoke(main, [*args, "--api", server.url])
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def test_the_commands_strike_and_turn_up_the_cells_of_a_large_fleet():
    assert get_args(FaultKind) == fault_command.KINDS
    with RepCluster(cells=30) as cluster:
        assert rep(cluster, "fault") == "No fault is in force."
        assert rep(cluster, "fault", "cell-1?", "fail-state", "--zone", "z2").count("cleared") == 5
        assert cluster._request("GET", "/cells/cell-11/state", None)[0] == 500
        assert "cell-0 slow-state 5s ends in" in rep(
            cluster, "fault", "cell-0", "slow-state", "--for", "1h"
        )
        rep(cluster, "fault", "cell-2", "vanish")
        cluster.wait_for("/api/cells/cell-2", lambda cell: cell["status"] == "away")
        assert len(cluster.get("/api/faults")) == 7
        rep(cluster, "fault", "*", "clear")
        cluster.wait_for("/api/cells/cell-2", lambda cell: cell["status"] == "ready")
        assert cluster.get("/api/faults") == []
        assert 'no cell matches "x"' in rep(cluster, "fault", "x", "crash", status=1)
        assert "only for crash" in rep(cluster, "fault", "*", "vanish", "--count", "2", status=1)
        assert "name the cell first" in rep(cluster, "fault", "vanish", status=2)

        assert "cell-3 logs at info level to /" in rep(cluster, "log-level", "cell-3", "info")
        for cell in ("cell-3", "cell-4"):
            cluster.get(f"/cells/{cell}/state")
        cluster.wait_for_log("cell-3", "auction-state.provided")
        assert cluster.log("cell-4") == b""


def test_a_lone_cell_takes_a_profile_and_faults():
    with RepCell(backend="sim", sim_profile={"failures": {"state": 1}}) as cell:
        assert cell._request("GET", "/state", None)[0] == 500
        rep(cell, "fault", "cell-1", "vanish")
        assert cell._request("POST", "/work", {})[0] == 503


@virtual
async def test_instances_that_crash_vanish_and_stop_are_freed_without_the_collector():
    def nodes():
        return sum(isinstance(each, Node) for each in gc.get_objects())

    async with fleet(cells=2, log_level="error") as (cluster, strike):
        gc.collect()
        before = nodes()
        gc.disable()
        try:
            cluster.bbs.desire_lrp(lrp("web", 20))
            for kind in ("crash", "vanish"):
                await asyncio.sleep(60)
                strike(kind)
            await asyncio.sleep(60)
            assert nodes() == before + 20
            cluster.bbs.remove_lrp("web")
            await asyncio.sleep(60)
            assert nodes() == before
        finally:
            gc.enable()
