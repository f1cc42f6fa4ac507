"""Faults that operators of Diego and of Docker agents have met, on a real engine."""

import asyncio
import os
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from unittest.mock import patch

import pytest

from tests.backends.workloads import box
from tests.support.agent import agent_process, running_agent
from tests.support.engine import containers_of, docker, leftovers
from tests.support.engine_proxy import EngineProxy
from tests.support.waiting import eventually
from tests.support.work import lrp, serial, sh, task

pytestmark = pytest.mark.docker

UNTIL_TOLD = "echo waiting; until [ -e /tmp/go ]; do usleep 20000; done"


@pytest.fixture
async def proxy():
    async with EngineProxy() as proxy:
        yield proxy


@pytest.fixture
def start(proxy, tmp_path):
    """Starts an agent behind the proxy. The test's own `docker` commands go past it."""

    @asynccontextmanager
    async def start(kind=running_agent, **settings):
        async with AsyncExitStack() as stack:
            with patch.dict(os.environ, DOCKER_HOST=proxy.url):
                agent = await stack.enter_async_context(kind("docker", tmp_path, **settings))
            yield agent

    return start


def container_of(agent, guid):
    (name,) = (name for name in containers_of(agent.cell_id) if name.endswith(guid))
    return name


def let_end(name):
    """Returns once the supervisor has the status."""
    docker("exec", name, "sh", "-c", "touch /tmp/go; until ls /.rep/run/*.end; do :; done")


async def kill(agent):
    agent.process.kill()
    await agent.process.wait()


async def state_is(agent, status):
    async def probe():
        return (await agent.request("GET", "/state"))[0] == status

    await eventually(probe)


async def test_capacity_stays_taken_until_a_removal_succeeds(start, proxy):
    """cloudfoundry/executor#76"""
    async with start(polling_interval="200ms") as agent:
        busy = proxy.inject("DELETE /containers", status=500, message="device or resource busy")
        assert not (await agent.run(task("t", sh("true"))))["failed"]
        await eventually(lambda: busy.hits >= 3)
        state = await agent.get("/state")
        assert state["TotalResources"]["MemoryMB"] - state["AvailableResources"]["MemoryMB"] == 64
        assert len(containers_of(agent.cell_id)) == 1
        busy.lift()
        await agent.empty()
        assert leftovers(agent.cell_id) == []


async def test_a_stray_that_cannot_be_removed_does_not_keep_the_cell_down(start, proxy):
    async with start() as agent:
        backend = agent.cell.executor.runtime.backend
        stray = await backend.create(box("stray"))
    busy = proxy.inject(f"DELETE /containers/{stray.id}", status=500, message="device is busy")
    async with start(cell_id=agent.cell_id, container_reap_interval="200ms") as agent:
        await state_is(agent, 200)
        assert agent.log.find("executor-left-stray-container")
        busy.lift()
        await eventually(lambda: not leftovers(agent.cell_id))


async def test_a_killed_agent_leaves_no_unstarted_container_and_loses_no_status(start, proxy):
    """cloudfoundry/executor#76 and moby/moby#45795"""
    async with start(agent_process, check_log=False) as agent:
        await agent.post(task("ending", sh(f"{UNTIL_TOLD}; echo unseen; exit 9")))
        await agent.printed("ending", "waiting")
        unstarted = proxy.inject("/containers/.*/start", hold=True, times=1)
        await agent.post(task("unstarted", sh("echo ran")))
        await eventually(lambda: unstarted.hits)
        await kill(agent)
    let_end(container_of(agent, "ending"))
    assert len(containers_of(agent.cell_id)) == 2

    async with start(agent_process, check_log=False, cell_id=agent.cell_id) as agent:
        assert (await agent.finished("ending"))["failure_reason"] == "LOG: Exited with status 9"
        assert not (await agent.finished("unstarted"))["failed"]
        assert await agent.output("ending") == "waiting\nunseen\n"
        assert await agent.output("unstarted") == "ran\n"
        await agent.empty()
        assert leftovers(agent.cell_id) == []


