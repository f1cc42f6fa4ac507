"""The promises of `rep.backends.protocol`, held against every backend.

A script names its own directory as `$CONTAINER_ROOT`, which is empty on Docker.
In `TestEveryBackend` it also carries the `SIM_` variables that say the same to the simulator.
"""

import asyncio
import hashlib
import random
import re
import sys
import tarfile
import uuid
from contextlib import suppress
from dataclasses import replace

import aiohttp
import pytest

from rep.backends.protocol import (
    BackendError,
    ContainerNotFoundError,
    FileTooLargeError,
    Mount,
    Owner,
    Probe,
    Signal,
)
from rep.model.rootfs import OtherRootFS, Preloaded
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

DOCKER = (
    pytest.param("docker", marks=pytest.mark.docker),
    pytest.param("docker-remote", marks=[pytest.mark.docker, pytest.mark.local_engine]),
)

SERVER = script("echo up; exec sleep 600", env={"SIM_OUTPUT": "up\n"}, long_running=True)
TASK = script("echo hello; exit 7", env={"SIM_OUTPUT": "hello\n", "SIM_EXIT_STATUS": "7"})

AWKWARD_TEXTS = (
    "",
    "two  words ",
    'it\'s "quoted"',
    "one\ntwo\n",
    "$(echo run) `echo run` $HOME; *",
    "back\\slash \\n %s\t\r",
    "-n",
    "naïve 日本語 🙂",
)


@pytest.fixture
async def container(backend):
    return await backend.create(box())


async def start_server(container):
    output = Captured()
    process = await container.run(SERVER, output)
    await output.shows(b"up\n")
    return process


async def has_result(container):
    with suppress(BackendError):
        return await container.read("/tmp/result", limit_bytes=100)


