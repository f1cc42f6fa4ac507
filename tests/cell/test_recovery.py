"""What a restarted cell makes of what it finds, on the simulator, in virtual time."""

import asyncio
from unittest.mock import patch

import pytest

from rep.backends.protocol import ContainerNotFoundError, Signal
from rep.base.clock import monotonic_s
from rep.model.auction import LRPUpdate, Work
from rep.model.records import ActualLRPInstanceKey, ActualLRPKey, ActualLRPNetInfo, ActualLRPStart
from tests.support.restarts import FULL, ignore_term, restartable
from tests.support.waiting import eventually
from tests.support.work import (
    download,
    env,
    lrp,
    parallel,
    serial,
    sh,
    sim,
    task,
    timeout,
    try_,
    upload,
)

pytestmark = pytest.mark.looptime

both = pytest.mark.parametrize("joined", [False, True], ids=["embedded", "joined"])


def giving(result, *, after="10s"):
    return sh("", env=env(SIM_RESULT=result, SIM_DURATION=after))


@both
async def test_an_instance_keeps_its_container_process_ports_and_guid(joined):
    async with restartable(joined=joined) as host:
        await host.cell.post(lrp("p", sim(), ports=[8080], monitor=sim()))
        before, state = await host.cell.lrp_is("p", "RUNNING"), host.cell.state()
        await asyncio.sleep(1)
        cell = await host.restart(after_s=5)
        assert cell.state() == state
        await asyncio.sleep(100)
        assert cell.bbs.actuals["p"][0] == before
        assert set(host.starts(before.instance_guid)) == {1}
        cell.stop(before.instance_guid)
        await cell.empty()
        assert not host.handles


@both
async def test_a_task_continues_from_its_step(joined):
    async with restartable(joined=joined) as host:
        action = serial(sim(after="10s"), sim(after="10s"), giving("done"))
        await host.cell.post(task("t", action, result_file="/tmp/r"))
        await asyncio.sleep(15)
        started_s = monotonic_s()
        record = await (await host.restart()).task_is("t", "Completed")
        assert (record.failed, record.result, host.starts("t")) == (False, "done", [1, 1, 1])
        assert round(monotonic_s() - started_s) == 15


@both
@pytest.mark.parametrize(
    ("action", "outcome"),
    [(giving("kept"), ("", "kept")), (sim(9, after="10s"), ("Exited with status 9", ""))],
)
async def test_a_task_that_ended_meanwhile_reports_what_happened(joined, action, outcome):
    async with restartable(joined=joined) as host:
        await host.cell.post(task("t", timeout(20_000, action), result_file="/tmp/r"))
        await asyncio.sleep(1)
        record = await (await host.restart(after_s=60)).task_is("t", "Completed")
        assert (record.failure_reason.rpartition(": ")[2], record.result) == outcome


@both
async def test_work_is_not_forgotten_once_it_is_accepted(joined):
    async with restartable(joined=joined) as host:
        assert await host.cell.post(task("t", sim()), lrp("p", sim())) == Work()
        cell = await host.restart(after_s=600)
        assert not (await cell.task_is("t", "Completed")).failed
        await cell.lrp_is("p", "RUNNING")


async def test_a_time_out_keeps_its_deadline():
    async with restartable() as host:
        started_s = monotonic_s()
        await host.cell.post(task("t", timeout(60_000, sim(hold=True))))
        await asyncio.sleep(20)
        record = await (await host.restart(after_s=20)).task_is("t", "Completed")
        assert record.failure_reason == "exceeded 1m0s timeout"
        assert round(monotonic_s() - started_s) == 60


async def test_a_start_timeout_keeps_its_deadline():
    async with restartable() as host:
        started_s = monotonic_s()
        await host.cell.post(lrp("p", sim(), monitor=sim(1), start_timeout_ms=60_000))
        await asyncio.sleep(20)
        actual = await (await host.restart(after_s=20)).lrp_is("p", "CRASHED")
        assert actual.crash_reason.startswith("Instance never healthy after 1m0")
        assert 60 <= monotonic_s() - started_s < 62


