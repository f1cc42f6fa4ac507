"""Volumes and secrets in real containers, from the command line and through a kill."""

import asyncio
import base64
import json
import os
import subprocess

import pytest

from rep.agent.clean import clean
from rep.model.volumes import HOST, mount_table
from tests.cli.terminal import Terminal
from tests.support.agent import REP, agent_process, running_agent
from tests.support.cluster import cluster_process, running_cluster
from tests.support.engine import TOOLBOX, docker
from tests.support.logs import CapturedLog
from tests.support.volume_driver import needs_localdriver, open_driver, running_localdriver, share
from tests.support.work import lrp, sh, task

PROJECT = """
name: db
command: |
  echo start $MODE >>/data/log; trap 'sleep 0.3; echo stop >>/data/log; exit' TERM
  while sleep 0.1; do :; done
volumes: [data:/data, ./src:/src, ./conf:/etc/db.conf:ro]
env_file: .env
"""


def command_line(api):
    async def rep(command, *args, status=0):
        if command not in ("run", "exec"):
            terminal = Terminal(api.url)
            return (await asyncio.to_thread(terminal, command, *args, status=status)).output
        # These handle signals, which takes a main thread.
        pipes = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        argv = (*REP, command, "--api", api.url, *args)
        done = await asyncio.to_thread(subprocess.run, argv, **pipes)
        assert done.returncode == status, done.stdout
        return done.stdout

    return rep


@pytest.mark.docker
@pytest.mark.local_engine
async def test_data_outlives_a_kill_a_rollout_rm_and_down(tmp_path, monkeypatch):
    monkeypatch.setenv("REP_TOOLBOX_IMAGE", TOOLBOX)
    (project := tmp_path / "project").mkdir()
    (project / "src").mkdir()
    (project / "src").chmod(0o777)
    (project / "out").symlink_to(tmp_path)
    for name, text in {"rep.yml": PROJECT, ".env": "MODE=1", "conf": "tuned\n"}.items():
        (project / name).write_text(text)
    flags = ("--backend", "docker", "--cells", "2", "--allow-host-path", project)
    async with cluster_process(tmp_path, *flags) as api:
        rep = command_line(api)
        await rep("apply", project)
        api.process.kill()
        await api.process.wait()
    async with cluster_process(tmp_path, *flags) as api:
        rep = command_line(api)
        script = "cat /etc/db.conf; touch /src/made; touch /etc/db.conf 2>&1"
        printed = await rep("exec", "db", "--", "sh", "-c", script, status=1)
        assert printed == "tuned\ntouch: /etc/db.conf: Read-only file system\n"
        assert (project / "src/made").exists()
        refusal = await rep("run", "-v", f"{project}/out:/out:ro", "--", "true", status=125)
        assert f"`rep up --allow-host-path {tmp_path.resolve()}`" in refusal
        (project / ".env").write_text("MODE=2")
        await rep("apply", project)
        assert "in use by db" in await rep("volumes", "rm", "data", status=1)
        await rep("rm", "db")
    async with cluster_process(tmp_path, *flags) as api:
        rep = command_line(api)
        (volume,) = json.loads(await rep("volumes", "--json"))
        assert (volume["name"], volume["used_by"]) == ("data", [])
        log = await rep("run", "-v", "data:/d:ro", "--", "cat", "/d/log")
        assert log == "start 1\nstop\nstart 2\nstop\n"
        assert await rep("volumes", "rm", "data") == "data: removed\n"
    assert volume["engine_name"] not in await asyncio.to_thread(docker, "volume", "ls")


@pytest.mark.docker
@pytest.mark.local_engine
async def test_a_container_is_not_adopted_with_a_host_path_that_is_no_longer_allowed(tmp_path):
    def mounting(name):
        (tmp_path / name).mkdir()
        mounts = [mount_table(HOST, str(tmp_path / name), "/host", writable=False)]
        return task(name, sh("echo up; exec sleep 3600"), volume_mounts=mounts)

    def cell(allowed):
        settings = {"cell_id": cell_id, "allowed_host_paths": [str(allowed)]}
        return agent_process("docker", tmp_path, check_log=False, **settings)

    cell_id = f"test-{os.urandom(4).hex()}"
    async with cell(tmp_path) as agent:
        await agent.post(mounting("inside"), mounting("outside"))
        for name in ("inside", "outside"):
            await agent.printed(name, "up")
        agent.process.kill()
        await agent.process.wait()
    async with cell(tmp_path / "inside") as agent:
        assert "outside allowed_host_paths" in (await agent.finished("outside"))["failure_reason"]
        await agent.run(task("later", sh("true")))
        assert "inside" in [each["TaskGuid"] for each in (await agent.get("/state"))["Tasks"]]