@pytest.mark.parametrize("kind", [*DOCKER, "process", "sim"])
class TestEveryBackend:
    async def test_ping_works_before_prepare(self, make_backend, owner):
        backend = make_backend(owner)
        await backend.ping()
        await backend.close()

    async def test_the_machine_has_capacity(self, backend):
        capacity = await backend.capacity()
        assert capacity.memory_bytes > 64 * MIB
        assert capacity.disk_bytes > 64 * MIB

    @pytest.mark.parametrize("handle", ["box", "-_aZ9" * 51], ids=["short", "longest"])
    async def test_a_container_exists_from_create_to_destroy(self, backend, handle):
        assert await backend.handles() == set()
        await backend.create(box(handle))
        assert await backend.handles() == {handle}
        assert set(await backend.usage()) == {handle}
        assert (await finish(await backend.lookup(handle), TASK))[0] == 7

        await backend.destroy(handle)
        assert await backend.handles() == set()
        assert await backend.usage() == {}
        with pytest.raises(ContainerNotFoundError):
            await backend.lookup(handle)
        await backend.destroy(handle)

    @pytest.mark.parametrize("rootfs", [Preloaded("plan9"), OtherRootFS("plan9")], ids=repr)
    async def test_an_unknown_rootfs_is_refused_by_name(self, backend, rootfs):
        with pytest.raises(BackendError, match="plan9"):
            await backend.create(box(rootfs=rootfs))
        await backend.destroy("box")
        assert await backend.handles() == set()

    @pytest.mark.parametrize("after_s", [0, 0.005, 0.05])
    async def test_destroy_removes_what_a_cancelled_create_made(self, backend, after_s):
        with suppress(TimeoutError):
            async with asyncio.timeout(after_s):
                await backend.create(box())
        await backend.destroy("box")
        assert await backend.handles() == set()
        assert (await finish(await backend.create(box()), TASK))[0] == 7

    async def test_host_ports_are_distinct_and_remembered(self, backend, connect, owner):
        one = await backend.create(box("one", ports=(8080, 2222)))
        two = await backend.create(box("two", ports=(8080,)))
        assert set(one.network.host_ports) == {8080, 2222}
        assert len({*one.network.host_ports.values(), *two.network.host_ports.values()}) == 3
        assert (await (await connect(owner)).lookup("one")).network == one.network

    @pytest.mark.parametrize("differs", ["cell_id", "uuid"])
    async def test_owners_do_not_see_each_other(self, backend, connect, owner, differs):
        process = await start_server(await backend.create(box()))
        other = await connect(
            Owner("cell-2", owner.uuid)
            if differs == "cell_id"
            else Owner(owner.cell_id, str(uuid.uuid4()))
        )
        assert await other.handles() == set()
        assert await other.usage() == {}
        with pytest.raises(ContainerNotFoundError):
            await other.lookup("box")

        await other.create(box())
        await other.destroy("box")
        await process.signal(Signal.TERM)
        assert await process.wait() == 143

    async def test_output_is_delivered_before_the_status(self, container):
        output = Captured()
        process = await container.run(TASK, output)
        assert await process.wait() == 7
        assert (output.stdout, output.stderr) == (b"hello\n", b"")
        assert await process.wait() == 7

    async def test_the_shell_is_there(self, backend, container):
        spec = program(backend.shell, "-c", "echo $((6 * 7))", env={"SIM_OUTPUT": "42\n"})
        assert await stdout_of(container, spec) == b"42\n"

    @pytest.mark.parametrize(("signal", "status"), [(Signal.TERM, 143), (Signal.KILL, 137)])
    async def test_a_signal_ends_a_process_and_is_then_harmless(self, container, signal, status):
        process = await container.run(SERVER, Captured())
        await process.signal(signal)
        assert await process.wait() == status
        await process.signal(Signal.TERM)
        await process.signal(Signal.KILL)
        assert await process.wait() == status
        assert not await container.out_of_memory()

    async def test_processes_are_independent(self, container):
        server = await start_server(container)
        other = await container.run(program("sleep", "600", id="..", long_running=True), Captured())
        await other.signal(Signal.KILL)
        assert await other.wait() == 137
        await other.forget()
        await server.signal(Signal.TERM)
        assert await server.wait() == 143

    async def test_cancelling_a_wait_only_detaches(self, container):
        process = await start_server(container)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(process.wait(), 0.1)
        await process.signal(Signal.KILL)
        assert await process.wait() == 137

    async def test_a_cancelled_run_can_be_repeated(self, container):
        with suppress(TimeoutError):
            await asyncio.wait_for(container.run(SERVER, Captured()), 0.002)
        process = await start_server(container)
        await process.signal(Signal.TERM)
        assert await process.wait() == 143

    async def test_a_second_backend_attaches_to_a_running_process(self, connect, owner):
        first = await connect(owner)
        await start_server(await first.create(box()))
        await first.close()

        second = await connect(owner)
        assert await second.handles() == {"box"}
        output = Captured()
        process = await (await second.lookup("box")).run(TASK, output)
        await output.shows(b"up\n")
        await process.signal(Signal.TERM)
        assert await process.wait() == 143
        assert output.stdout == b"up\n"

    async def test_a_second_backend_learns_of_an_end_that_nobody_saw(self, connect, owner):
        spec = script(
            'sleep 0.2; echo hello; printf done > "$CONTAINER_ROOT/tmp/result"; exit 7',
            env={**TASK.env, "SIM_RESULT": "done"},
        )
        first = await connect(owner)
        await (await first.create(box())).run(spec, Captured())
        await first.close()

        container = await (await connect(owner)).lookup("box")
        await eventually(lambda: has_result(container))
        status, output = await finish(container, SERVER)
        assert (status, output.stdout) == (7, b"hello\n")

    async def test_an_id_is_taken_until_its_process_is_forgotten(self, container):
        assert await (await container.run(TASK, Captured())).wait() == 7
        another = script("echo new", env={"SIM_OUTPUT": "new\n"})
        status, output = await finish(container, another)
        assert (status, output.stdout) == (7, b"hello\n")
        assert await stdout_of(container, another) == b"new\n"

    async def test_a_result_is_read_up_to_its_limit(self, container):
        spec = script('printf 12345 > "$CONTAINER_ROOT/tmp/result"', env={"SIM_RESULT": "12345"})
        await finish(container, spec)
        assert await container.read("/tmp/result", limit_bytes=5) == b"12345"
        with pytest.raises(FileTooLargeError):
            await container.read("/tmp/result", limit_bytes=4)

    async def test_destroy_fails_the_waits_and_later_calls(self, backend, container):
        process = await start_server(container)
        waiting = asyncio.create_task(process.wait())
        await backend.destroy("box")
        with pytest.raises(ContainerNotFoundError):
            await waiting
        with pytest.raises(BackendError):
            await container.run(script("true", id="later"), Captured())
        with pytest.raises(BackendError):
            await container.read("/tmp", limit_bytes=1)

    async def test_a_probe_fails_in_diegos_words_while_nothing_listens(self, backend):
        container = await backend.create(box(ports=(8080,)))
        probe = Probe(port=8080, timeout_s=30, env={"SIM_FAIL_FOR": "1h"})
        assert re.fullmatch(
            r"failed to make TCP connection to (\S+): dial tcp \1: connect: connection refused",
            await container.probe(probe),
        )
        assert await container.probe(replace(probe, path="/up")) == (
            "failed to make HTTP request to '/up' on port 8080: connection refused"
        )
        await backend.destroy("box")
        with pytest.raises(ContainerNotFoundError):
            await container.probe(probe)

    async def test_destroys_may_overlap(self, backend, container):
        await start_server(container)
        await asyncio.gather(*(backend.destroy("box") for _ in range(3)))
        assert await backend.handles() == set()

    async def test_a_handle_used_again_starts_afresh(self, backend, container):
        await start_server(container)
        await backend.destroy("box")
        status, output = await finish(await backend.create(box()), TASK)
        assert (status, output.stdout) == (7, b"hello\n")

    async def test_close_leaves_no_task_behind(self, connect, owner):
        before = asyncio.all_tasks()
        backend = await connect(owner)
        await start_server(await backend.create(box()))
        await backend.close()
        ours = {task for task in asyncio.all_tasks() if "EngineProxy" not in repr(task.get_coro())}
        assert ours <= before