async def test_a_stop_keeps_its_deadline_and_terminates_only_once():
    async with restartable() as host:
        await host.cell.post(lrp("p", sim()))
        guid = (await host.cell.lrp_is("p", "RUNNING")).instance_guid
        signals, now_s = ignore_term(host, guid), round(monotonic_s())
        host.cell.stop(guid)
        await asyncio.sleep(3)
        cell = await host.restart(after_s=3)
        await cell.empty()
        assert signals == [(Signal.TERM, now_s), (Signal.KILL, now_s + 10)]
        assert not cell.bbs.actuals.get("p")


async def test_a_cancel_and_an_update_that_were_answered_hold():
    async with restartable() as host:
        await host.cell.post(task("t", serial(sim(hold=True), sim())), lrp("p", sim()))
        guid = (await host.cell.lrp_is("p", "RUNNING")).instance_guid
        await asyncio.sleep(1)
        ignore_term(host, "t")
        host.cell.cancel("t")
        host.cell.update(guid, LRPUpdate(metric_tags={"a": "b"}))
        await host.cell.cell.commit()
        cell = await host.restart()
        await cell.until(lambda: host.handles == {guid})
        assert (cell.bbs.tasks["t"].failure_reason, host.starts("t")) == ("task was cancelled", [1])
        assert cell.executor.find(guid).metric_tags == {"a": "b"}


async def test_containers_are_taken_back_even_if_the_cell_has_shrunk():
    async with restartable(memory_mb="256") as host:
        await host.cell.post(*(lrp("p", sim(), index=n) for n in range(3)))
        await host.cell.lrp_is("p", "RUNNING", index=2)
        host.settings["memory_mb"] = "128"
        cell = await host.restart()
        assert len(cell.state().lrps) == 3
        assert (await cell.post(task("t", sim()))).tasks


async def test_a_lost_reply_to_start_task_runs_the_task_once():
    async with restartable(joined=True) as host:
        await asyncio.sleep(1)  # Or the first sync would settle it.
        host.link.lose_reply_to.add("start_task")
        await host.cell.post(task("t", sim()))
        await host.cell.task_is("t", "Running")
        assert host.cell.executor.find("t").state == "reserved"
        cell = await host.restart()
        assert not (await cell.task_is("t", "Completed")).failed
        assert cell.log.find("task-already-started")
        assert host.starts("t") == [1]


@pytest.mark.parametrize(
    ("call", "definition"), [("complete_task", {}), ("reject_task", {"privileged": True})]
)
async def test_an_outcome_whose_reply_was_lost_is_not_sent_again(call, definition):
    async with restartable(joined=True) as host:
        host.link.lose_reply_to.add(call)
        await host.cell.post(task("t", sim(), **definition))
        await host.cell.until(lambda: not host.link.lose_reply_to)
        cell = await host.restart()
        await cell.empty()
        assert host.link.calls.count(call) == 1
        assert cell.log.find("task-outcome-not-awaited")


@pytest.mark.parametrize("end", ["kill", "terminate"])
async def test_an_outcome_waits_for_the_bbs_even_without_its_container(end):
    async with restartable(joined=True) as host:
        await host.cell.post(task("t", giving("kept"), result_file="/tmp/r"))
        await asyncio.sleep(1)
        host.link.away = True
        await asyncio.sleep(100)
        await getattr(host, end)()
        await host.cell.backend.destroy("t")
        host.link.away = False
        record = await (await host.start()).task_is("t", "Completed")
        assert (record.failed, record.result) == (False, "kept")


async def test_no_new_step_starts_until_the_bbs_has_given_its_verdict():
    async with restartable(joined=True) as host:
        action = serial(sim(after="10s"), sim())
        await host.cell.post(task("lost", action), task("kept", action))
        await asyncio.sleep(5)
        await host.kill()
        await host.records.complete_task("lost", "cell-1", failure_reason="cell disappeared")
        host.link.away = True
        cell = await host.start()
        await asyncio.sleep(300)
        assert (host.starts("lost"), host.starts("kept")) == ([1], [1])
        host.link.away = False
        await cell.empty()
        assert (host.starts("lost"), host.starts("kept")) == ([1], [1, 1])
        assert cell.bbs.tasks["lost"].failure_reason == "cell disappeared"
        assert not cell.bbs.tasks["kept"].failed