async def test_a_create_that_outlasts_its_caller_runs_once_and_leaves_nothing(start, proxy):
    """hashicorp/nomad#11178"""
    async with start(docker_timeout="4s") as agent:
        unanswered = proxy.inject("/containers/create.*-answer", stall_after=-1, times=1)
        late = proxy.inject("/containers/create.*-request", hold=True, times=1)
        guids = "late-answer", "late-request"
        await asyncio.gather(*(agent.run(task(guid, sh("echo ran"))) for guid in guids))
        await agent.empty()
        assert [await agent.output(guid) for guid in guids] == ["ran\n", "ran\n"]
        assert (unanswered.hits, late.hits) == (1, 1)

        removals = proxy.count("DELETE /containers")
        late.lift()
        await eventually(lambda: proxy.count("DELETE /containers") > removals)
        await eventually(lambda: not leftovers(agent.cell_id))


@pytest.mark.parametrize("outage", ["cut", "frozen"])
async def test_an_outage_harms_no_workload(start, proxy, outage):
    """hashicorp/nomad#1859"""
    brisk = ("healthy_monitoring_interval", "unhealthy_monitoring_interval", "polling_interval")
    async with start(container_reap_interval="200ms", **dict.fromkeys(brisk, "200ms")) as agent:
        web = lrp("web", sh("echo started; exec sleep 600"), monitor=sh("true"))
        await agent.post(web, task("t", sh(f"{UNTIL_TOLD}; exit 9")))
        before = await agent.lrp_is("web", "RUNNING")
        await agent.printed("t", "waiting")

        await proxy.cut() if outage == "cut" else proxy.freeze()
        await state_is(agent, 503)
        let_end(container_of(agent, "t"))
        await agent.post(task("meanwhile", sh("true")))
        proxy.restore()
        await state_is(agent, 200)

        assert (await agent.finished("t"))["failure_reason"] == "LOG: Exited with status 9"
        assert not (await agent.finished("meanwhile"))["failed"]
        assert len(agent.log.find("succeeded-completing-task")) == 2
        assert (await agent.get("/api/lrps/web"))["actual"] == [before]
        assert await agent.output("web") == "started\n"


async def test_only_the_kernel_says_what_ran_out_of_memory(start, proxy):
    """hashicorp/nomad#13119 and #12735"""
    proxy.inject("/events", stall_after=0)
    async with start(graceful_shutdown_interval="100ms") as agent:
        await agent.post(task("deaf", sh(f"trap '' TERM; {UNTIL_TOLD}")))
        hog = await agent.run(task("hog", sh("exec dd if=/dev/zero of=/dev/null bs=200M count=1")))
        assert hog["failure_reason"] == "LOG: Exited with status 137 (out of memory)"
        await agent.printed("deaf", "waiting")
        await agent.cancel("deaf")
        await agent.empty()
        said = await agent.output("deaf", "verbose=1")
        assert "Exit status 137 (exceeded 100ms graceful shutdown interval)\n" in said


async def test_output_that_arrives_with_the_headers_is_kept(start, proxy):
    """docker/docker-py#3332"""

    def lines(first):
        steps = [sh(f"echo {n} | tee -a /tmp/result") for n in range(first, first + 50)]
        return task(f"t{first}", serial(*steps), result_file="/tmp/result")

    async with start() as agent:
        joined = proxy.inject("/attach.*stdout|/exec/.*/start", coalesce=True)
        records = await asyncio.gather(*(agent.run(lines(n)) for n in range(0, 200, 50)))
        outputs = [await agent.output(record["task_guid"]) for record in records]
        expected = "".join(f"{n}\n" for n in range(200))
        assert "".join(outputs) == "".join(record["result"] for record in records) == expected
        assert joined.hits >= 8


async def test_what_never_ran_is_told_from_what_ran_and_failed(start):
    """moby/moby#45795 and NVIDIA/container-canary#48"""
    checks = {"checks": [{"tcp_check": {"port": 8080, "connect_timeout_ms": 30_000}}]}
    mute = partial(lrp, ports=[8080], check_definition=checks, start_timeout_ms=1000)
    async with start() as agent:
        await agent.post(mute("mute", sh("exec sleep 600")))
        missing, exiting = await asyncio.gather(
            agent.run(task("missing", {"run": {"path": "/absent", "user": "vcap"}})),
            agent.run(task("exiting", sh("exit 126"))),
        )
        assert missing["failure_reason"] == 'exec: "/absent": no such file or directory'
        assert exiting["failure_reason"] == "LOG: Exited with status 126"
        reason = (await agent.lrp_is("mute", "RUNNING", "CRASHED"))["crash_reason"]
        assert "Timed out after 1s" in reason
        assert not agent.log.find("bbs-start-actual-lrp")
