"""`rep up` and `rep down`, as processes, on the backends that run things."""

import asyncio
import io
import json
import os
import re
import signal
import ssl
import subprocess
import sys
import tarfile
import uuid

import aiohttp
import psutil
import pytest

from rep.model.api import BLOB_URL
from rep.testing import assert_conforms
from tests.support.agent import REP
from tests.support.cluster import cluster_process, desired_lrp, desired_task, running_cluster
from tests.support.engine import leftovers
from tests.support.reference import ROOT
from tests.support.waiting import eventually
from tests.support.work import download, serial, sh, upload

FOR_EVER = sh("echo begun; exec sleep 600")


def rep(*args, **options):
    return subprocess.run([*REP, *map(str, args)], capture_output=True, text=True, **options)


def config_file(directory, backend, count):
    """The engine may be shared, so the cells get names of their own."""
    name, path = (
        f"up-{uuid.uuid5(uuid.NAMESPACE_URL, str(directory)).hex[:8]}",
        directory / "up.json",
    )
    path.write_text(
        json.dumps({"backend": backend, "cell_groups": [{"name": name, "count": count}]})
    )
    return "--config", path


async def test_work_across_a_kill_and_across_ctrl_c(backend, tmp_path):
    async with cluster_process(tmp_path, *config_file(tmp_path, backend, 2)) as api:
        await api.apply(desired_lrp("web", 2, FOR_EVER))
        first = await api.settled("web")
        await api.call("POST", "/api/tasks", desired_task("long", FOR_EVER))
        await api.until("/api/output/long", bool)
        cells = list(api.ready["rep_urls"])
        api.process.kill()

    async with cluster_process(tmp_path, *config_file(tmp_path, backend, 2)) as api:
        await api.run(desired_task("later", sh("true")))
        assert await api.settled("web") == first
        assert (await api.get("/api/tasks/long"))["state"] == "Running"
        assert await api.get("/api/output/long") == "begun\n"
        api.process.send_signal(signal.SIGINT)
        assert await api.process.wait() == 0
    assert not (tmp_path / "ready.json").exists()
    assert backend == "process" or not any(map(leftovers, cells))

    async with cluster_process(tmp_path, *config_file(tmp_path, backend, 2)) as api:
        assert (await api.get("/api/tasks/long"))["failed"]
        back = await api.settled("web")
        assert not {a["instance_guid"] for a in back} & {a["instance_guid"] for a in first}
        api.process.kill()

    async with cluster_process(tmp_path, *config_file(tmp_path, backend, 1)) as api:
        assert {each["cell_id"] for each in await api.settled("web")} == {cells[0]}
        assert backend == "process" or not leftovers(cells[1])
    assert_conforms(tmp_path / f"state/logs/{cells[0]}.log")


async def test_blobs_in_and_out_and_a_session(backend, tmp_path):
    with tarfile.open(fileobj=(package := io.BytesIO()), mode="w:gz") as tar:
        tar.add(ROOT / "README.md", "README.md")
    async with running_cluster(backend, state_dir=str(tmp_path), cells=1) as api:
        await api.call("PUT", "/api/blobs/in", data=package.getvalue())
        steps = (download(f"{BLOB_URL}in"), upload("/tmp/app/README.md", f"{BLOB_URL}out"))
        assert (await api.run(desired_task("copy", serial(*steps))))["failure_reason"] == ""
        assert await api.get("/api/blobs/out") == (ROOT / "README.md").read_text()

        await api.apply(desired_lrp("web", 1, FOR_EVER, env=[{"name": "WHO", "value": "web"}]))
        async with api.http.ws_connect(f"{api.url}/api/exec/web") as ws:
            await ws.send_json({"path": "sh", "args": ["-c", "cat; echo $WHO >&2; exit 7"]})
            await ws.send_bytes(b"\0\xff")
            assert await ws.receive_bytes() == b"\x01\0\xff"
            await ws.send_json({"eof": True})
            assert await ws.receive_bytes() == b"\x02web\n"
            assert await ws.receive_json() == {"exit_status": 7}
        async with api.http.ws_connect(f"{api.url}/api/exec/web") as ws:
            await ws.send_json({"path": "no-such-program"})
            assert "no-such-program" in (await ws.receive_json())["error"]
        assert (await api.request("GET", "/api/exec/copy"))[0] == 409


async def test_a_cell_comes_back_during_its_evacuation_and_after_it(backend, tmp_path):
    async with running_cluster(backend, state_dir=str(tmp_path), cells=1) as api:
        await api.call("POST", "/api/tasks", desired_task("long", FOR_EVER))
        await api.until("/api/output/long", bool)
        await api.call("POST", "/api/cells/cell-0/evacuate")
        assert (await api.call("POST", "/api/cells/cell-0/start"))["task_count"] == 1
        assert (await api.call("DELETE", "/api/tasks/long"))["failure_reason"].endswith("cancelled")
        await api.call("POST", "/api/cells/cell-0/evacuate")
        await api.until("/api/cells?status=away", bool)
        await api.call("POST", "/api/cells/cell-0/start")
        assert not (await api.run(desired_task("after", sh("true"))))["failed"]