@pytest.mark.parametrize("setup", ["10s", "1ms"])
async def test_an_instance_that_was_replaced_meanwhile_is_stopped(setup):
    async with restartable(joined=True) as host:
        await host.cell.post(lrp("p", sim(), setup=sim(after=setup)))
        await asyncio.sleep(5)
        actual = host.records.actuals["p"][0]
        started = host.starts(actual.instance_guid)
        await host.kill()
        key, other = ActualLRPKey("p", 0, "tests"), ActualLRPInstanceKey("new", "cell-2")
        await host.records.remove_actual_lrp(key, actual.instance_key)
        await host.records.start_actual_lrp(key, other, ActualLRPStart(net_info=ActualLRPNetInfo()))
        await asyncio.sleep(60)
        await (await host.start()).empty()
        assert host.starts(actual.instance_guid) == started
        assert host.records.actuals["p"][0].cell_id == "cell-2"


@both
async def test_after_a_reboot_statuses_are_salvaged_and_nothing_is_restarted(joined):
    async with restartable(joined=joined) as host:
        await host.cell.post(
            task("ended", giving("kept"), result_file="/tmp/r"),
            task("between", serial(sim(after="10s"), sim())),
            task("running", sim(hold=True)),
            lrp("p", sim()),
        )
        await asyncio.sleep(5)
        await host.kill()
        await asyncio.sleep(60)
        host.machine.reboot()
        cell = await host.start()
        await cell.empty()
        assert {guid: (t.failure_reason, t.result) for guid, t in cell.bbs.tasks.items()} == {
            "ended": ("", "kept"),
            "between": ("missing garden container", ""),
            "running": ("missing garden container", ""),
        }
        assert cell.bbs.actuals["p"][0].crash_reason == "missing garden container"
        assert set(host.started.values()) == {1}
        assert not host.handles


async def test_an_outage_is_nobodys_fault():
    async with restartable() as host:
        cell = host.cell
        await cell.post(task("ends", sim(9, after="10s")), lrp("old", sim(), monitor=sim()))
        old = await cell.lrp_is("old", "RUNNING")
        host.machine.set_outage("the engine is away")
        await cell.post(task("new", sim()), lrp("p", sim(), monitor=sim(), start_timeout_ms=5000))
        await asyncio.sleep(600)
        assert not cell.cell.health.healthy
        host.machine.set_outage("")
        assert (await cell.task_is("ends", "Completed")).failure_reason.endswith("status 9")
        assert not (await cell.task_is("new", "Completed")).failed
        assert (await cell.lrp_is("p", "RUNNING")).crash_count == 0
        await cell.until(lambda: cell.cell.health.healthy)
        assert cell.bbs.actuals["old"][0] == old


@both
async def test_sigterm_stops_containers_unless_they_are_to_be_kept(joined):
    async with restartable(joined=joined, keep_containers_on_exit=True) as host:
        await host.cell.post(lrp("p", sim()), task("t", sim(hold=True)))
        before = await host.cell.lrp_is("p", "RUNNING")
        await host.terminate()
        host.settings["keep_containers_on_exit"] = False
        cell = await host.start()
        await asyncio.sleep(100)
        assert (cell.bbs.actuals["p"][0], cell.bbs.tasks["t"].state) == (before, "Running")
        await host.terminate()
        assert not host.handles
        assert (await (await host.start()).task_is("t", "Completed")).failed


async def test_on_a_full_disk_new_work_is_refused_and_accepted_work_waits():
    async with restartable() as host:
        cell = host.cell
        await cell.post(task("old", serial(sim(after="10s"), giving("kept")), result_file="/r"))
        await asyncio.sleep(1)
        host.store.full = True
        refused = await cell.post(task("new", sim()), lrp("p", sim()))
        assert (len(refused.tasks), len(refused.lrps)) == (1, 1)
        assert cell.standalone.plane.work.verdicts[-1].reason == FULL
        await asyncio.sleep(100)
        assert (host.handles, host.starts("old")) == ({"old"}, [1])
        cell = await host.restart()
        assert (await cell.task_is("old", "Completed")).result == "kept"
        await cell.empty()
        assert host.starts("old") == [1, 1]
        assert not host.starts("new")