@pytest.mark.parametrize("kind", [*DOCKER, "process"])
class TestProcesses:
    async def test_home_user_and_path_are_set_and_nothing_is_inherited(self, backend, monkeypatch):
        monkeypatch.setenv("AGENT_SECRET", "leaked")
        container = await backend.create(box())
        spec = script('echo "${HOME#"$CONTAINER_ROOT"} $USER ${AGENT_SECRET-unset}"')
        assert await stdout_of(container, spec) == b"/home/vcap vcap unset\n"
        assert b"\nPATH=/" in b"\n" + await stdout_of(container, program("env"))

    async def test_the_specs_environment_wins(self, container):
        env = {"HOME": "/elsewhere", "USER": "guest", "PATH": "/nowhere"}
        spec = script('echo "$HOME $USER $PATH"', env=env)
        assert await stdout_of(container, spec) == b"/elsewhere guest /nowhere\n"

    async def test_variables_may_have_names_that_no_shell_takes(self, container):
        env = {"a-b": "1", "B.C": "2", "9 é": "3=4"}
        lines = (await stdout_of(container, program("env", env=env))).decode().splitlines()
        assert {"a-b=1", "B.C=2", "9 é=3=4"} <= set(lines)

    async def test_arguments_and_values_stay_text(self, container):
        for text in AWKWARD_TEXTS:
            spec = script('printf "<%s>" "$@" "$VALUE"', text, text, env={"VALUE": text})
            assert await stdout_of(container, spec) == f"<{text}>".encode() * 3

    async def test_paths_stay_text(self, container, tmp_path):
        folder = '/tmp/it\'s "$(a b)" é\n*'
        tar = write_tar(tmp_path / "in.tar", entry("run", b"#!/bin/sh\necho ok > out", mode=0o755))
        await container.stream_in(tar, to=folder, user="vcap")
        await stdout_of(container, program(f"{folder}/run", dir=folder))
        await container.stream_out(f"{folder}/out", user="vcap", into=tmp_path / "out")
        assert (tmp_path / "out").read_bytes() == b"ok\n"
        assert await container.read(f"{folder}/out", limit_bytes=10) == b"ok\n"

    async def test_a_nul_is_an_error(self, container):
        for spec in (program("echo", "a\0b"), program("env", env={"A": "a\0b"})):
            with pytest.raises(BackendError):
                await container.run(spec, Captured())

    async def test_the_directory_starts_at_home(self, container):
        await stdout_of(container, program("mkdir", "app"))
        for given, expected in {"": "/home/vcap", "app": "/home/vcap/app", "/tmp": "/tmp"}.items():
            spec = script('here=$(pwd -P); printf %s "${here#"$CONTAINER_ROOT"}"', dir=given)
            assert await stdout_of(container, spec) == expected.encode()

    async def test_stdin_is_empty(self, container):
        assert await stdout_of(container, program("cat")) == b""

    async def test_nofile_is_applied(self, container):
        assert await stdout_of(container, script("ulimit -n", nofile=123)) == b"123\n"

    async def test_output_is_exact_to_the_byte(self, container, tmp_path):
        data = random.Random(1).randbytes(100_000) + b"x" * 20_000 + b"\n\n\0\xff no newline"
        tar = write_tar(tmp_path / "in.tar", entry("data", data))
        await container.stream_in(tar, to=".", user="vcap")
        status, output = await finish(container, script("cat data; printf ' é\\r' >&2"))
        assert status == 0
        assert hashlib.sha256(output.stdout).digest() == hashlib.sha256(data).digest()
        assert output.stderr == " é\r".encode()

    async def test_what_cannot_start_is_an_error_that_names_it(self, container):
        await stdout_of(container, script('echo > "$CONTAINER_ROOT/tmp/plain"'))
        cases = {
            "/no/such/program": program("/no/such/program", id="a"),
            "no-such-program": program("no-such-program", id="b"),
            "/tmp/plain": program("/tmp/plain", id="c"),
            "/tmp": program("/tmp", id="d"),
            "/no/such/dir": script("true", dir="/no/such/dir", id="e"),
        }
        for name, spec in cases.items():
            for _attempt in range(2):
                with pytest.raises(BackendError, match=name):
                    await container.run(spec, Captured())

    async def test_a_programs_own_status_is_never_an_error(self, container):
        for status in (1, 2, 126, 127, 255):
            assert (await finish(container, script(f"exit {status}")))[0] == status

    async def test_signals_have_their_default_effect(self, container):
        for name, number in {"HUP": 1, "INT": 2, "PIPE": 13}.items():
            status, output = await finish(container, script(f"kill -{name} $$"))
            assert (status, output.stderr) == (128 + number, b"")

    async def test_term_can_be_caught_and_kill_cannot(self, container):
        output = Captured()
        spec = script("trap 'echo caught' TERM; echo up; while :; do sleep 0.05; done")
        process = await container.run(spec, output)
        await output.shows(b"up\n")
        await process.signal(Signal.TERM)
        await output.shows(b"caught\n")
        await process.signal(Signal.KILL)
        assert await process.wait() == 137

    async def test_a_signal_reaches_the_whole_group(self, container):
        output = Captured()
        child = "trap 'exit 9' TERM; echo up; while :; do sleep 0.05; done"
        process = await container.run(script('trap : TERM; sh -c "$1"; exit $?', child), output)
        await output.shows(b"up\n")
        await process.signal(Signal.TERM)
        assert await process.wait() == 9

    @pytest.mark.parametrize("then", [None, Signal.KILL])
    async def test_a_stop_waits_for_the_child_of_a_shell_that_it_killed(self, container, then):
        drain = "echo draining; until [ -e go ]; do sleep 0.05; done; echo drained; exit"
        child = f"trap '{drain}' TERM; echo up; while :; do sleep 0.05; done"
        process = await container.run(script('sh -c "$1"; true', child), output := Captured())
        await output.shows(b"up\n")
        await process.signal(Signal.TERM)
        await output.shows(b"draining\n")
        await finish(container, script("sleep 0.2", id="meanwhile"))
        assert not process.ended
        await (process.signal(then) if then else finish(container, script(">go", id="go")))
        assert await process.wait() == 143
        assert output.stdout.endswith(b"draining\n" if then else b"drained\n")

    async def test_any_signal_can_be_sent_by_its_number_on_linux(self, container):
        spec = script("trap 'exit 7' USR1; echo up; while :; do sleep 0.05; done")
        process = await container.run(spec, output := Captured())
        await output.shows(b"up\n")
        await process.signal(10)
        assert await process.wait() == 7

    async def test_a_child_that_holds_stdout_does_not_delay_the_status(self, container):
        async with asyncio.timeout(30):
            status, output = await finish(container, script("sleep 600 & printf bye; exit 3"))
        assert (status, output.stdout) == (3, b"bye")

    async def test_racing_starts_of_one_id_run_it_once(self, container, connect, owner):
        twin = await (await connect(owner)).lookup("box")
        spec = script('echo ran >> "$CONTAINER_ROOT/tmp/starts"')
        starts = [each.run(spec, Captured()) for each in (container, container, twin)]
        assert [await process.wait() for process in await asyncio.gather(*starts)] == [0, 0, 0]
        assert await container.read("/tmp/starts", limit_bytes=100) == b"ran\n"

    async def test_a_published_port_is_reachable_and_passes_probes(self, backend, kind, tmp_path):
        container = await backend.create(box(ports=(8080,)))
        tar = write_tar(tmp_path / "in.tar", entry("index.html", b"hello"))
        await container.stream_in(tar, to=".", user="vcap")
        if kind.startswith("docker"):
            spec = program("httpd", "-f", "-p", "8080")
        else:
            spec = script('exec "$1" -m http.server -b 127.0.0.1 "$PORT"', sys.executable)
        await container.run(spec, Captured())
        url = f"http://{container.network.host_address}:{container.network.host_ports[8080]}/"

        async def page():
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", url) as response:
                    return await response.text()

        assert await eventually(page) == "hello"
        for path in (None, "/"):
            assert await container.probe(Probe(port=8080, path=path, timeout_s=30)) is None

    async def test_usage_counts_the_workload_alone(self, backend, tmp_path):
        (tmp_path / "cached").mkdir()
        (tmp_path / "cached/big").write_bytes(b"x" * 4 * MIB)
        container = await backend.create(box(mounts=(Mount(tmp_path / "cached", "/tmp/cached"),)))
        before = (await backend.usage())["box"]
        assert before.disk_bytes < MIB

        work = "head -c 2097152 /dev/urandom > f; i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done"
        await stdout_of(container, script(work))
        await start_server(container)
        after = (await backend.usage())["box"]
        assert 2 * MIB <= after.disk_bytes < 3 * MIB
        assert after.cpu_ns > before.cpu_ns + 10_000_000
        assert 0 < after.memory_bytes < 64 * MIB


