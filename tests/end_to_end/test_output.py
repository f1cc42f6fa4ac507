"""What users see of their workloads' output and stops, with `rep up` as a process."""

import asyncio
import json
import os
import signal
import subprocess

import pytest

from tests.end_to_end.test_up import config_file
from tests.support.agent import REP
from tests.support.cluster import cluster_process, desired_lrp
from tests.support.engine import containers_of, docker, ensure_image
from tests.support.work import sh

UNTIL_STOPPED = "echo up; while :; do sleep 0.05; done"


async def rep(api, *args):
    done = await asyncio.to_thread(
        subprocess.run,
        [*REP, *map(str, args)],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        env=os.environ | {"REP_API": api.url},
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.docker
async def test_rep_run_loses_nothing_while_the_cluster_is_frozen(tmp_path):
    size_bytes = 60_000_000
    script = f"""echo up >&2; until [ -e /tmp/go ]; do usleep 9000; done
        yes | head -c {size_bytes}"""
    async with cluster_process(tmp_path, *config_file(tmp_path, "docker", 1)) as api:
        with (tmp_path / "out").open("wb") as out:
            run = await asyncio.create_subprocess_exec(
                *(*REP, "run", "-m", "64M", "--api", api.url, "--", script),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=subprocess.PIPE,
            )
        assert await run.stderr.readline() == b"up\n"
        (container,) = containers_of(*api.ready["rep_urls"])
        api.process.send_signal(signal.SIGSTOP)
        try:
            wait = "touch /tmp/go; until [ -e /.rep/run/*.end ]; do usleep 9000; done"
            await asyncio.to_thread(docker, "exec", container, "sh", "-c", wait)
        finally:
            api.process.send_signal(signal.SIGCONT)
        # On a slow machine the freeze lasts long enough to be remarked on.
        said = (await run.stderr.read()).splitlines()
        assert [line for line in said if not line.startswith(b"rep: the cluster ")] == []
        assert await run.wait() == 0
    assert (tmp_path / "out").stat().st_size == size_bytes


async def test_a_stopped_apps_last_words_are_awaited_and_outlive_the_cluster(backend, tmp_path):
    server = f"trap 'sleep 0.5; echo drained; exit' TERM; {UNTIL_STOPPED}"
    async with cluster_process(tmp_path, *config_file(tmp_path, backend, 1)) as api:
        await api.apply(desired_lrp("web", 1, sh(f'sh -c "{server}" 2>/dev/null; true')))
        await api.until("/api/output/web", bool)
        await rep(api, "scale", "web", 0)
        await api.until("/api/output/web?all=1", lambda text: "drained" in text)

    async with cluster_process(tmp_path, *config_file(tmp_path, backend, 1)) as api:
        assert await rep(api, "logs", "web") == "web/0 | up\nweb/0 | drained\n"
        await rep(api, "rm", "web")
        await api.apply(desired_lrp("web", 0))
        assert await api.get("/api/output/web?all=1") == ""


async def test_a_crashed_apps_output_outlives_the_cluster(tmp_path):
    def is_resting(lrp):
        return lrp["actual"][0]["state"] == "CRASHED"

    async with cluster_process(tmp_path, *config_file(tmp_path, "process", 1)) as api:
        await api.call("PUT", "/api/lrps/web", desired_lrp("web", 1, sh("echo oops; exit 1")))
        await api.until("/api/lrps/web", is_resting)
        last = (await api.get("/api/output/web?all=1&frames=1")).splitlines()[0]
    # It starts afresh with the cluster, so only its guid tells its output from the next one's.
    async with cluster_process(tmp_path, *config_file(tmp_path, "process", 1)) as api:
        assert (await api.get(f"/api/output/{json.loads(last)['guid']}")).startswith("oops\n")
        await api.until("/api/output/web?all=1", lambda text: text.startswith("[0] oops\n"))


@pytest.mark.docker
async def test_an_images_stop_signal_applies_to_workload_files_alone(tmp_path):
    options = ("--memory=32m", "--pids-limit=8", "--stop-signal=SIGQUIT")
    template = docker("create", *options, ensure_image("rep-test/stop-signal:base"), "sh")
    docker("commit", template, image := "rep-test/stop-signal:1")
    docker("rm", template)
    traps = "".join(f"trap 'echo {name}; exit' {name}; " for name in ("TERM", "QUIT", "USR1"))
    script = f"exec 2>/dev/null; {traps}{UNTIL_STOPPED}"
    (tmp_path / "rep.yml").write_text(
        f'{{name: QUIT, image: "{image}", command: [sh, -c, "{script}"]}}\n---\n'
        f'{{name: USR1, image: "{image}", command: [sh, -c, "{script}"], stop_signal: usr1}}\n'
    )
    async with cluster_process(tmp_path, *config_file(tmp_path, "docker", 1)) as api:
        await rep(api, "apply", tmp_path / "rep.yml")
        rootfs = f"docker:///{image.replace(':', '#')}"
        await api.apply(desired_lrp("TERM", 1, sh(script), rootfs=rootfs))
        for name in ("TERM", "QUIT", "USR1"):
            await api.until(f"/api/output/{name}", bool)
            await rep(api, "scale", name, 0)
            assert await api.get(f"/api/output/{name}?follow=1") == f"up\n{name}\n"