async def test_sigterm_keeps_a_result_that_is_slow_to_read(monkeypatch):
    async with restartable() as host:
        await host.cell.post(task("t", giving("kept"), result_file="/tmp/r"))
        await asyncio.sleep(1)
        kind = type(host.container("t"))
        read = kind.read

        async def slowly(self, *args, **kwargs):
            await asyncio.sleep(5)
            return await read(self, *args, **kwargs)

        monkeypatch.setattr(kind, "read", slowly)
        await asyncio.sleep(10)
        await host.terminate()
        assert not host.handles
        record = await (await host.start()).task_is("t", "Completed")
        assert (record.failure_reason, record.result) == ("", "kept")


async def test_sigterm_keeps_the_result_of_a_task_that_ends_during_the_last_reports():
    async with restartable(joined=True) as host:
        late = task("late", giving("kept", after="11s"), result_file="/tmp/r")
        await host.cell.post(task("early", sim(after="9s")), late)
        await asyncio.sleep(1)
        host.link.delay_s = 60
        await asyncio.sleep(9)
        await host.terminate()
        host.link.delay_s = 0
        record = await (await host.start()).task_is("late", "Completed")
        assert (record.failure_reason, record.result) == ("", "kept")


async def test_sigterm_leaves_work_that_has_no_container_yet_for_the_next_start():
    async with restartable(create_work_pool_size=1) as host:
        guids = [f"t{n}" for n in range(20)]
        await host.cell.post(*(task(guid, sim(after="1m", says=guid)) for guid in guids))
        await host.cell.until(lambda: host.starts("t0"))
        await host.terminate()
        assert not host.handles
        begun = [guid for guid in guids if host.starts(guid)]
        assert 0 < len(begun) < 10
        cell = await host.start()
        for guid in guids[len(begun) + 1 :]:
            assert not (await cell.task_is(guid, "Completed")).failed
            assert await cell.output(guid) == guid
        assert set(host.started.values()) == {1}


@pytest.mark.parametrize("restart", [False, True])
async def test_a_container_does_not_pass_for_a_later_task_with_its_guid(restart):
    async with restartable(joined=True) as host:
        await host.cell.post(task("t", giving("old", after="100s"), result_file="/tmp/r"))
        await asyncio.sleep(1)
        host.records.fail_task("t", "cell disappeared")
        host.records.desire_task(host.records.tasks["t"])
        cell = await host.restart() if restart else host.cell
        await cell.empty()
        assert (cell.bbs.tasks["t"].state, cell.bbs.tasks["t"].result) == ("Pending", "")


@pytest.mark.parametrize(
    "action",
    [
        try_(sim(hold=True)),
        parallel(sim(hold=True), sim(hold=True)),
        serial(sim(after="10s"), try_(download("http://blobs.test/x"))),
        serial(sim(after="10s"), try_(upload("/x", "http://blobs.test/x"))),
    ],
    ids=["try", "parallel", "download", "upload"],
)
async def test_no_action_hides_the_loss_of_its_container(action):
    async with restartable() as host:
        await host.cell.post(task("t", action))
        await asyncio.sleep(5)
        await host.kill()
        await asyncio.sleep(60)
        host.machine.reboot()
        record = await (await host.start()).task_is("t", "Completed")
        assert record.failure_reason == "missing garden container"


async def test_output_resumes_with_no_repeat():
    async with restartable() as host:
        await host.cell.post(task("t", sim(after="10s", says="once")))
        await host.cell.until(lambda: host.starts("t"))
        await asyncio.sleep(1)
        assert await host.cell.output("t") == "once"
        cell = await host.restart()
        await cell.task_is("t", "Completed")
        assert await cell.output("t") == "once"


async def test_a_download_that_had_finished_is_not_repeated():
    async with restartable() as host:
        await host.cell.post(task("t", serial(download("http://blobs.test/x"), sim(after="10s"))))
        await asyncio.sleep(5)
        assert host.cell.log.find("stream-in-complete")
        cell = await host.restart()
        assert not (await cell.task_is("t", "Completed")).failed
        assert not cell.log.find("stream-in-complete")