async def test_cells_share_their_first_health_check(tmp_path):
    script = ("-c", f"echo checked >> {tmp_path}/checks")
    check = {"garden_healthcheck_process_path": "sh", "garden_healthcheck_process_args": script}
    async with running_cluster("process", state_dir=str(tmp_path), cells=10, **check):
        assert 1 <= len((tmp_path / "checks").read_text().split()) < 10


def test_in_the_background_with_no_engine(tmp_path):
    environ = os.environ | {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    started = rep(
        "up", "-d", "--listen", "127.0.0.1:0", "--ready-file", tmp_path / "r", env=environ
    )
    assert started.returncode == 0, started.stderr
    ready = json.loads((tmp_path / "r").read_text())
    process = psutil.Process(ready["pid"])
    try:
        assert "does not isolate" in started.stderr
        assert "3 cells in 2 zones, on the process backend" in started.stdout
        assert f"export REP_API={ready['api_url']}" in started.stdout
        flags = "--listen", ready["api_url"][7:], "--ready-file", tmp_path / "r"
        second = rep("up", "-d", *flags, env=environ)
        assert (second.returncode, "`rep down` stops it" in second.stderr) == (1, True)
        assert json.loads((tmp_path / "r").read_text()) == ready
        assert rep("down", "--api", ready["api_url"]).stdout == "The cluster is down.\n"
        assert not (tmp_path / "r").exists()
        again = rep("down", "--state-dir", ready["state_dir"])
        assert (again.returncode, "no cluster is running" in again.stderr) == (0, True)
        assert f"`rep clean --state-dir {ready['state_dir']}`" in again.stderr
    finally:
        if process.is_running():
            process.kill()


async def test_a_thousand_cells_within_a_small_open_file_limit(tmp_path):
    command = 'ulimit -n 256; exec "$@"', "sh", *REP, "up", "--backend", "sim", "--cells", "1000"
    flags = "--listen", "127.0.0.1:0", "--ready-file", (ready := tmp_path / "ready.json")
    process = await asyncio.create_subprocess_exec(
        "sh", "-c", *command, *flags, stdout=asyncio.subprocess.PIPE
    )
    try:
        await eventually(ready.exists)
        await process.stdout.readuntil(b"Only errors are logged")
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            api_url = json.loads(ready.read_text())["api_url"]
            cells = await (await http.get(f"{api_url}/api/cells?brief=1")).json()
            assert [cell["log_level"] for cell in cells] == ["error"] * 1000
            state = await (await http.get(f"{cells[-1]['rep_url']}/state")).json(content_type=None)
            assert state["cell_id"] == "cell-999"
    finally:
        process.terminate()
    assert await process.wait() == 0


async def test_tls_takes_only_its_own_certificate_and_keeps_it(tmp_path):
    issued = []
    for _ in range(2):
        async with running_cluster(state_dir=str(tmp_path), tls=True) as api:
            env = api.served.cfdot_env
            issued.append((tmp_path / "tls/rep.crt").read_bytes())
            rep_url = (await api.get("/api/cells/cell-0"))["rep_url"]
            assert rep_url == f"{env['BBS_URL']}/cells/cell-0"
            tls = ssl.create_default_context(cafile=env["CA_CERT_FILE"])
            with pytest.raises(aiohttp.ClientError):
                await api.http.get(f"{rep_url}/state", ssl=tls)
            tls.load_cert_chain(env["CLIENT_CERT_FILE"], env["CLIENT_KEY_FILE"])
            async with api.http.get(f"{rep_url}/state", ssl=tls) as reply:
                assert reply.status == 200
            async with api.http.post(f"{env['BBS_URL']}/v1/ping", ssl=tls) as reply:
                assert reply.status == 200
    assert issued[0] == issued[1]
    assert (tmp_path / "tls/rep.key").stat().st_mode & 0o077 == 0


async def test_the_documented_auctioneer(tmp_path, unused_tcp_port):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/auctioneer.md").read_text(), re.S)[1]
    assert len(example.splitlines()) <= 40
    (script := tmp_path / "auctioneer.py").write_text(example.replace("9016", str(unused_tcp_port)))
    async with running_cluster(auctioneer=f"http://127.0.0.1:{unused_tcp_port}") as api:
        environ = os.environ | {"REP_API": api.url}
        process = await asyncio.create_subprocess_exec(sys.executable, script, env=environ)
        try:
            assert not (await api.run(desired_task("t")))["failed"]
            await api.until("/api/info", lambda info: info["available"] == info["capacity"])
            await api.apply(desired_lrp("web", 6))
            cells = await api.get("/api/cells?brief=1")
            assert [cell["instance_count"] for cell in cells] == [2, 2, 2]
        finally:
            process.terminate()
            await process.wait()
