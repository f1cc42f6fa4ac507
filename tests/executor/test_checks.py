"""The four phases of a `check_definition`, on the simulator and in virtual time."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from rep.backends.protocol import BackendError, BackendUnavailableError
from rep.base.clock import monotonic_s
from rep.cell import run_request
from rep.model.auction import LRPItem
from rep.model.definitions import Check, CheckDefinition, DesiredLRP, TCPCheck
from rep.model.validation import InvalidDefinitionError
from tests.support.simulated import simulated_cell
from tests.support.work import env, lrp, sim

pytestmark = pytest.mark.looptime

LIVE, READY = 8080, 8081


def tcp(port=LIVE, **fields):
    return {"tcp_check": {"port": port, **fields}}


def checked(*checks, ready=(), guid="web", **fields):
    definition = {"checks": checks, "readiness_checks": ready}
    return lrp(guid, sim(), check_definition=definition, **fields)


@asynccontextmanager
async def probed_cell(answer, **settings):
    """`answer(port, age_s)` passes a probe, fails it, raises, or with "hang" times it out.

    `cell.probes` has the ports and the ages of the containers that were probed.
    """
    async with simulated_cell(**settings) as cell:
        create, cell.probes = cell.backend.create, []

        async def create_scripted(spec):
            async def probe(probe):
                age_s = round(monotonic_s() - container.created_at_s, 2)
                cell.probes.append((probe.port, age_s))
                if (said := answer(probe.port, age_s)) == "hang":
                    await asyncio.sleep(probe.timeout_s)
                    return f"late {probe.timeout_s}"
                return None if said else "no"

            container = await create(spec)
            return Scripted(container, probe)

        cell.backend.create = create_scripted
        yield cell


class Scripted:
    def __init__(self, container, probe):
        self._container, self.probe = container, probe

    def __getattr__(self, name):
        return getattr(self._container, name)


def ages(cell, port=LIVE):
    return [age_s for probed, age_s in cell.probes if probed == port]


def timed_out(after, attempts, cause):
    return (
        f"Instance never healthy after {after}: Timed out after {after} ({attempts} attempts) "
        f"waiting for startup check to succeed: {cause}"
    )


@pytest.mark.parametrize(("interval_ms", "liveness"), [(0, [4, 34]), (7000, [4, 11, 18])])
async def test_startup_ticks_and_one_liveness_failure_is_a_crash(interval_ms, liveness):
    async with probed_cell(lambda _, age_s: 3 < age_s < 15) as cell:
        await cell.post(checked(tcp(interval_ms=interval_ms), monitor=sim(1)))
        assert (await cell.lrp_is("web", "RUNNING")).routable.routable
        assert ages(cell) == [0, 2, 4, 4]
        reason = (await cell.lrp_is("web", "CRASHED")).crash_reason
        assert reason == "Instance became unhealthy: Liveness check unsuccessful: no"
        assert ages(cell) == [0, 2, 4, *liveness]
        assert (
            "Starting health monitoring of container\nContainer became healthy\n"
            "Liveness check unsuccessful: no\nContainer became unhealthy\n"
        ) in await cell.output("web", verbose=True)
        assert cell.log.find("node-run.health-check-step.transitioned-to-unhealthy")
        assert len(cell.log.find("run-step.running")) == 1


@pytest.mark.parametrize(
    ("answer", "timeout_ms", "probed", "cause"),
    [
        (False, 0, [0, 2, 4], "no"),
        ("hang", 0, [0, 2, 4], "late 1.0"),
        ("hang", 3000, [0, 3], "late 3.0"),
        ("hang", 60_000, [0], "late 5.0"),
    ],
)
async def test_the_start_timeout_is_a_hard_deadline(answer, timeout_ms, probed, cause):
    async with probed_cell(lambda *_: answer) as cell:
        await cell.post(checked(tcp(connect_timeout_ms=timeout_ms), start_timeout_ms=5000))
        reason = (await cell.lrp_is("web", "CRASHED")).crash_reason
        assert (reason, ages(cell)) == (timed_out("5s", len(probed), cause), probed)


async def test_a_pushed_app_is_probed_often_at_first():
    async with probed_cell(lambda _, age_s: age_s > 20) as cell:
        await cell.post(checked(tcp(), network={"properties": {"rep.app": "web"}}))
        await cell.lrp_is("web", "RUNNING")
        probed = ages(cell)
        assert probed[:4] == [0, 0.05, 0.11, 0.19]
        assert probed[-2] - probed[-3] == pytest.approx(2, abs=0.02)
        assert len(probed) < 30


async def test_every_check_must_pass_once_and_any_may_fail():
    async with probed_cell(lambda port, age_s: port == LIVE or 5 < age_s < 20) as cell:
        await cell.post(checked(tcp(), tcp(9090)))
        await cell.lrp_is("web", "RUNNING")
        assert ages(cell) == [0, 6]
        await cell.lrp_is("web", "CRASHED")
        assert ages(cell, 9090) == [0, 2, 4, 6, 6, 36]


async def test_readiness_flips_routable_and_is_never_a_crash():
    def answer(port, age_s):
        return port == LIVE or 3 < age_s < 10 or age_s > 101

    async with probed_cell(answer) as cell:
        ready = [tcp(READY, interval_ms=5000)]
        await cell.post(checked(tcp(), ready=ready, start_timeout_ms=1000))
        await cell.lrp_is("web", "RUNNING")
        for routable, age_s in ((False, 0), (True, 4), (False, 14), (True, 102)):
            await cell.until(
                lambda: cell.bbs.actuals["web"][0].routable.routable == routable  # noqa: B023
            )
            assert ages(cell, READY)[-1] == age_s
        assert ages(cell, READY)[:8] == [0, 2, 4, 4, 9, 14, 14, 16]
        assert cell.bbs.actuals["web"][0].crash_count == 0
        assert len(cell.log.find("node-run.transitioned-to-ready")) == 2
        assert "marked not ready" in await cell.output("web", verbose=True)


async def test_readiness_before_startup_does_not_start_the_instance():
    async with probed_cell(lambda port, age_s: port == READY or age_s > 9) as cell:
        await cell.post(checked(tcp(), ready=[tcp(READY)]))
        assert (await cell.lrp_is("web", "RUNNING")).routable.routable
        assert ages(cell)[-1] == 10


async def test_an_app_that_fails_every_other_probe_is_not_hammered():
    async with probed_cell(lambda *_: len(cell.probes) % 2 and len(cell.probes) < 50) as cell:
        await cell.post(checked(ready=[tcp(READY)]))
        await cell.until(lambda: len(cell.probes) >= 6)
        assert ages(cell, READY) == [0, 0, 2, 2, 4, 4]


async def test_a_hundred_slow_starters_crash_none_of_their_neighbours():
    def answer(port, age_s):
        return port == LIVE or age_s > 60 or "hang"

    settings = {"healthcheck_work_pool_size": 1, "memory_mb": "16384"}
    async with probed_cell(answer, **settings) as cell:
        healthy = tcp(connect_timeout_ms=500, interval_ms=1000)
        await cell.post(*(checked(healthy, guid=f"old-{i}") for i in range(20)))
        slow = tcp(9090, connect_timeout_ms=500)
        await cell.post(
            *(checked(slow, guid=f"new-{i}", start_timeout_ms=9000) for i in range(100))
        )
        await asyncio.sleep(180)
        assert [each[0].state for each in cell.bbs.actuals.values()] == ["RUNNING"] * 120


async def test_an_engine_outage_is_no_failure_but_a_broken_probe_is():
    def answer(_, age_s):
        if age_s < 20 or 40 < age_s < 100:
            raise BackendUnavailableError("away")
        if age_s >= 100:
            raise BackendError("cannot fork")
        return True

    async with probed_cell(answer) as cell:
        await cell.post(checked(tcp(), start_timeout_ms=3000))
        reason = (await cell.lrp_is("web", "CRASHED")).crash_reason
        assert reason.endswith("unsuccessful: failed to run the check: cannot fork")


@pytest.mark.parametrize("answer", [True, False, "hang"])
async def test_a_stop_interrupts_the_checks_and_is_no_crash(answer):
    async with probed_cell(lambda *_: answer) as cell:
        await cell.post(checked(tcp(connect_timeout_ms=900_000), ready=[tcp(READY)]))
        await cell.until(lambda: cell.probes)
        asked_s = monotonic_s()
        (container,) = cell.executor.containers()
        cell.stop(container.guid)
        await cell.empty()
        assert monotonic_s() - asked_s < 0.5
        assert container.failure_reason == ""


async def test_sim_fail_for_fails_probes_with_diegos_text():
    async with simulated_cell() as cell:
        check = {"http_check": {"port": LIVE}}
        slow = env(SIM_FAIL_FOR="5s")
        await cell.post(checked(check, env=slow, start_timeout_ms=3000))
        await cell.post(checked(check, env=slow, guid="patient"))
        refused = "failed to make HTTP request to '/' on port 8080: connection refused"
        assert (await cell.lrp_is("web", "CRASHED")).crash_reason == timed_out("3s", 2, refused)
        await cell.lrp_is("patient", "RUNNING")


async def test_switched_off_checks_are_named_and_the_monitor_applies():
    async with probed_cell(lambda *_: False, enable_declarative_healthcheck=False) as cell:
        await cell.post(checked(tcp(), ready=[tcp(READY)], monitor=sim()))
        assert (await cell.lrp_is("web", "RUNNING")).routable.routable
        assert cell.probes == []
        assert cell.log.find("monitor-step.transitioned-to-healthy")
        assert cell.log.find("unsupported-feature")[0]["data"]["feature"] == "check_definition"


@pytest.mark.parametrize("check", [{}, tcp(0), tcp(65536), tcp() | {"http_check": {"port": 1}}])
async def test_an_invalid_check_is_refused(check):
    async with simulated_cell() as cell:
        with pytest.raises(InvalidDefinitionError, match=r"check_definition.readiness_checks\[1\]"):
            await cell.post(checked(ready=[tcp(), check]))


def test_an_invalid_check_from_a_real_bbs_is_named_and_left_out():
    valid = Check(tcp_check=TCPCheck(port=LIVE))
    desired = DesiredLRP(check_definition=CheckDefinition(readiness_checks=(Check(), valid)))
    request = run_request.for_lrp(desired, LRPItem())
    assert request.checks.readiness_checks == (valid,)
    assert request.unsupported == ("check_definition.readiness_checks[0]",)
