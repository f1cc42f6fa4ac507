"""One writer for each named volume, however a second comes about. In virtual time."""

import asyncio
import dataclasses
import random
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from rep.agent.worlds import simulated_world
from rep.backends.sim import SimBackend
from rep.cluster.core import open_cluster
from rep.cluster.faults import start_faults
from rep.config.files import typed
from rep.executor.volumes.sim import SimDriver
from rep.model import gojson
from rep.model.cluster_config import ClusterConfig
from rep.model.definitions import DesiredLRP, DesiredLRPUpdate
from rep.model.profile import Fault
from rep.model.records import Task
from rep.model.volumes import HOST, NAMED, mount_table
from rep.store.null import NoStore
from tests.support.cluster import desired_lrp, desired_task, running_cluster
from tests.support.logs import CapturedLog
from tests.support.placing import virtual
from tests.support.simulated import loop_clock
from tests.support.volume_driver import share
from tests.support.work import sim

SLOW_TO_GO = {"durations": {"create": "1s", "destroy": "5s"}}


def data(*, writable=True, shared=False):
    return [mount_table(NAMED, "data", "/data", writable=writable, shared=shared)]


def lrp(guid, instances=1, **access):
    return gojson.convert(desired_lrp(guid, instances, volume_mounts=data(**access)), DesiredLRP)


def task(guid, **access):
    return gojson.convert(desired_task(guid, sim(after="10s"), volume_mounts=data(**access)), Task)


@pytest.fixture
def writers(monkeypatch):
    """How many containers could write the volume, each time that one of them was created."""
    create, counts, backends = SimBackend.create, [], set()

    def writes(spec):
        return any(mount.volume and mount.writable for mount in spec.mounts)

    async def counting(self, spec):
        backends.add(self)
        container = await create(self, spec)
        if writes(spec):
            alive = [c for each in backends for c in each._containers.values() if not c.dead]
            counts.append(sum(1 for each in alive if writes(each.spec)))
        return container

    monkeypatch.setattr(SimBackend, "create", counting)
    return counts


@asynccontextmanager
async def fleet(drivers=None, **settings):
    """`drivers` has the volume driver of each cell that has one."""
    config = typed({"backend": "sim", "sim_profile": SLOW_TO_GO, **settings}, ClusterConfig)
    rng, log = random.Random(1), CapturedLog()

    def world_for(cell):
        world = simulated_world(cell, clock=loop_clock, rng=rng)
        driver = (drivers or {}).get(cell.cell_id)
        return dataclasses.replace(world, find_drivers=driver.find) if driver else world

    async with open_cluster(
        config,
        world_for,
        sink_for=lambda _: log,
        store=NoStore(),
        clock=loop_clock,
        rng=rng,
    ) as cluster:
        yield cluster
    assert log.find("internal-error") == []


async def only_instance(cluster):
    await asyncio.sleep(90)
    (actual,) = cluster.bbs.actual_lrps()
    assert (actual.state, actual.presence) == ("RUNNING", "ORDINARY")
    return actual


def reapply(cluster, _actual):
    cluster.bbs.remove_lrp("db")
    cluster.bbs.desire_lrp(lrp("db"))


def vanish(cluster, actual):
    faults = start_faults(cluster, random.Random(1))
    faults.inject(actual.cell_id, typed({"kind": "vanish"}, Fault))


SUCCESSIONS = {
    "rollout": lambda c, _: c.bbs.redefine_lrp(replace(lrp("db"), memory_mb=65)),
    "restart": lambda c, _: c.bbs.restart_lrp("db"),
    "replace": lambda c, actual: c.bbs.replace_instance(actual.key),
    "crash": lambda c, actual: c.members[actual.cell_id].world.backend.world.crash(1),
    "evacuate": lambda c, actual: c.evacuate(c.members[actual.cell_id]),
    "reapply": reapply,
    "vanish": vanish,
}


@pytest.mark.parametrize("how", SUCCESSIONS)
@virtual
async def test_a_successor_is_created_only_once_its_predecessor_is_gone(how, writers):
    async with fleet() as cluster:
        cluster.bbs.desire_lrp(lrp("db"))
        first = await only_instance(cluster)
        SUCCESSIONS[how](cluster, first)
        second = await only_instance(cluster)
    assert second.instance_guid != first.instance_guid
    assert second.crash_count == (1 if how == "crash" else 0)
    assert writers == [1, 1]


@pytest.mark.parametrize("shared", [False, True])
@virtual
async def test_the_last_good_version_gets_the_volume_back_from_one_that_fails(shared, writers):
    async with fleet() as cluster:
        cluster.bbs.desire_lrp(lrp("db"))
        await only_instance(cluster)
        failing = desired_lrp("db", 1, sim(1, after="0.2s"), volume_mounts=data(shared=shared))
        cluster.bbs.redefine_lrp(gojson.convert(failing, DesiredLRP))
        await asyncio.sleep(200)
        running = []
        for _ in range(20):
            await asyncio.sleep(30)
            running += [each.instance_guid for each in cluster.bbs.actual_lrps() if each.serving]
    assert running == running[:1] * 20
    assert set(writers) == {1}