async def test_clean_removes_secret_files_that_are_outside_the_state_dir(tmp_path):
    files = [{"path": "key", "content": "hunter2"}]
    async with agent_process(
        "process", tmp_path, volume_mounted_files=str(tmp_path / "f")
    ) as agent:
        await agent.post(task("t", sh("echo up; exec sleep 3600"), volume_mounted_files=files))
        await agent.printed("t", "up")
        agent.process.kill()
        await agent.process.wait()
    (kept,) = tmp_path.glob("f/**/key")
    await clean(tmp_path / "state", CapturedLog().logger)
    assert not kept.exists()


async def test_a_secret_reaches_its_container_and_is_shown_nowhere(backend, tmp_path):
    secret, file = tmp_path / "key", tmp_path / "rep.yml"
    file.write_text("name: web\ncommand: sleep 1000\nsecrets: {key: ./key}")
    read = 'base64 <"$CONTAINER_ROOT/run/secrets/key"'
    async with running_cluster(backend, state_dir=str(tmp_path / "state"), cells=1) as api:
        rep, shown, contents = command_line(api), [], []
        for _ in range(2):
            secret.write_bytes(b"hunter2\xff\0" + os.urandom(12))
            contents.append(base64.b64encode(secret.read_bytes()).decode())
            shown.append(await rep("apply", file, "--dry-run", "--json"))
            shown.append(await rep("apply", file, "--detach"))
            await api.settled("web")
            assert (await rep("exec", "web", "--", "sh", "-c", read)).strip() == contents[-1]
        assert "replacing its instances\n  secrets.key: changed\n" in shown[-1]
        for command in (
            "ps web --json",
            "explain web --json",
            "history web --json",
            f"plan {file} --json",
        ):
            shown.append(await rep(*command.split()))
        for path in (
            "/api/lrps",
            "/api/work",
            "/api/timeline/web",
            "/ui/workload?kind=lrp&guid=web",
        ):
            shown.append(json.dumps(await api.get(path)))
        if backend == "process":
            refusal = await rep("run", "-v", "data:/d", "--", "true", status=125)
            assert "the process backend has no volumes" in refusal
    shown += (log.read_text() for log in (tmp_path / "state/logs").glob("*.log"))
    assert [text for text in shown if any(s in text for s in ("hunter2", *contents))] == []


@pytest.mark.docker
@pytest.mark.local_engine
async def test_an_adopted_container_keeps_its_drivers_mount(tmp_path):
    async with open_driver(tmp_path) as driver:
        settings = {"cell_id": f"test-{os.urandom(4).hex()}", **driver.settings}
        writes = sh("trap 'echo kept >/data/last; exit' TERM; while sleep 0.1; do :; done")
        async with agent_process("docker", tmp_path, **settings) as agent:
            assert (await agent.get("/state"))["VolumeDrivers"] == ["dirs"]
            await agent.post(lrp("web", writes, volume_mounts=[share("v", config='{"uid":"1"}')]))
            actual = await agent.lrp_is("web", "RUNNING")
            agent.process.kill()
            await agent.process.wait()
        driver.counts["stale"] = 1
        async with agent_process("docker", tmp_path, check_log=False, **settings) as agent:
            assert (driver.counts, driver.options) == ({"v": 1}, {"v": {"uid": "1"}})
            await agent.stop(actual)
            await agent.empty()
    assert (driver.root / "v/last").read_text() == "kept\n"
    assert (driver.counts, driver.unmatched) == ({}, [])


@pytest.mark.docker
@pytest.mark.local_engine
@needs_localdriver
@pytest.mark.parametrize("unique", [False, True])
async def test_diegos_localdriver(tmp_path, unique):
    async with (
        running_localdriver(tmp_path, unique=unique) as settings,
        running_agent("docker", tmp_path, **settings) as agent,
    ):
        assert (await agent.get("/state"))["VolumeDrivers"] == ["localdriver"]
        for guid, mode, script in (("a", "rw", "echo 1 >f"), ("b", "r", "cat f && ! touch g")):
            mounts = [share("my_volume", mode=mode, driver="localdriver")]
            done = await agent.run(task(guid, sh(script, dir="/data"), volume_mounts=mounts))
            assert (done["failure_reason"], done["rejection_reason"]) == ("", "")
        assert (await agent.output("b")).startswith("1\n")
        await agent.empty()
        assert not list((tmp_path / "local/_mounts").iterdir())
