"""What the process backend promises beyond the contract."""

import asyncio
import os
import signal
import subprocess
import sys
import tarfile
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from blockbuster import blockbuster_ctx

from rep.backends.process import directory as directory_module
from rep.backends.process import ports as ports_module
from rep.backends.process.directory import ContainerDir
from rep.backends.process.output import GAP, OutputReader
from rep.backends.process.supervisor import PID_FILE, SEGMENT_BYTES, SEGMENTS_KEPT, _Job
from rep.backends.process.threads import in_thread
from rep.backends.protocol import BackendError, ContainerNotFoundError, Mount, Signal
from rep.model.gaps import Gap
from rep.model.rootfs import DockerImage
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
from tests.support.waiting import eventually

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def kind():
    return "process"


@pytest.fixture
async def container(backend):
    return await backend.create(box())


@pytest.fixture
async def root(container):
    return Path((await stdout_of(container, script('printf %s "$CONTAINER_ROOT"'))).decode())


@pytest.fixture
def outside(tmp_path):
    """A directory of the host, which holds a secret and must gain nothing."""
    directory = tmp_path / "outside"
    directory.mkdir()
    (directory / "secret").write_text("secret")
    yield directory
    assert {file.name: file.read_text() for file in directory.iterdir()} == {"secret": "secret"}


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


async def start_sleeper(container):
    """A process, and the host's view of it."""
    output = Captured()
    process = await container.run(script("echo $$; exec sleep 600", id="sleeper"), output)
    await output.shows(b"\n")
    return process, psutil.Process(int(output.stdout))


@pytest.mark.parametrize("fields", [{"rootfs": DockerImage("busybox:1")}, {"privileged": True}])
async def test_work_that_needs_isolation_is_refused(backend, fields):
    with pytest.raises(BackendError, match="needs the docker backend"):
        await backend.create(box(**fields))
    assert await backend.handles() == set()


async def test_any_user_is_the_agents_own_with_a_home(container, root):
    spec = script('id -u; pwd -P; echo "$TMPDIR"', user="guest")
    lines = (await stdout_of(container, spec)).decode().splitlines()
    assert lines == [str(os.getuid()), f"{root}/home/guest", f"{root}/tmp"]


async def test_port_is_the_first_host_port_whatever_the_spec_says(backend):
    container = await backend.create(box(ports=(8080, 2222)))
    port = await stdout_of(container, script("echo $PORT", env={"PORT": "8080"}))
    assert int(port) == container.network.host_ports[8080]


async def test_a_port_that_nothing_listens_on_is_still_taken(backend, connect, owner, monkeypatch):
    monkeypatch.setattr(ports_module, "_unused_ports", lambda _: iter(range(50000, 50010)))
    other = await connect(owner)
    made = await asyncio.gather(
        backend.create(box("one", ports=(80,))), other.create(box("two", ports=(80,)))
    )
    assert {container.network.host_ports[80] for container in made} == {50000, 50001}


async def test_the_containers_own_program_comes_before_the_hosts(container, tmp_path):
    assert await stdout_of(container, program("/bin/echo", "host")) == b"host\n"
    tar = write_tar(tmp_path / "in.tar", entry("echo", b"#!/bin/sh\necho own", mode=0o755))
    await container.stream_in(tar, to="/bin", user="vcap")
    assert await stdout_of(container, program("/bin/echo", "host")) == b"own\n"


@pytest.mark.parametrize("way", ["dots", "absolute", "relative"])
async def test_no_path_leads_outside(container, root, outside, tmp_path, way):
    climb = "../" * 30 + str(outside)
    (root / "absolute").symlink_to(outside)
    (root / "relative").symlink_to(climb)
    path = climb if way == "dots" else f"/{way}"
    with pytest.raises(BackendError, match="No such file"):
        await container.read(f"{path}/secret", limit_bytes=100)
    with pytest.raises(BackendError, match="No such file"):
        await container.stream_out(f"{path}/secret", user="vcap", into=tmp_path / "out")
    with pytest.raises(BackendError, match="no directory"):
        await container.run(script("true", dir=path), Captured())

    await container.stream_in(
        write_tar(tmp_path / "in.tar", entry("a", b"a")), to=path, user="vcap"
    )
    assert (root / outside.relative_to("/") / "a").read_text() == "a"


async def test_an_archive_does_not_write_through_links(container, root, outside, tmp_path):
    (root / "tmp/directory").symlink_to(outside)
    (root / "tmp/file").symlink_to(outside / "secret")
    tar = write_tar(
        tmp_path / "in.tar",
        entry("directory/secret", b"own"),
        entry("file", b"replaced"),
        entry("hard", type=tarfile.LNKTYPE, linkname="directory/secret"),
    )
    await container.stream_in(tar, to="/tmp", user="vcap")
    assert await container.read("/tmp/file", limit_bytes=100) == b"replaced"
    assert await container.read("/tmp/hard", limit_bytes=100) == b"own"


