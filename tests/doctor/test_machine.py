import json
import os
import socket
import subprocess
import threading
import time

import pytest
from aiohttp import web

from rep.agent.state_dir import open_state_dir
from rep.backends.docker import toolbox
from rep.doctor import run_checks
from rep.doctor.finding import Finding
from rep.model.config import Config
from tests.support.agent import REP
from tests.support.blobstore import make_tgz
from tests.support.engine import busybox_rootfs, ensure_image


@pytest.fixture
async def engine(aiohttp_raw_server, monkeypatch):
    """The replies of an engine that can only be read, by the end of their path."""
    limits = dict.fromkeys(("MemoryLimit", "PidsLimit", "CPUShares"), True)
    replies = {
        "/_ping": "OK",
        "/version": {"ApiVersion": "1.41", "Os": "linux"},
        "/info": {"ServerVersion": "20.10.24", "Architecture": "x86_64", **limits},
    }
    methods = set()

    async def handle(request):
        methods.add(request.method)
        reply = replies.get(request.path.removeprefix("/v1.41"))
        return web.json_response(reply, status=200 if reply else 404)

    server = await aiohttp_raw_server(handle)
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.port}")
    monkeypatch.setenv("PATH", "/nowhere")  # With no busybox to stand in, nothing is self-tested.
    yield replies
    assert methods == {"GET"}


@pytest.mark.docker
async def test_a_real_engine(doctor):
    image = ensure_image("library/busybox:1.36")
    report = await doctor(backend="docker", preloaded_root_fs=[f"a:{image}", "b:no-such-image"])
    assert report.only("engine", "ok").startswith("Docker ")
    assert report.statuses("stacks") == ["ok", "warn"]


