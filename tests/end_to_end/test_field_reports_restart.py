"""The engine itself restarts under a cell."""

import signal
from contextlib import asynccontextmanager

import pytest

from tests.end_to_end.test_field_reports import UNTIL_TOLD, state_is
from tests.support.agent import running_agent
from tests.support.engine_private import private_engine
from tests.support.engine_proxy import EngineProxy
from tests.support.work import lrp, serial, sh, task

pytestmark = pytest.mark.docker

TELL = "touch /tmp/go; until ls /.rep/run/*.end; do :; done"


@asynccontextmanager
async def cell_on(engine, directory, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine.url)
    async with EngineProxy() as proxy:
        monkeypatch.setenv("DOCKER_HOST", proxy.url)
        async with running_agent("docker", directory) as agent:
            yield agent, proxy


async def container_of(engine, guid):
    return (await engine.docker("ps", "-aq", f"--filter=label=rep.handle={guid}")).strip()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
async def test_statuses_are_salvaged_and_nothing_runs_again(tmp_path, monkeypatch, how):
    tasks = {
        "succeeded": sh(f"{UNTIL_TOLD}; echo unseen | tee /tmp/result"),
        "failed": sh(f"{UNTIL_TOLD}; exit 9"),
        "halfway": serial(sh(UNTIL_TOLD), sh("echo second")),
        "unfinished": sh(UNTIL_TOLD),
    }
    async with private_engine() as engine, cell_on(engine, tmp_path, monkeypatch) as (agent, proxy):
        items = (task(guid, action, result_file="/tmp/result") for guid, action in tasks.items())
        await agent.post(lrp("web", sh(UNTIL_TOLD)), *items)
        for guid in ("web", *tasks):
            await agent.printed(guid, "waiting")
        await proxy.cut()
        for guid in ("succeeded", "failed", "halfway"):
            await engine.docker("exec", await container_of(engine, guid), "sh", "-c", TELL)
        await engine.stop(how)
        await state_is(agent, 503)
        await engine.start()
        starts = proxy.count("/start")
        proxy.restore()

        records = [await agent.finished(guid) for guid in tasks]
        assert [(record["failure_reason"], record["result"]) for record in records] == [
            ("", "unseen\n"),
            ("LOG: Exited with status 9", ""),
            ("missing garden container", ""),
            ("missing garden container", ""),
        ]
        assert await agent.output("succeeded") == "waiting\nunseen\n"
        assert (await agent.lrp_is("web", "CRASHED"))["crash_reason"] == "missing garden container"
        await state_is(agent, 200)
        await agent.empty()
        assert proxy.count("/start") == starts
        assert await engine.docker("ps", "--all", "--quiet") == ""
        assert not (await agent.run(task("next", sh("true"))))["failed"]


async def test_with_live_restore_workloads_carry_on(tmp_path, monkeypatch):
    async with (
        private_engine(**{"live-restore": True}) as engine,
        cell_on(engine, tmp_path, monkeypatch) as (agent, _),
    ):
        await agent.post(task("t", serial(sh(UNTIL_TOLD), sh("echo second; exit 9"))))
        await agent.printed("t", "waiting")
        await engine.stop()
        await state_is(agent, 503)
        await engine.start()
        await engine.docker("exec", await container_of(engine, "t"), "touch", "/tmp/go")
        assert (await agent.finished("t"))["failure_reason"] == "LOG: Exited with status 9"
        assert await agent.output("t") == "waiting\nsecond\n"