async def test_neither_a_mount_nor_destroy_follows_a_link(backend, outside, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    (first / "link").symlink_to(outside)
    second.mkdir()
    (second / "file").write_text("own")
    mounts = (Mount(second, "/deps/link/more"), Mount(first, "/deps"))
    container = await backend.create(box(mounts=mounts))
    assert await container.read("/deps/link/more/file", limit_bytes=100) == b"own"
    await backend.destroy("box")


async def test_a_link_made_with_container_root_is_followed(container):
    await stdout_of(container, script('printf own > file; ln -s "$HOME/file" "$TMPDIR/link"'))
    assert await container.read("/tmp/link", limit_bytes=100) == b"own"


@pytest.mark.parametrize(
    ("make", "reason"), [("mkfifo odd", "not a regular file"), ("ln -s odd odd", "symbolic links")]
)
async def test_a_file_with_no_end_is_an_error(container, make, reason):
    await stdout_of(container, script(make))
    with pytest.raises(BackendError, match=reason):
        await container.read("/home/vcap/odd", limit_bytes=100)


async def test_a_process_that_removed_its_directory_can_be_attached_to(container):
    await stdout_of(container, program("mkdir", "work"))
    spec = script("rmdir ../work; exit 5", dir="work")
    for _attempt in range(2):
        assert await (await container.run(spec, Captured())).wait() == 5


async def test_work_survives_a_killed_agent_and_inherits_none_of_its_signals(
    connect, owner, tmp_path
):
    agent = f"""
import asyncio, os, signal
from pathlib import Path
from rep.backends.process import ProcessBackend
from rep.backends.protocol import Owner
from tests.backends.workloads import *

async def main():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    backend = ProcessBackend(owner={owner!r}, root=Path("{tmp_path}/state"), stacks=[STACK])
    await backend.prepare()
    text = "echo one; until [ -e go ]; do sleep 0.01; done; echo two; kill -INT $$"
    await (await backend.create(box())).run(script(text), Captured())
    os.killpg(0, signal.SIGKILL)

asyncio.run(main())
"""
    backend = await connect(owner)
    killed = subprocess.run([sys.executable, "-c", agent], cwd=REPOSITORY, start_new_session=True)
    assert killed.returncode == -signal.SIGKILL

    container = await backend.lookup("box")
    await stdout_of(container, program("touch", "go", id="release"))
    status, output = await finish(container, script("echo again"))
    assert (status, output.stdout) == (128 + signal.SIGINT, b"one\ntwo\n")


async def test_processes_cost_the_agent_no_child_thread_or_descriptor(backend):
    me = psutil.Process()
    children, descriptors = set(me.children()), me.num_fds()
    container = await backend.create(box())
    threads = threading.active_count()
    for n in range(20):
        await container.run(program("sleep", "600", id=str(n)), Captured())
    assert set(me.children()) <= children
    assert threading.active_count() < threads + 10
    await backend.destroy("box")
    await eventually(lambda: me.num_fds() <= descriptors)


async def test_forgotten_processes_leave_nothing(container, root):
    _, sleeper = await start_sleeper(container)
    supervisor = sleeper.parent()
    files, descriptors = set(root.parent.rglob("*")), supervisor.num_fds()
    for n in range(20):
        await finish(container, script("echo healthy", id=f"monitor-{n}"))
    assert set(root.parent.rglob("*")) == files
    await eventually(lambda: supervisor.num_fds() <= descriptors)


@pytest.mark.parametrize("supervisor_dies", [False, True])
async def test_destroy_kills_orphans_and_daemons_and_nothing_else(
    backend, container, root, supervisor_dies
):
    _, bystander = await start_sleeper(await backend.create(box("other")))
    _, sleeper = await start_sleeper(container)
    spawn = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True).pid)"
    leavers = [script("sleep 600 & echo $!"), program(sys.executable, "-c", spawn)]
    if not supervisor_dies:
        leavers.append(script("env -i sleep 600 & echo $!"))
    doomed = [psutil.Process(int(await stdout_of(container, spec))) for spec in leavers]
    doomed += [sleeper, sleeper.parent()]
    if supervisor_dies:
        sleeper.parent().kill()
        await eventually(lambda: not alive(doomed[-1]))

    await backend.destroy("box")
    assert not any(map(alive, doomed[:-1]))
    await eventually(lambda: not alive(doomed[-1]))
    assert not root.parent.exists()
    assert alive(bystander)