async def test_no_container_is_created_until_the_bbs_has_given_its_verdict():
    async with restartable(joined=True) as host:
        host.machine.set_outage("the engine is away")
        await host.cell.post(task("t", sim()))
        await asyncio.sleep(1)
        host.machine.set_outage("")
        host.link.away = True
        cell = await host.restart()
        await asyncio.sleep(100)
        assert not host.handles
        host.link.away = False
        assert not (await cell.task_is("t", "Completed")).failed


async def test_a_step_that_was_recorded_but_never_started_waits_for_the_verdict_too(monkeypatch):
    async with restartable(joined=True) as host:
        await host.cell.post(task("t", serial(sim(after="10s"), sim())))
        await asyncio.sleep(5)
        with monkeypatch.context() as patch:
            patch.setattr(type(host.container("t")), "run", lambda *_: asyncio.sleep(3600))
            await asyncio.sleep(10)
            await host.kill()
        host.link.away = True
        cell = await host.start()
        await asyncio.sleep(100)
        assert host.starts("t") == [1]
        host.link.away = False
        assert not (await cell.task_is("t", "Completed")).failed
        assert host.starts("t") == [1, 1]


async def test_a_verdict_of_the_cells_own_holds():
    async with restartable() as host:
        await host.cell.post(task("t", sim(hold=True)))
        await asyncio.sleep(1)
        host.cell.executor.fail(host.cell.executor.find("t"), "disk quota exceeded")
        host.store.flush()
        host.store.dead = True
        host.machine.set_outage("the engine is away")
        await host.kill()
        host.machine.set_outage("")
        record = await (await host.start()).task_is("t", "Completed")
        assert record.failure_reason == "disk quota exceeded"


async def test_a_crash_reason_is_on_disk_before_its_container_goes():
    async with restartable() as host:
        await host.cell.post(lrp("p", sim(9, after="10s")))
        await host.cell.lrp_is("p", "RUNNING")
        await host.cell.until(lambda: not host.handles)
        actual = await (await host.restart()).lrp_is("p", "CRASHED")
        assert actual.crash_reason.endswith("status 9")


async def test_a_stop_is_on_disk_before_its_signal():
    async with restartable() as host:
        await host.cell.post(lrp("p", sim()))
        guid = (await host.cell.lrp_is("p", "RUNNING")).instance_guid
        await asyncio.sleep(1)
        signals = ignore_term(host, guid)
        host.cell.stop(guid)
        await eventually(lambda: signals, interval_s=0.001)
        await (await host.restart()).empty()


async def test_no_sync_starts_a_reservation_while_the_last_outcomes_are_reported():
    async with restartable(joined=True) as host:
        await host.cell.post(task("ended", sim(after="5s")))
        await asyncio.sleep(1)
        host.link.away = True
        await host.cell.post(task("reserved", sim(after="60s")))
        await asyncio.sleep(10)
        host.link.away = False
        host.link.complete_task = lambda *_, **__: asyncio.Event().wait()
        asyncio.get_running_loop().call_later(0.5, host.cell.cell.bulker.sync_now)
        await host.terminate()
        del host.link.complete_task
        assert host.records.tasks["reserved"].state == "Pending"
        assert not (await (await host.start()).task_is("reserved", "Completed")).failed


async def test_a_lost_container_is_reported_though_try_swallowed_it_before_a_restart():
    async with restartable() as host:
        await host.cell.post(task("t", serial(sim(after="5s"), try_(sim()), sim(after="60s"))))
        await asyncio.sleep(1)
        container = await host.cell.executor.backend_container(host.cell.executor.find("t"))
        run = type(container).run
        with patch.object(type(container), "run", autospec=True) as lose_once:

            def lose(*_):
                lose_once.side_effect = run
                raise ContainerNotFoundError("t")

            lose_once.side_effect = lose
            await asyncio.sleep(10)
        record = await (await host.restart()).task_is("t", "Completed")
        assert record.failure_reason == "missing garden container"
