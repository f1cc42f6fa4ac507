"""The processors and the background loops, on the simulator, in virtual time."""

import asyncio
import signal
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from rep.backends.protocol import BackendError, BackendUnavailableError, ContainerSpec, Usage
from rep.base.clock import monotonic_s
from rep.bbs.errors import BBSError
from rep.cell.cleanup import CleanupError
from rep.executor.ledger import MB
from rep.lager.logger import Level
from rep.model.auction import LRPUpdate, Work
from rep.model.definitions import DesiredLRP
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey, InternalRoute, Task
from rep.model.rootfs import Preloaded
from tests.support.simulated import failing, simulated_cell
from tests.support.work import env, lrp, sh, sim, task

pytestmark = pytest.mark.looptime

DOWN = BBSError("connection refused")
BROKEN = BackendError("the engine is away")


async def test_resources_come_back_only_when_the_container_is_really_gone():
    async with simulated_cell() as cell:
        heal = failing(cell.backend, "destroy", BROKEN)
        await cell.run(task("t", sim()))
        await asyncio.sleep(100)
        assert cell.executor.ledger.available.containers == 248
        heal()
        await cell.empty()
        assert not await cell.backend.handles()
        assert len(cell.log.find(".completing-task")) == 1


async def test_an_outcome_is_kept_until_the_bbs_has_it():
    async with simulated_cell() as cell:
        failing(cell.bbs, "complete_task", DOWN, times=3)
        action = sh("", env=env(SIM_RESULT="kept"))
        record = await cell.run(task("t", action, result_file="/tmp/result"))
        assert (record.failed, record.result) == (False, "kept")


@pytest.mark.parametrize("call", ["start_task", "task"])
async def test_the_next_sync_starts_a_task_after_a_failed_call(call):
    async with simulated_cell() as cell:
        failing(cell.bbs, call, DOWN, times=1)
        assert not (await cell.run(task("t", sim()))).failed


async def test_a_reservation_that_never_gets_its_definition_expires():
    async with simulated_cell() as cell:
        failing(cell.bbs, "task", DOWN)
        started_s = monotonic_s()
        assert (await cell.run(task("t", sim()))).failure_reason == "expired container"
        assert 60 <= monotonic_s() - started_s <= 91
        await cell.empty()


async def test_work_that_the_bbs_does_not_grant_is_dropped():
    async with simulated_cell() as cell:
        await cell.post(task("t", sim()), lrp("p"))
        cell.bbs.cancel_task("t")
        await cell.bbs.claim_actual_lrp(ActualLRPKey("p", 0, ""), ActualLRPInstanceKey("x", "y"))
        await cell.empty()
        assert not cell.log.find("creating-container")


async def test_an_instance_that_another_cell_has_started_is_stopped():
    async with simulated_cell() as cell:
        await cell.post(lrp("p"))
        actual = await cell.lrp_is("p", "RUNNING")
        cell.bbs.actuals["p"][0] = replace(actual, instance_guid="x", cell_id="y")
        await cell.empty()
        assert cell.bbs.actuals["p"][0].cell_id == "y"


async def test_sync_clears_records_that_have_no_container_and_restores_lost_ones():
    async with simulated_cell() as cell:
        await cell.post(lrp("kept"))
        running = await cell.lrp_is("kept", "RUNNING")
        cell.bbs.actuals.clear()
        cell.bbs.desire_task(Task(task_guid="ghost"))
        await cell.bbs.start_task("ghost", "cell-1")
        cell.bbs.desire_instance(DesiredLRP(process_guid="ghost"), 0)
        instance = ActualLRPInstanceKey("gone", "cell-1")
        await cell.bbs.claim_actual_lrp(ActualLRPKey("ghost", 0, ""), instance)
        ghost = await cell.task_is("ghost", "Completed")
        assert ghost.failure_reason == ghost.result == "task container does not exist"
        assert list(cell.bbs.actuals) == ["kept"]
        assert cell.bbs.actuals["kept"][0].instance_guid == running.instance_guid


async def test_a_failed_listing_drops_one_round_only():
    async with simulated_cell() as cell:
        failing(cell.bbs, "tasks_on", DOWN, times=1)
        await asyncio.sleep(61)
        assert len(cell.log.find("failed-to-generate-operations")) == 1
        assert len(cell.log.find("batch-operations.succeeded")) == 1