async def test_no_engine_is_one_failure(doctor, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    report = await doctor(backend="docker", preloaded_root_fs=["a:image"])
    assert "no Docker engine answers" in report.only("engine", "fail")
    assert report.statuses("toolbox") == report.statuses("stacks") == ["skip"]


async def test_an_old_engine(doctor, engine):
    engine["/version"]["ApiVersion"] = "1.40"
    assert "needs Docker 20.10" in (await doctor(backend="docker")).only("engine", "fail")


async def test_missing_controllers(doctor, engine):
    engine["/info"].update(MemoryLimit=False, CPUShares=False)
    report = await doctor(backend="docker")
    assert "the memory cgroup controller" in report.only("engine", "fail")
    assert "the cpu cgroup controller" in report.only("engine", "warn")


async def test_a_toolbox_that_must_be_pulled(doctor, engine, monkeypatch):
    monkeypatch.setenv("REP_TOOLBOX_IMAGE", "tools")
    assert "`docker pull tools`" in (await doctor(backend="docker")).only("toolbox", "warn")


@pytest.mark.docker
async def test_the_toolbox_is_self_tested(doctor, monkeypatch):
    monkeypatch.setenv("REP_TOOLBOX_IMAGE", good := ensure_image("library/busybox:1.36"))
    found = (await doctor(backend="docker")).only("toolbox", "ok")
    assert found.startswith(f"/bin/busybox in {good} passes the self-test -- ")

    bad = ensure_image("rep-test/no-busybox:v1", rootfs=busybox_rootfs(applets=[]))
    monkeypatch.setenv("REP_TOOLBOX_IMAGE", bad)
    found = (await doctor(backend="docker")).only("toolbox", "fail")
    assert "there is no such file -- Set toolbox_image" in found


@pytest.mark.docker
async def test_an_unfit_stand_in_is_only_a_warning(doctor, monkeypatch):
    monkeypatch.setenv("REP_TOOLBOX_IMAGE", "127.0.0.1:1/not-pulled-yet:1")
    monkeypatch.setattr(toolbox, "find_on_host", lambda *_: b"\x7fELF")
    found = (await doctor(backend="docker")).only("toolbox", "warn")
    assert "unless it can pull it: the busybox on this machine cannot be the toolbox" in found


def test_an_interrupt_waits_until_the_self_test_has_removed_its_container():
    removed = threading.Event()

    def self_test(_config):
        time.sleep(0.2)
        removed.set()
        yield from ()

    checks = {"engine": lambda _: [Finding("ok", "")], "toolbox": self_test}
    findings = run_checks(checks, None, timeout_s=60)
    next(findings)
    with pytest.raises(KeyboardInterrupt):
        findings.throw(KeyboardInterrupt)
    assert removed.is_set()


async def test_a_joined_cell_is_warned_of_the_pull_policy(doctor, engine, joined):
    assert (await doctor(backend="docker")).statuses("pull-policy") == ["skip"]
    found = (await doctor(backend="docker", **joined)).only("pull-policy", "warn")
    assert 'Set image_pull_policy to "always"' in found
    report = await doctor(backend="docker", image_pull_policy="always", **joined)
    assert report.statuses("pull-policy") == ["ok"]


async def test_stacks(doctor, engine, tmp_path):
    (tmp_path / "good").write_bytes(make_tgz({"bin/sh": b""}))
    (tmp_path / "junk").write_text("junk")
    engine["/images/present/json"] = {"Id": "1"}
    sources = {
        f"{tmp_path}/good": "ok",
        f"{tmp_path}/junk": "fail",
        f"{tmp_path}/absent": "fail",
        f"{tmp_path}": "fail",
        "present": "ok",
        "absent": "warn",
        "bad name": "fail",
    }
    stacks = [f"s{index}:{source}" for index, source in enumerate(sources)]
    report = await doctor(backend="docker", preloaded_root_fs=stacks)
    assert report.statuses("stacks") == list(sources.values())


async def test_a_port_may_be_held_only_by_this_cell(doctor):
    with socket.create_server(("127.0.0.1", 0)) as sock:
        address = f"127.0.0.1:{sock.getsockname()[1]}"
        assert "already in use" in (await doctor(listen_addr=address)).only("ports", "fail")
        with open_state_dir(Config(backend="sim")):
            report = await doctor(listen_addr=address)
    assert report.statuses("ports") == ["ok", "ok"]
    assert f"as process {os.getpid()}" in report.of("ports")[0].detail


async def test_listeners_that_the_cell_would_refuse(doctor):
    assert "set up mutual TLS" in (await doctor(listen_addr="0.0.0.0:0")).only("ports", "fail")
    report = await doctor(listen_addr="127.0.0.1:1800", listen_addr_securable="0.0.0.0:1800")
    assert "both take port 1800" in report.only("ports", "fail")


async def test_directories(doctor, tmp_path):
    (tmp_path / "file").touch()
    report = await doctor(cache_path=tmp_path / "file" / "cache", temp_dir=tmp_path / "new" / "tmp")
    assert "cache_path: cannot write" in report.only("directories", "fail")
    with open_state_dir(Config(backend="sim", cell_id="other", state_dir=str(tmp_path))):
        report = await doctor(state_dir=tmp_path)
    assert 'belongs to cell_id "other"' in report.only("directories", "fail")


@pytest.mark.parametrize(("name", "status"), [("", "ok"), ("absent", "fail"), ("rep.json", "fail")])
async def test_trusted_certificates_must_be_a_directory(doctor, tmp_path, name, status):
    report = await doctor(trusted_system_certificates_path=tmp_path / name)
    assert report.statuses("directories") == [status]


def test_a_stuck_or_broken_check_hides_no_other():
    unstuck = threading.Event()

    def stuck(_config):
        unstuck.wait()
        yield Finding("ok", "too late")

    def broken(_config):
        yield Finding("ok", "so far")
        raise ZeroDivisionError

    try:
        found = list(run_checks({"a": stuck, "b": broken}, Config(), timeout_s=1))
    finally:
        unstuck.set()
    assert [(check, each.status, each.detail) for check, each in found] == [
        ("a", "fail", "the check did not finish in 1s"),
        ("b", "ok", "so far"),
        ("b", "fail", "the check could not run: ZeroDivisionError"),
    ]


def test_the_command(tmp_path):
    def run(*flags, **settings):
        free = {"listen_addr": "127.0.0.1:0", "listen_addr_securable": "127.0.0.1:0"}
        (path := tmp_path / "rep.json").write_text(json.dumps({"backend": "sim"} | free | settings))
        done = subprocess.run([*REP, "doctor", "--config", path, *flags], capture_output=True)
        assert done.stderr == b""
        return done.returncode, done.stdout.decode().splitlines()

    status, lines = run(garden_addr="", skip_cert_verify=True)
    assert (status, lines[-1]) == (0, "no failures, 2 warnings")
    status, lines = run(**{"zone\x1b": "z1"})
    assert status == 1
    assert lines[0].startswith("fail  config")
    assert r'unknown key "zone\x1b"; did you mean "zone"?' in lines[0]
    assert lines[1].strip().startswith("Fix: ")
    status, lines = run("--json", listen_addr="0.0.0.0:0")
    (failure,) = [each for each in map(json.loads, lines) if each["status"] == "fail"]
    assert (status, failure["check"], set(failure)) == (
        1,
        "ports",
        {"check", "status", "detail", "fix"},
    )