@virtual
async def test_tasks_take_turns_and_an_instance_waits_for_them(writers):
    async with fleet(create_work_pool_size=1, cells=1) as cluster:
        for guid in "abc":
            cluster.bbs.desire_task(task(guid))
        await asyncio.sleep(2)
        cluster.bbs.desire_task(task("reader", writable=False))
        cluster.bbs.desire_lrp(lrp("db"))
        await asyncio.sleep(13)
        assert cluster.bbs.tasks["reader"].state == "Completed"
        assert (await only_instance(cluster)).crash_count == 0
        assert [(t.state, t.failed) for t in cluster.bbs.tasks.values()] == [
            ("Completed", False)
        ] * 4
    assert writers == [1] * 4


@pytest.mark.parametrize(("holder", "comer"), [(False, False), (False, True), (True, False)])
@virtual
async def test_a_second_writer_is_refused_unless_both_share(holder, comer, writers):
    async with fleet() as cluster:
        cluster.bbs.desire_lrp(lrp("db", shared=holder))
        first = await only_instance(cluster)
        cluster.bbs.desire_task(task("t", shared=comer))
        assert await only_instance(cluster) == first
        assert "volume data is being written by db/0" in cluster.bbs.tasks["t"].failure_reason
    assert writers == [1]


@virtual
async def test_a_shared_volume_has_many_writers_and_rolls_without_a_gap(writers):
    async with fleet() as cluster:
        cluster.bbs.desire_lrp(lrp("web", shared=True))
        await only_instance(cluster)
        cluster.bbs.restart_lrp("web")
        await only_instance(cluster)
        cluster.bbs.update_lrp("web", DesiredLRPUpdate(instances=2))
        await asyncio.sleep(10)
    assert writers == [1, 2, 2]


@virtual
async def test_work_waits_for_a_cell_to_find_its_driver_and_goes_only_there():
    driver = SimDriver("dirs", installed=False)
    async with fleet({"cell-1": driver}) as cluster:
        web = desired_lrp("web", 3, volume_mounts=[share("v")])
        cluster.bbs.desire_lrp(gojson.convert(web, DesiredLRP))
        await asyncio.sleep(10)
        assert all("volume drivers" in a.placement_error for a in cluster.bbs.actual_lrps())
        driver.installed = True
        await asyncio.sleep(90)
        assert [(a.cell_id, a.state) for a in cluster.bbs.actual_lrps()] == [
            ("cell-1", "RUNNING")
        ] * 3
        assert driver.counts == {"v": 3}


async def test_the_api_lists_volumes_and_refuses_what_would_harm_them(tmp_path):
    async with running_cluster(allowed_host_paths=[str(tmp_path)]) as api:
        await api.apply(desired_lrp("db", volume_mounts=data()))
        (volume,) = await api.get("/api/volumes")
        assert (volume["name"], volume["used_by"]) == ("data", ["db"])
        status, reply = await api.request("PATCH", "/api/lrps/db", {"instances": 2})
        assert (status, "only one instance may write" in reply["error"]) == (400, True)
        await api.call("PATCH", "/api/lrps/db", {"instances": 0})
        status, reply = await api.request("DELETE", "/api/volumes/data")
        assert (status, "in use by db" in reply["error"]) == (409, True)
        await api.call("DELETE", "/api/lrps/db")
        assert (await api.request("DELETE", "/api/volumes/date"))[0] == 404
        await api.call("DELETE", "/api/volumes/data")
        assert await api.get("/api/volumes") == []

        mounts = [mount_table(HOST, str(tmp_path.resolve() / "a"), "/a", writable=True)]
        assert not (await api.run(desired_task("inside", volume_mounts=mounts)))["failed"]
        for n, outside in enumerate((f"{tmp_path}/../b", f"{tmp_path}-sibling")):
            mounts = [mount_table(HOST, outside, "/a", writable=False)]
            wanted = desired_lrp("web", volume_mounts=mounts)
            status, reply = await api.request("PUT", "/api/lrps/web?dry_run=1", wanted)
            assert (status, "outside allowed_host_paths" in reply["error"]) == (400, True)
            # Straight to the BBS, as a client of /v1 would, so that it is the cell that refuses.
            api.cluster.bbs.desire_task(
                gojson.convert(desired_task(f"t{n}", volume_mounts=mounts), Task)
            )
            done = await api.until(f"/api/tasks/t{n}", lambda it: it["failed"])
            assert "`rep up --allow-host-path " in done["failure_reason"]
