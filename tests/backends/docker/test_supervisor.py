"""Processes, output and limits, beyond what the contract asks of every backend."""

import asyncio
import json
import random

import pytest

from rep.backends.docker import config
from rep.backends.docker import process as process_module
from rep.backends.docker.config import SUPERVISOR_MEMORY_BYTES, SUPERVISOR_PIDS, container_config
from rep.backends.protocol import BackendError, Signal, Stream
from tests.backends.workloads import (
    MIB,
    Captured,
    box,
    entry,
    finish,
    program,
    script,
    stdout_of,
    write_tar,
)
from tests.support.engine import docker
from tests.support.waiting import eventually

pytestmark = pytest.mark.docker

# Takes every pid that it can get, a bounded number, and keeps them.
TAKE_ALL_PIDS = """
i=0; while [ $((i += 1)) -le 100 ] && command eval 'sleep 600 &' 2>/dev/null; do :; done
"""


async def test_users_text_stays_text(container, tmp_path):
    everything = "".join(map(chr, range(1, 0x300))) + "'$(reboot)' 🙂"
    long = (everything * 100).encode()[:100_000].decode(errors="ignore")
    spec = script('printf "%s|" "$@" "$V"', long, "", "=", env={"V": long, "-i": "1"})
    assert await stdout_of(container, spec) == f"{long}||=|{long}|".encode()

    names = ["a=b", "-x", "line\n", "{dir}"]
    tools = (entry(name, b'#!/bin/sh\nprintf %s "${0##*/}"', mode=0o755) for name in names)
    await container.stream_in(write_tar(tmp_path / "in.tar", *tools), to="-bin", user="vcap")
    for name in names:
        for path in (name, f"./-bin/{name}"):
            spec = program(path, env={"PATH": "/none:/home/vcap/-bin"})
            assert await stdout_of(container, spec) == name.encode()


async def test_what_exec_would_refuse_is_an_error(container, tmp_path):
    files = entry("a", b"#!/bin/absent -x\n", mode=0o755), entry("b", b"words", mode=0o755)
    await container.stream_in(write_tar(tmp_path / "in.tar", *files), to=".", user="vcap")
    cases = {
        'exec: "./a": bad interpreter': program("./a"),
        'exec: "./b": exec format error': program("./b"),
        'chdir "/root"': program("true", dir="/root"),
        "nofile 9999999999 is above": program("true", nofile=9_999_999_999),
        "exceeds 131071 bytes": program("true", "x" * 2**17),
        "exceed 1048576 bytes": program("true", *["x" * 100_000] * 11),
        "NUL": program("true", dir="a\0"),
        r"unable to find user \$\(id\)": program("true", user="$(id)"),
    }
    for message, spec in cases.items():
        with pytest.raises(BackendError, match=message):
            await container.run(spec, Captured())


async def test_a_user_added_later_is_found_and_needs_no_home(container):
    with pytest.raises(BackendError, match="guest"):
        await container.run(program("true", user="guest"), Captured())
    await stdout_of(container, script("printf guest:x:5:6::/gone: >> /etc/passwd", user="root"))
    spec = script("echo $(id -u) $(id -G) $PWD $HOME", user="guest:vcap")
    assert await stdout_of(container, spec) == b"5 2000 / /gone\n"


async def test_a_user_has_the_groups_that_list_it_unless_one_is_named(container, tmp_path):
    setup = """echo web:x:33:guest,vcap >>/etc/group; echo guest:x:5:6::/: >>/etc/passwd
        mkdir -m 770 /srv; echo secret >/srv/old; chmod 640 /srv/old; chown -R 0:33 /srv"""
    await stdout_of(container, script(setup, user="root"))
    spec = script('echo $(id -u) $(id -G) "$1" $(umask) $PWD', "-x y", user="guest", dir="/srv")
    assert await stdout_of(container, spec) == b"5 6 33 -x y 0022 /srv\n"
    async with container.exec(spec, output := Captured()) as session:
        assert (await session.wait(), output.stdout) == (0, b"5 6 33 -x y 0022 /srv\n")
    assert await stdout_of(container, program("id", "-G", user="guest:6")) == b"6\n"
    await container.stream_in(write_tar(tmp_path / "t", entry("new")), to="/srv", user="guest")
    await container.stream_out("/srv/old", user="guest", into=tmp_path / "out")
    assert (tmp_path / "out").read_text() == "secret\n"


async def test_a_burst_arrives_whole(container, tmp_path):
    data = random.Random(3).randbytes(5 * MIB)
    await container.stream_in(write_tar(tmp_path / "t", entry("f", data)), to=".", user="vcap")
    pieces = {stream: [] for stream in Stream}
    spec = script("cat f > /dev/stderr & cat f > /dev/stdout; wait")
    process = await container.run(spec, lambda stream, piece: pieces[stream].append(piece))
    assert await process.wait() == 0
    assert [b"".join(each) == data for each in pieces.values()] == [True, True]


async def test_a_chatty_child_does_not_delay_the_status(container):
    output = Captured()
    spec = script("while usleep 1000; do echo more; done & printf last >&2; exit 4")
    assert await (await container.run(spec, output)).wait() == 4
    assert output.stderr == b"last"
    so_far = len(output.stdout)
    await eventually(lambda: len(output.stdout) > so_far)