@pytest.mark.parametrize("kind", [*DOCKER, "process"])
class TestFiles:
    async def test_an_archive_arrives_whole_and_belongs_to_the_user(self, container, tmp_path):
        tar = write_tar(
            tmp_path / "in.tar",
            entry("./", type=tarfile.DIRTYPE, mode=0o755),
            entry("empty", type=tarfile.DIRTYPE, mode=0o755),
            entry("bin/run", b"#!/bin/sh\necho ran", mode=0o755),
            entry("data", b"data\n", mode=0o600),
            entry("soft", type=tarfile.SYMTYPE, linkname="data"),
            entry("hard", type=tarfile.LNKTYPE, linkname="data", mode=0o600),
        )
        await container.stream_in(tar, to="new/app", user="vcap")
        check = "set -e; touch ../a empty/a bin/a; [ ! -x data ]; readlink soft; cat hard"
        assert await stdout_of(container, script(check, dir="new/app")) == b"data\ndata\n"
        assert await stdout_of(container, program("./bin/run", dir="new/app")) == b"ran\n"
        assert await stdout_of(container, program("/home/vcap/new/app/bin/run")) == b"ran\n"

    async def test_a_second_archive_adds_and_replaces(self, container, tmp_path):
        first = write_tar(tmp_path / "1.tar", entry("a", b"old and long"), entry("b", b" kept"))
        await container.stream_in(first, to="/tmp/app", user="vcap")
        second = write_tar(tmp_path / "2.tar", entry("a", b"new"))
        await container.stream_in(second, to="/tmp/app", user="vcap")
        assert await stdout_of(container, program("cat", "a", "b", dir="/tmp/app")) == b"new kept"

    async def test_unpacking_onto_a_file_is_an_error(self, container, tmp_path):
        await stdout_of(container, program("touch", "file"))
        tar = write_tar(tmp_path / "in.tar", entry("a"))
        with pytest.raises(BackendError):
            await container.stream_in(tar, to="file", user="vcap")

    async def test_a_file_comes_out_as_it_went_in(self, container, tmp_path):
        data = random.Random(2).randbytes(3 * MIB + 1)
        tar = write_tar(tmp_path / "in.tar", entry("droplet", data))
        await container.stream_in(tar, to="/home/vcap", user="vcap")
        await container.stream_out("droplet", user="vcap", into=tmp_path / "out")
        assert (tmp_path / "out").read_bytes() == data

    async def test_read_follows_links_and_sees_private_files(self, container):
        await stdout_of(container, script("umask 077; printf mine > private; ln -s private link"))
        assert await container.read("/home/vcap/link", limit_bytes=4) == b"mine"

    async def test_a_directory_is_empty(self, container, tmp_path):
        await stdout_of(container, script("echo something > file"))
        await container.stream_out("/home/vcap", user="vcap", into=tmp_path / "out")
        assert (tmp_path / "out").read_bytes() == b""
        assert await container.read("/home/vcap", limit_bytes=10) == b""

    async def test_a_missing_file_is_an_error_but_not_a_lost_container(self, container, tmp_path):
        with pytest.raises(BackendError) as reading:
            await container.read("/tmp/missing", limit_bytes=10)
        with pytest.raises(BackendError) as streaming:
            await container.stream_out("/tmp/missing", user="vcap", into=tmp_path / "out")
        assert ContainerNotFoundError not in (reading.type, streaming.type)

    async def test_a_mount_is_readable_and_its_source_is_safe(self, backend, tmp_path):
        source = tmp_path / "cached"
        source.mkdir()
        (source / "tool").write_text("#!/bin/sh\necho tool")
        (source / "tool").chmod(0o755)
        container = await backend.create(box(mounts=(Mount(source, "/tmp/deps/tools"),)))
        assert await stdout_of(container, program("/tmp/deps/tools/tool")) == b"tool\n"

        await finish(
            container, script("echo >> tool; touch new", dir="/tmp/deps/tools", user="root")
        )
        await backend.destroy("box")
        assert {f.name: f.read_text() for f in source.iterdir()} == {"tool": "#!/bin/sh\necho tool"}