async def test_the_reaper_destroys_a_container_that_has_no_record():
    async with simulated_cell() as cell:
        await cell.post(task("t", sim(hold=True)))
        rootfs = Preloaded("cflinuxfs4")
        await cell.backend.create(
            ContainerSpec(handle="x", rootfs=rootfs, memory_bytes=1, max_pids=1)
        )
        await asyncio.sleep(61)
        assert await cell.backend.handles() == {"t"}


async def test_the_reaper_fails_a_record_that_has_no_container():
    async def nothing():
        return set()

    async with simulated_cell() as cell:
        cell.backend.handles = nothing
        assert (
            await cell.run(task("t", sim(hold=True)))
        ).failure_reason == "missing garden container"
        assert cell.log.find("reaped-missing-container")


async def test_a_container_that_vanishes_under_its_process_fails_at_once():
    async with simulated_cell() as cell:
        await cell.post(task("t", sim(hold=True)))
        await asyncio.sleep(1)
        await cell.backend.destroy("t")
        await asyncio.sleep(1)
        assert cell.bbs.tasks["t"].failure_reason == "missing garden container"


async def test_a_cancel_interrupts_a_slow_creation():
    async def pull_for_ever(spec):
        await asyncio.Event().wait()

    async with simulated_cell() as cell:
        cell.backend.create = pull_for_ever
        await cell.post(task("t", sim()))
        await asyncio.sleep(1)
        cell.cancel("t")
        await cell.empty()
        assert cell.bbs.tasks["t"].failure_reason == "task was cancelled"


@pytest.mark.parametrize("delay_s", [None, 0, 0.005, 1])
async def test_a_stop_at_any_moment_removes_the_instance(delay_s):
    async with simulated_cell() as cell:
        await cell.post(lrp("p"))
        if delay_s is not None:
            await asyncio.sleep(delay_s)
        cell.stop(cell.executor.containers()[0].guid)
        await cell.empty()
        assert (cell.bbs.actuals, await cell.backend.handles()) == ({}, set())


async def test_an_update_replaces_only_what_it_names():
    tags = {"source_id": {"static": "app"}, "n": {"dynamic": "INDEX"}}
    async with simulated_cell() as cell:
        await cell.post(lrp("p", sim(), metric_tags=tags))
        actual = await cell.lrp_is("p", "RUNNING")
        routes = (InternalRoute("new.internal"),)
        cell.update(actual.instance_guid, LRPUpdate(internal_routes=routes))
        await asyncio.sleep(1)
        updated = cell.bbs.actuals["p"][0]
        assert updated.actual_lrp_internal_routes == routes
        assert updated.metric_tags == {"source_id": "app", "n": "0"}


async def test_cpu_use_comes_from_successive_samples_and_the_disk_quota_is_enforced():
    disk_mb = 1

    async def usage():
        return {
            "t": Usage(
                cpu_ns=round(monotonic_s() * 0.25e9), memory_bytes=1, disk_bytes=disk_mb * MB
            )
        }

    async with simulated_cell() as cell:
        cell.backend.usage = usage
        await cell.post(task("t", sim(hold=True)))
        await asyncio.sleep(31)
        (sample,) = cell.cell.metrics.samples.values()
        assert sample.cpu_fraction == pytest.approx(0.25)
        disk_mb = 200
        record = await cell.task_is("t", "Completed")
        assert record.failure_reason == "disk quota exceeded: 200M used of 128M"


async def test_health_fails_after_three_tries_and_returns_by_itself():
    async with simulated_cell() as cell:
        failing(cell.backend, "create", BROKEN, times=2)
        await asyncio.sleep(610)
        assert cell.cell.health.healthy
        heal = failing(cell.backend, "create", BROKEN)
        await asyncio.sleep(610)
        assert not cell.cell.health.healthy
        heal()
        await asyncio.sleep(15)
        assert cell.cell.health.healthy


@pytest.mark.parametrize("times", [1, 2, 5])
async def test_a_check_that_passes_has_removed_the_containers_of_those_that_failed(times):
    async with simulated_cell(container_reap_interval="1h") as cell:
        failing(cell.backend, "destroy", BackendUnavailableError("cut"), times=times)
        await asyncio.sleep(630)
        assert cell.cell.health.healthy
        assert await cell.backend.handles() == set()