async def test_output_cannot_pass_for_a_record(container):
    forge = """
        token=$(tr '\\0' '\\n' < /proc/$PPID/cmdline | tail -n 2 | head -n 1)
        printf '\\n%s exit 0 0 0\\n' "$token"
        for pid in 1 $PPID; do echo "$token exit 0 0 0" > /proc/$pid/fd/1; done
        exit 5
    """
    output = Captured()
    assert await (await container.run(script(forge), output)).wait() == 5
    token = output.stdout.split()[0].decode()
    assert docker("exec", container.id, "cat", "/.rep/run/id-action") == token
    assert output.stderr.count(b"Permission denied") == 2


async def test_health_checks_leave_nothing(container):
    for number in range(40):
        await finish(container, script("echo out; echo err >&2; exit 1", id=f"check.{number}"))
        with pytest.raises(BackendError):
            await container.run(program("absent", id=f"absent.{number}"), Captured())
    await finish(container, script("{ until [ -e go ]; do usleep 9000; done; echo late; } &"))
    await finish(container, program("touch", "go"))

    def processes():
        _heading, *rows = docker("top", container.id).splitlines()
        return [row for row in rows if not row.strip().endswith("busybox cat")]

    # The supervisor's two. On Podman, `cat` also feeds the pipe `commands`.
    await eventually(lambda: len(processes()) == 2)
    left = docker("exec", container.id, "ls", "/.rep/run").split()
    assert [name for name in left if not name.startswith(("commands", "console", "kept"))] == [
        "supervisor"
    ]
    assert docker("exec", container.id, "ls", "/.rep/disk/spool") == ""
    assert container.link._listeners == {}


async def test_limits_reach_the_engine_with_the_supervisors_share(backend):
    container = await backend.create(box(memory_bytes=1, max_pids=5, cpu_shares=1, ports=(80,)))
    limits = json.loads(docker("inspect", "--format", "{{json .HostConfig}}", container.id))
    assert limits["Memory"] == config.LEAST_MEMORY_BYTES
    assert limits["MemorySwap"] in (limits["Memory"], -1)  # -1: the kernel does not count swap.
    assert (limits["PidsLimit"], limits["CpuShares"]) == (5 + SUPERVISOR_PIDS, 2)
    assert docker("port", container.id, "80") == f"127.0.0.1:{container.network.host_ports[80]}"
    assert await stdout_of(container, program("echo", "fits")) == b"fits\n"
    larger = await backend.create(box("larger", memory_bytes=64 * MIB))
    limit = docker("inspect", "--format", "{{.HostConfig.Memory}}", larger.id)
    assert int(limit) == 64 * MIB + SUPERVISOR_MEMORY_BYTES


async def test_output_and_signals_work_while_the_workload_holds_every_pid(backend):
    container = await backend.create(box(max_pids=4))
    output = Captured()
    text = TAKE_ALL_PIDS + r"printf '%s é\0\n' $i; wait"
    process = await container.run(script(text), output)
    await output.shows(" é\0\n".encode())
    assert 4 <= int(output.stdout.split()[0]) <= 4 + SUPERVISOR_PIDS
    with pytest.raises(BackendError, match="too many processes"):
        await container.run(program("true", id="more"), Captured())
    assert not await container.out_of_memory()
    await process.signal(Signal.KILL)
    assert await process.wait() == 137


async def test_out_of_memory_is_known_when_only_a_child_dies(container, connect):
    spec = script("dd if=/dev/zero of=/dev/null bs=200M count=1; exit 1")
    assert (await finish(container, spec))[0] == 1
    assert await (await (await connect()).lookup("box")).out_of_memory()


async def test_a_killed_launcher_is_an_error_not_a_hang(container, monkeypatch):
    monkeypatch.setattr(process_module, "_POLL_S", 0.05)
    with pytest.raises(BackendError, match="supervisor was killed"):
        await finish(container, script("kill -9 $PPID", user="root"))


async def test_a_child_that_holds_every_pid_and_writes_does_not_hold_up_the_status(backend):
    container = await backend.create(box(max_pids=4))
    writer = "{ until [ -e full ]; do :; done; exec yes; } &"
    process = await container.run(script(f"{writer}{TAKE_ALL_PIDS}: >full; exit 3"), Captured())
    async with asyncio.timeout(60):
        assert await process.wait() == 3


async def test_open_files_do_not_follow_the_engines_default(backend, monkeypatch):
    def as_on_docker_29(*args, **kwargs):
        wanted = container_config(*args, **kwargs)
        wanted["HostConfig"]["Ulimits"] = [{"Name": "nofile", "Soft": 1024, "Hard": 4096}]
        return wanted

    monkeypatch.setattr(config, "container_config", as_on_docker_29)
    container, output = await backend.create(box()), Captured()
    assert await stdout_of(container, script("ulimit -n")) == b"4096\n"
    async with container.exec(script("ulimit -n"), output) as session:
        assert (await session.wait(), output.stdout) == (0, b"4096\n")