@pytest.mark.parametrize("kind", DOCKER)
class TestIsolation:
    async def test_processes_run_as_their_user(self, container):
        for user in ("vcap", "root"):
            assert (
                await stdout_of(container, program("id", "-un", user=user)) == f"{user}\n".encode()
            )

    async def test_an_unknown_user_is_an_error_that_names_it(self, container):
        with pytest.raises(BackendError, match="mallory"):
            await container.run(script("true", user="mallory"), Captured())

    async def test_a_writable_mount_is_shared_or_refused_by_name(self, backend, tmp_path):
        (source := tmp_path / "data").mkdir()
        spec = box(mounts=(Mount(source, "/data", writable=True),))
        read_only = await backend.create(box("other", mounts=(Mount(source, "/data"),)))
        (source / "later").touch()
        if (await finish(read_only, program("ls", "/data/later")))[0]:  # It has only a copy.
            with pytest.raises(BackendError, match=f"cannot mount {source} for writing"):
                await backend.create(spec)
        else:
            await stdout_of(await backend.create(spec), script("echo hi >/data/new", user="root"))
            assert (source / "new").read_text() == "hi\n"

    async def test_a_kill_by_the_memory_limit_is_remembered(self, container):
        assert not await container.out_of_memory()
        hog = program("dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1")
        assert (await finish(container, hog))[0] == 137
        assert await container.out_of_memory()
