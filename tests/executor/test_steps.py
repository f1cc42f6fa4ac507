"""Step trees on the simulator, in virtual time."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from rep.backends.sim import SimWorld
from rep.backends.sim.container import SimProcess
from rep.base.clock import monotonic_s
from rep.executor.transfers.protocol import TransferError
from rep.executor.transfers.sim import SimTransfers
from tests.support.logs import CapturedLog
from tests.support.simulated import simulated_cell
from tests.support.work import (
    codependent,
    download,
    emit_progress,
    lrp,
    parallel,
    serial,
    sim,
    task,
    timeout,
    try_,
)

pytestmark = pytest.mark.looptime

FOREVER = sim(hold=True)


def exited(status, source="TASK"):
    return f"{source}: Exited with status {status}"


@pytest.mark.parametrize(
    ("action", "reason", "seconds"),
    [
        (sim(after="2s"), "", 2),
        (sim(3, after="2s"), exited(3), 2),
        (serial(sim(after="1s"), sim(4, after="1s"), sim(5, after="9s")), exited(4), 2),
        (parallel(sim(1, after="3s"), sim(2, after="1s")), f"{exited(1)}; {exited(2)}", 3),
        (codependent(FOREVER, sim(after="1s")), "Codependent step exited", 1),
        (codependent(FOREVER, sim(2, after="1s")), exited(2), 1),
        (try_(sim(1, after="1s")), "", 1),
        (timeout(1500, FOREVER), "exceeded 1.5s timeout", 1.5),
        (timeout(5000, sim(7, after="1s")), exited(7), 1),
        (timeout(1000, try_(FOREVER)), "exceeded 1s timeout", 1),
        (timeout(1000, serial(try_(FOREVER), FOREVER)), "exceeded 1s timeout", 1),
        (timeout(1000, parallel(sim(1), FOREVER)), "exceeded 1s timeout", 1),
        (serial(try_(timeout(1000, FOREVER)), sim(after="1s")), "", 2),
        (emit_progress(sim(1), failure_message_prefix="Oops"), exited(1), 0),
        (sim(1, log_source="OWN"), exited(1, "OWN"), 0),
        (timeout(900, parallel(sim(1)), log_source="OUTER"), exited(1, "OUTER"), 0),
        (serial(emit_progress(sim(1), log_source="A"), log_source="B"), exited(1), 0),
    ],
)
async def test_an_action_ends_with_diegos_reason_at_the_right_time(action, reason, seconds):
    async with simulated_cell() as cell:
        started_s = monotonic_s()
        record = await cell.run(task("t", action, log_source="TASK"))
        assert (record.failed, record.failure_reason) == (bool(reason), reason)
        assert monotonic_s() - started_s == pytest.approx(seconds, abs=0.2)


@pytest.mark.parametrize(
    ("action", "reason"),
    [(timeout(2000, sim(after="1s")), ""), (timeout(2000, FOREVER), "exceeded 2s timeout")],
)
async def test_output_that_is_read_late_changes_no_outcome(action, reason, monkeypatch):
    async def behind_with_output(process):
        status = await process.until_ended()
        await asyncio.sleep(60)
        return status

    monkeypatch.setattr(SimProcess, "wait", behind_with_output)
    async with simulated_cell() as cell:
        assert (await cell.run(task("t", action))).failure_reason == reason
        assert "graceful" not in await cell.output("t", verbose=True)


async def test_progress_messages_are_the_tasks_own_output():
    messages = {"start_message": "Go", "success_message": "Done", "failure_message_prefix": "No"}
    action = serial(emit_progress(sim(says="hi\n"), **messages), emit_progress(sim(1), **messages))
    async with simulated_cell() as cell:
        await cell.run(task("t", action))
        assert await cell.output("t") == f"Go\nhi\nDone\nGo\nNo: {exited(1, 'LOG')}\n"


async def test_suppressed_output_is_dropped():
    async with simulated_cell() as cell:
        await cell.run(task("t", sim(says="secret", suppress_log_output=True)))
        verbose = await cell.output("t", verbose=True)
        assert "creating container" in verbose
        assert "secret" not in verbose
        assert "Exit status" not in verbose


class SlowTransfers(SimTransfers):
    def __init__(self):
        super().__init__(CapturedLog().logger, SimWorld())
        self.active = self.peak = 0

    @asynccontextmanager
    async def fetch(self, source, logger):
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            await asyncio.sleep(10)
            if "missing" in source.url:
                raise TransferError("Download failed: Status code 404")
            async with super().fetch(source, logger) as fetched:
                yield fetched
        finally:
            self.active -= 1

    fetch_directory = fetch


async def test_downloads_and_cached_dependencies_share_one_limiter():
    transfers = SlowTransfers()
    async with simulated_cell(transfers=transfers, max_concurrent_downloads=2) as cell:
        await cell.run(task("t", parallel(*[download("http://blobs/a")] * 5)))
        assert transfers.peak == 2
        started_s = monotonic_s()
        dependencies = [{"from": "http://blobs/a", "to": f"/tmp/{n}"} for n in range(3)]
        await cell.post(task("u", sim(), cached_dependencies=dependencies))
        await cell.run(task("v", parallel(*[download("http://blobs/a")] * 2)))
        assert monotonic_s() - started_s == pytest.approx(30, abs=1)


async def test_a_stopped_download_returns_at_once_and_frees_its_slot():
    async with simulated_cell(transfers=SlowTransfers(), max_concurrent_downloads=1) as cell:
        started_s = monotonic_s()
        stopped = try_(timeout(1000, parallel(*[download("http://blobs/a")] * 2)))
        record = await cell.run(task("t", serial(stopped, download("http://blobs/a"))))
        assert not record.failed
        assert monotonic_s() - started_s == pytest.approx(11, abs=0.3)


async def test_a_failed_cached_dependency_rejects_a_task_until_the_fourth_time():
    item = task("t", sim(), cached_dependencies=[{"from": "http://blobs/missing", "to": "/tmp/d"}])
    async with simulated_cell(transfers=SlowTransfers()) as cell:
        history = []
        for _ in range(4):
            await cell.post(item)
            await cell.empty()
            history.append((cell.bbs.tasks["t"].state, cell.bbs.tasks["t"].rejection_count))
        assert history == [("Pending", 1), ("Pending", 2), ("Pending", 3), ("Completed", 4)]
        assert cell.bbs.tasks["t"].failure_reason == "failed to download cached artifacts"


async def test_an_lrp_runs_once_the_last_of_its_serial_steps_has_started():
    async with simulated_cell() as cell:
        started_s = monotonic_s()
        await cell.post(lrp("p", serial(sim(after="3s"), sim()), setup=sim(after="2s")))
        await cell.lrp_is("p", "RUNNING")
        assert monotonic_s() - started_s == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ({"action": sim(after="1s")}, ""),
        ({"setup": sim(3)}, exited(3, "LOG")),
        ({"sidecars": [{"action": sim(5, after="1s")}]}, exited(5, "LOG")),
        ({"action": sim(2, after="9s"), "monitor": sim()}, exited(2, "LOG")),
        (
            {"monitor": sim(1, says="not yet"), "start_timeout_ms": 3000},
            "Instance never healthy after 4.1s: ",
        ),
        (
            {"monitor": parallel(sim(1, says=" not yet\n"), sim()), "start_timeout_ms": 1},
            "Instance never healthy after 2.05s: not yet",
        ),
        (
            {"monitor": timeout(100, FOREVER), "start_timeout_ms": 1},
            "Instance never healthy after 2.1s: exceeded 100ms timeout",
        ),
    ],
)
async def test_an_lrp_crashes_with_diegos_reason(definition, reason):
    async with simulated_cell() as cell:
        await cell.post(lrp("p", **{"action": sim(), **definition}))
        actual = await cell.lrp_is("p", "CRASHED")
        assert (actual.crash_reason, actual.crash_count) == (reason, 1)


@pytest.mark.parametrize("rest", [{"monitor": sim()}, {"sidecars": [{"action": sim()}]}])
async def test_an_action_that_exits_zero_leaves_its_companions_running(rest):
    async with simulated_cell() as cell:
        await cell.post(lrp("p", sim(after="1s"), **rest))
        await asyncio.sleep(100)
        assert cell.bbs.actuals["p"][0].state == "RUNNING"


async def test_a_healthy_instance_is_checked_at_the_slower_interval():
    async with simulated_cell() as cell:
        await cell.post(lrp("p", sim(), monitor=sim()))
        await asyncio.sleep(2 + 3 * 30 + 1)
        assert len(cell.log.find("monitor-run.run-step.process-exit")) == 4


async def test_time_queued_for_a_check_does_not_count_against_the_start_timeout():
    async with simulated_cell(healthcheck_work_pool_size=1) as cell:
        await cell.post(lrp("hog", sim(), monitor=sim(after="60s")))
        await asyncio.sleep(1)
        await cell.post(lrp("p", sim(), monitor=sim(1), start_timeout_ms=5000))
        actual = await cell.lrp_is("p", "CRASHED")
        assert actual.crash_reason == "Instance never healthy after 6.15s: "


async def test_the_post_setup_hook_runs_only_after_a_setup():
    async with simulated_cell(post_setup_hook="/bin/hook 'a b'", post_setup_user="root") as cell:
        await cell.run(task("t", sim()))
        assert not cell.log.find("node-run.run-step.running")
        await cell.post(lrp("p", sim(), setup=sim()))
        await cell.lrp_is("p", "RUNNING")
        assert len(cell.log.find("node-run.run-step.process-exit")) == 1