async def test_a_dead_container_is_listed_and_its_pid_is_never_signalled(backend, container, root):
    process, sleeper = await start_sleeper(container)
    supervisor = sleeper.parent()
    supervisor.kill()
    with pytest.raises(ContainerNotFoundError):
        await process.wait()
    await eventually(lambda: not alive(supervisor))
    with pytest.raises(ContainerNotFoundError):
        await (await backend.lookup("box")).run(script("true", id="sleeper"), Captured())
    assert await backend.handles() == {"box"}
    assert await backend.usage() == {}

    with subprocess.Popen(["sleep", "600"], start_new_session=True) as heir:
        (root.parent / PID_FILE).write_text(str(heir.pid))
        await process.signal(Signal.KILL)
        await backend.destroy("box")
        heir.terminate()
    assert heir.returncode == -signal.SIGTERM


def test_read_only_directories_are_removed(tmp_path):
    # Permissions do not bind root, so root runs this as nobody.
    code = """
import os, sys
from pathlib import Path
from rep.backends.process.files import remove_tree

os.chdir(sys.argv[1])
if os.getuid() == 0:
    os.setuid(65534)
os.makedirs("top/read-only/closed/deep")
os.chmod("top/read-only/closed", 0)
os.chmod("top/read-only", 0o500)
remove_tree(Path("top"))
"""
    tmp_path.chmod(0o777)
    subprocess.run([sys.executable, "-c", code, tmp_path], cwd=REPOSITORY, check=True)
    assert list(tmp_path.iterdir()) == []


async def test_output_is_whole_across_segments(container):
    size = 2 * SEGMENT_BYTES + 5
    assert await stdout_of(container, program("head", "-c", str(size), "/dev/zero")) == bytes(size)


async def test_stored_output_is_bounded_and_a_gap_is_marked(container, root):
    bound = SEGMENTS_KEPT * SEGMENT_BYTES + MIB
    spec = script(f"head -c {2 * bound} /dev/zero; echo last")
    await (await container.run(spec, lambda stream, data: None)).wait()
    assert sum(file.lstat().st_size for file in root.parent.rglob("*")) < bound

    _, replay = await finish(container, spec)
    assert replay.stderr == GAP
    assert replay.stdout.endswith(bytes(SEGMENT_BYTES) + b"last\n")


async def test_nothing_blocks_the_event_loop(connect, owner, tmp_path):
    tar = write_tar(tmp_path / "in.tar", entry("file"))
    with blockbuster_ctx("rep"):
        backend = await connect(owner)
        await backend.capacity()
        await backend.create(box(ports=(8080,)))
        container = await backend.lookup("box")
        await container.stream_in(tar, to="/tmp", user="vcap")
        await stdout_of(container, script("echo hello"))
        await container.stream_out("/tmp/file", user="vcap", into=tmp_path / "out")
        await container.read("/tmp/file", limit_bytes=1)
        await backend.usage()
        await backend.destroy("box")


async def test_a_supervisor_that_hangs_at_its_start_is_given_up_on(backend, tmp_path, monkeypatch):
    (hanging := tmp_path / "hanging.py").write_text("import time; time.sleep(20)")
    monkeypatch.setattr(directory_module.supervisor, "__file__", str(hanging))
    monkeypatch.setattr(directory_module, "SUPERVISOR_TIMEOUT_S", 0.1)
    with pytest.raises(BackendError, match="did not start in time"):
        await backend.create(box())


async def test_a_burst_of_creates_does_not_hold_up_a_process(backend, container, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(ContainerDir, "start_supervisor", lambda _: release.wait(30))
    burst = asyncio.gather(*(backend.create(box(f"slow-{n}")) for n in range(40)))
    try:
        async with asyncio.timeout(20):
            assert await stdout_of(container, script("echo prompt")) == b"prompt\n"
    finally:
        release.set()
        await burst


async def test_a_cancelled_call_outlasts_its_thread():
    started, release = threading.Event(), threading.Event()
    call = asyncio.create_task(in_thread("wait", lambda: (started.set(), release.wait(60))))
    await eventually(started.is_set)
    for _again in range(2):
        call.cancel()
        done, _ = await asyncio.wait([call], timeout=0.02)
        assert not done
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await call


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
@pytest.mark.parametrize("then", [b"", b"after"])
def test_output_that_finds_the_disk_full_is_marked_once(tmp_path, then):
    ours, theirs = os.pipe()
    with open(ours, "rb") as pipe, open(theirs, "wb", buffering=0) as workload:  # noqa: PTH123
        os.set_blocking(ours, False)
        job = _Job(tmp_path, SimpleNamespace(stdout=pipe, stderr=None, returncode=0, pid=0))
        (tmp_path / "0").symlink_to("/dev/full")
        for _ in range(2):
            workload.write(b"lost")
            job.relay(1)
        (tmp_path / "0").unlink()
        workload.write(then)
        job.end_if_over()
    reader = OutputReader(tmp_path)
    pieces = [*reader.read(), *filter(None, [reader.lost_end()])]
    assert b"".join(data for _, data, _ in pieces) == Gap.LOST_IN_CONTAINER + then
    assert OutputReader(tmp_path, pieces[-1][2]).lost_end() is None