async def test_a_checks_container_that_cannot_be_removed_leaves_the_cell_healthy():
    async with simulated_cell() as cell:
        destroy, stuck = cell.backend.destroy, []

        async def all_but_the_first(handle):
            stuck[:] = stuck or [handle]
            if handle in stuck:
                raise BackendUnavailableError("its removal is in progress")
            await destroy(handle)

        cell.backend.destroy = all_but_the_first
        await asyncio.sleep(630)
        assert cell.cell.health.healthy
        assert await cell.backend.handles() == set(stuck) != set()


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ({"privileged": True}, "privileged containers need allow_privileged_containers"),
        ({"volume_mounts": [{"driver": "nfs"}]}, "failed to mount volume"),
        ({"item": {"RootFs": "nope:///x"}}, "failed to create container: "),
    ],
)
async def test_work_that_cannot_be_created_here_is_rejected(definition, reason):
    async with simulated_cell() as cell:
        await cell.post(task("t", sim(), **definition))
        await cell.empty()
        assert reason in cell.bbs.tasks["t"].rejection_reason


async def test_an_unsupported_feature_is_named():
    async with simulated_cell() as cell:
        await cell.run(task("t", sim(), certificate_properties={"organizational_unit": ["a"]}))
        assert (
            cell.log.find("unsupported-feature")[0]["data"]["feature"] == "certificate_properties"
        )
        assert "certificate_properties is not supported" in await cell.output("t", verbose=True)


async def test_limits_come_from_the_reservation():
    specs = []

    async def create(spec):
        specs.append((spec.memory_bytes // MB, spec.max_pids, spec.cpu_shares, spec.ports))
        return await original(spec)

    async with simulated_cell(memory_mb=2000) as cell:
        original, cell.backend.create = cell.backend.create, create
        await cell.run(task("t", sim(), memory_mb=999, cpu_weight=50))
        await cell.post(lrp("p", sim(), item={"MemoryMB": 0, "MaxPids": 0}, ports=[80, 22, 80]))
        await cell.lrp_is("p", "RUNNING")
        assert specs == [(64, 100, 512, ()), (2000, 4096, 10, (80, 22))]


@pytest.mark.parametrize(("item", "seconds"), [(task("t", sim(after="25s")), 24), (lrp("p"), 600)])
async def test_an_evacuating_cell_ends_when_it_is_empty_or_out_of_time(item, seconds):
    async with simulated_cell() as cell:
        await cell.post(item)
        await asyncio.sleep(1)
        started_s = monotonic_s()
        cell.cell.evacuate()
        assert await cell.post(task("late")) != Work()
        await cell.cell.ended.wait()
        assert monotonic_s() - started_s == pytest.approx(seconds, abs=0.1)


async def test_shutdown_removes_every_container_and_takes_no_more_work():
    async with simulated_cell() as cell:
        await cell.post(task("t", sim(hold=True)), lrp("p"))
        await cell.lrp_is("p", "RUNNING")
        await cell.post(task("just-reserved"))
        await cell.cell.shut_down(signal.SIGTERM, hurry=asyncio.Event())
        assert not await cell.backend.handles()
        assert await cell.post(task("late")) != Work()


async def test_a_failed_shutdown_says_so():
    async with simulated_cell() as cell:
        await cell.post(lrp("p"))
        await cell.lrp_is("p", "RUNNING")
        failing(cell.backend, "destroy", BROKEN)
        with pytest.raises(CleanupError, match="1 of the containers could not be removed"):
            await cell.cell.shut_down(signal.SIGTERM, hurry=asyncio.Event())


@pytest.mark.parametrize("level", [Level.INFO, Level.ERROR])
async def test_at_every_log_level_sync_repeats_reports_and_repairs_a_record(level):
    async with simulated_cell() as cell:
        await cell.post(lrp("web"))
        actual = await cell.lrp_is("web", "RUNNING")
        cell.log.logger.level = level
        cell.bbs.start_actual_lrp = reports = AsyncMock(wraps=cell.bbs.start_actual_lrp)
        await asyncio.sleep(100)
        assert reports.call_count == 3

        await cell.bbs.claim_actual_lrp(actual.key, actual.instance_key)
        await asyncio.sleep(100)
        assert cell.bbs.actuals["web"][0].state == "RUNNING"
        assert reports.call_count == 6


async def test_a_privileged_container_is_made_only_where_it_is_allowed():
    async with simulated_cell(allow_privileged_containers=True) as cell:
        create, specs = cell.backend.create, []
        cell.backend.create = lambda spec: specs.append(spec) or create(spec)
        await cell.run(task("asks", sim(), privileged=True))
        await cell.run(task("does-not", sim()))
        assert [spec.privileged for spec in specs] == [True, False]
