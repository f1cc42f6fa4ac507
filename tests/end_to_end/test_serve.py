"""`rep serve` as a process: signals, exit codes and its two output streams."""

import json
import os
import re
import signal
import subprocess
import urllib.request

import aiohttp
import pytest

from tests.support.agent import REP, agent_process
from tests.support.engine import leftovers
from tests.support.fake_diego import Certificates
from tests.support.waiting import eventually
from tests.support.work import lrp, sh

FREE_PORTS = ("--listen-addr", "127.0.0.1:0", "--listen-addr-securable", "127.0.0.1:0")


def messages(directory):
    lines = (directory / "rep.log").read_text().splitlines()
    return [json.loads(line)["message"] for line in lines]


def remains(backend, agent, directory):
    if backend == "docker":
        return leftovers(agent.cell_id)
    return [path for path in (directory / "state").rglob("*") if path.name == "home"]


async def start_lrp(agent, trap):
    await agent.post(lrp("p", sh(f"trap '{trap}' TERM; echo up; while :; do sleep 0.1; done")))
    await agent.printed("p", "up")


@pytest.mark.parametrize("cause", [signal.SIGTERM, signal.SIGINT])
async def test_a_signal_stops_the_workloads_and_exits_zero(backend, tmp_path, cause):
    async with agent_process(backend, tmp_path) as agent:
        await start_lrp(agent, "exit 0")
        assert remains(backend, agent, tmp_path)
        agent.process.send_signal(cause)
        assert await agent.process.wait() == 0
    assert not remains(backend, agent, tmp_path)
    assert not (tmp_path / "ready.json").exists()
    assert messages(tmp_path)[-1] == "rep.exited"
    assert '"cancelled":true' in (tmp_path / "rep.log").read_text()


async def test_a_second_signal_takes_away_the_grace_period(backend, tmp_path):
    async with agent_process(backend, tmp_path, graceful_shutdown_interval="1h") as agent:
        await start_lrp(agent, "")
        agent.process.send_signal(signal.SIGINT)
        await eventually(lambda: "waiting-for-containers" in (tmp_path / "rep.log").read_text())
        agent.process.send_signal(signal.SIGINT)
        assert await agent.process.wait() == 0
    assert not remains(backend, agent, tmp_path)


async def test_a_namesake_with_another_state_dir_is_left_alone(backend, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ours.mkdir(), theirs.mkdir()
    async with agent_process(backend, ours) as killed:
        await start_lrp(killed, "exit 0")
        killed.process.kill()
    async with agent_process(backend, theirs, cell_id=killed.cell_id) as neighbour:
        await start_lrp(neighbour, "exit 0")
        async with agent_process(backend, ours, cell_id=killed.cell_id):
            pass
        await neighbour.lrp_is("p", "RUNNING")
    assert messages(ours).count("rep.readopt-container.readopting") == 1
    assert "rep.executor-destroyed-stray-container" not in messages(ours) + messages(theirs)
    assert not remains(backend, killed, ours)


async def test_an_empty_cell_exits_as_soon_as_it_is_evacuated(tmp_path):
    async with agent_process("sim", tmp_path) as agent:
        assert (await agent.request("POST", "/evacuate"))[0] == 202
        assert await agent.process.wait() == 0
    assert "rep.running-evacuator.evacuation-complete" in messages(tmp_path)


def serve(*args, **environ):
    command = [*REP, "serve", *FREE_PORTS, *args]
    done = subprocess.run(command, env=os.environ | environ, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


def test_with_no_engine_it_stops_and_names_the_other_backends(tmp_path):
    done = serve(DOCKER_HOST=f"unix://{tmp_path}/none.sock")
    assert done.returncode == 1
    for named in ("none.sock", "--backend process", "--backend sim"):
        assert named in done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["message"] == "rep.exited-with-failure"


def test_a_bad_configuration_exits_2_and_its_text_stays_text(tmp_path):
    (tmp_path / "rep.json").write_text('{"zon\\u001b[2J": "z"}')
    done = serve("--config", tmp_path / "rep.json")
    fatal = json.loads(done.stdout)
    assert (done.returncode, fatal["message"], fatal["log_level"]) == (2, "rep.", 3)
    assert list(fatal["data"]) == ["error", "trace"]
    assert 'unknown key "zon\\x1b[2J"' in done.stderr


def test_a_joined_cell_that_would_publish_no_port_says_so(tmp_path):
    certificates = Certificates(tmp_path)
    done = serve(
        DOCKER_HOST=f"unix://{tmp_path}/none.sock",
        REP_BBS_ADDRESS="https://127.0.0.1:1",
        REP_LOCKET_ADDRESS="127.0.0.1:1",
        REP_CA_CERT_FILE=certificates.ca_file,
        REP_CERT_FILE=certificates.cell[0],
        REP_KEY_FILE=certificates.cell[1],
        REP_ENABLE_UNPROXIED_PORT_MAPPINGS="false",
    )
    assert "no instance will get a port" in done.stderr


def test_a_failed_first_health_check_exits_1():
    done = serve(
        "--backend=process",
        REP_GARDEN_HEALTHCHECK_PROCESS_PATH="false",
        REP_GARDEN_HEALTHCHECK_COMMAND_RETRY_PAUSE="1ms",
    )
    assert done.returncode == 1
    assert "does not isolate" in done.stderr
    assert "the first health check failed: false exited with status 1" in done.stderr


@pytest.mark.parametrize("reader", ["stalled", "closed"])
async def test_a_bad_reader_of_the_log_never_stalls_the_cell(tmp_path, reader):
    ready = tmp_path / "ready.json"
    command = [*REP, "serve", "--backend=sim", *FREE_PORTS, "--ready-file", ready]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as cell:
        try:
            if reader == "closed":
                cell.stdout.close()
            await eventually(ready.exists)
            async with aiohttp.ClientSession(json.loads(ready.read_text())["api_url"]) as http:
                for _ in range(200):  # Several times what a pipe holds.
                    async with http.get("/state") as response:
                        assert response.status == 200
        finally:
            cell.terminate()
        assert cell.wait() == 0


def test_diegos_own_command_line_and_the_pretty_log(tmp_path):
    settings = {
        "backend": "sim",
        "listen_addr": "localhost:0",
        "listen_addr_securable": "localhost:0",
    }
    (tmp_path / "rep.json").write_text(json.dumps({**settings, "zone": "file"}))
    command = [*REP, f"-config={tmp_path}/rep.json", "-zone", "flag", "--pretty"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as cell:
        try:
            url = re.search(r"http://[\d.:]+", cell.stderr.readline())[0]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"{url}/state"
            ) as reply:
                assert json.load(reply)["Zone"] == "flag"
        finally:
            cell.terminate()
        shown = cell.stdout.read()
    assert "initial-capacity" in shown
    assert '"timestamp"' not in shown


async def test_a_volume_driver_is_found_and_named(tmp_path):
    (tmp_path / "nfs.spec").touch()
    async with agent_process("process", tmp_path, volman_driver_paths=f"/nowhere:{tmp_path}"):
        await eventually(lambda: "volume driver nfs" in (tmp_path / "rep.log").read_text())
    discovery = f"rep.sync-drivers.discover.Discovering drivers in [/nowhere {tmp_path}]"
    assert discovery in messages(tmp_path)
