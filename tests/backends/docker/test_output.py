"""The way of output from a process, through its spool, to the agent."""

import asyncio
import random

import pytest

from rep.backends.docker import config
from rep.backends.docker import process as process_module
from rep.backends.docker.process import GAP
from rep.backends.docker.records import MAX_DATA_BYTES, Sendings
from rep.backends.docker.spool import pieces
from rep.backends.protocol import ContainerNotFoundError, Cursor, Signal, Stream
from tests.backends.workloads import MIB, Captured, box, finish, script, stdout_of
from tests.support.engine import docker
from tests.support.waiting import eventually

TOKEN = "0123456789ab"
AWAIT_GO = "until [ -e /tmp/go ]; do usleep 9000; done; "


def test_only_a_mark_at_its_own_offset_ends_a_piece():
    first = b"a\x1e0123456789ab stdout 101\n"
    copied = first + b"\x1eba9876543210 stdout 153\n"
    data = first + copied + b"\x1e0123456789ab stderr %d\nunfinished" % (100 + len(first + copied))
    found = [(piece.stream, piece.data) for piece in pieces(data, 100, TOKEN)]
    assert found == [(Stream.STDOUT, b"a"), (Stream.STDERR, copied)]


def test_answers_to_send_may_be_split_anywhere_and_one_without_its_start_is_dropped():
    def answer(token, data):
        return b"\n%s begun\n%s\n%s done sent 0 0\n" % (token, data, token)

    inner = answer(b"c" * 12, b"mere output")
    stream = answer(b"d" * 12, b"missed")[5:] + answer(b"a" * 12, inner) + answer(b"b" * 12, b"")
    for size in range(1, len(stream)):
        sendings = Sendings()
        parts = (stream[at : at + size] for at in range(0, len(stream), size))
        assert [record for part in parts for record in sendings.feed(part)] == [
            (b"a" * 12, b"data", b"sent 0 0\n" + inner),
            (b"b" * 12, b"data", b"sent 0 0\n"),
        ]


def test_an_answer_that_never_ends_is_not_kept():
    sendings = Sendings()
    sendings.feed(b"\naaaaaaaaaaaa begun\n" + bytes(MAX_DATA_BYTES + 1))
    assert sendings.feed(b"\naaaaaaaaaaaa done sent 0 0\n") == []


class Ordered(list):
    """An `Output` that keeps the pieces of both streams in order."""

    def __call__(self, stream, data):
        self.append((stream, data))

    def joined(self):
        return b"".join(data for _, data in self)


def numbers(count):
    return b"".join(b"%d\n" % number for number in range(1, count + 1))


async def run_unwatched(connect, text, **limits):
    """Lets a script run to its end with no agent. Gives the container, and the script."""
    first = await connect()
    container = await first.create(box(**limits))
    spec = script(f"{AWAIT_GO}{text}; exit 6")
    await container.run(spec, Captured())
    await first.close()
    wait = "touch /tmp/go; until [ -e /.rep/run/*.end ]; do usleep 9000; done"
    await asyncio.to_thread(docker, "exec", container.id, "sh", "-c", wait)
    return container, spec


async def attach(connect, spec, cursor=None):
    output = Ordered()
    process = await (await (await connect()).lookup("box")).run(spec, output, cursor)
    return await process.wait(), output


@pytest.mark.docker
class TestSpool:
    async def test_more_than_the_memory_limit_waits_for_an_agent_that_is_away(self, connect):
        text = "yes $(printf %099d 0) | head -c 80000000"
        _, spec = await run_unwatched(connect, text, memory_bytes=16 * MIB)
        status, output = await attach(connect, spec)
        assert (status, output.joined() == (b"0" * 99 + b"\n") * 800_000) == (6, True)

    async def test_what_has_been_read_goes_and_none_counts_as_disk_use(self, connect):
        container, spec = await run_unwatched(connect, "head -c 20000000 /dev/zero")
        assert (await (await connect()).usage())["box"].disk_bytes < MIB
        await attach(connect, spec)
        kilobytes = docker("exec", container.id, "du", "-sk", config.DISK_DIR).split()[0]
        assert int(kilobytes) < 6 * 1024

    @pytest.mark.parametrize("dies", [False, True], ids=["alive", "dead"])
    async def test_past_its_bound_the_oldest_goes_with_one_mark(self, connect, monkeypatch, dies):
        monkeypatch.setattr(config, "LEAST_SPOOL_MIB", 1)
        container, spec = await run_unwatched(connect, "seq 700000", disk_bytes=2 * MIB)
        if dies:
            docker("kill", container.id)
        status, output = await attach(connect, spec)
        assert (status, output.pop(0)) == (6, (Stream.STDERR, GAP))
        assert len(output.joined()) >= 2 * MIB
        assert numbers(700_000).endswith(output.joined())

    async def test_a_dead_container_gives_it_whole_and_once(self, connect):
        container, spec = await run_unwatched(connect, "seq 500000")
        docker("kill", container.id)
        cursor = Cursor()
        status, output = await attach(connect, spec, cursor)
        assert (status, output.joined() == numbers(500_000)) == (6, True)
        assert await attach(connect, spec, cursor) == (6, [])

    async def test_a_piece_that_a_dead_container_left_unfinished_is_marked(self, connect):
        container, spec = await run_unwatched(connect, "echo whole")
        docker("exec", container.id, "sh", "-c", "printf unfini >>$(echo /.rep/disk/spool/*.0)")
        docker("kill", container.id)
        output = [(Stream.STDOUT, b"whole\n"), (Stream.STDERR, GAP)]
        assert await attach(connect, spec) == (6, output)

    async def test_an_end_is_known_before_its_output_and_a_removal_then_is_marked(self, connect):
        container, spec = await run_unwatched(connect, "head -c 20000000 /dev/zero")

        def remove_at_first(stream, data):
            if not output:
                docker("rm", "--force", "--volumes", container.id)
            output(stream, data)

        output = Ordered()
        process = await (await (await connect()).lookup("box")).run(spec, remove_at_first)
        await process.until_ended()
        assert len(output.joined()) < 20_000_000
        assert (await process.wait(), output[-1]) == (6, (Stream.STDERR, GAP))

    async def test_the_last_words_of_a_container_that_dies_unseen_arrive(self, connect, proxy):
        container = await (await connect(endpoint=proxy.endpoint)).create(box())
        output = Captured()
        process = await container.run(script(f"{AWAIT_GO}echo last; exec sleep 600"), output)
        await proxy.cut()
        wait = "touch /tmp/go; until grep -qs stdout /.rep/disk/spool/*.0; do usleep 9000; done"
        docker("exec", container.id, "sh", "-c", wait)
        docker("kill", container.id)
        proxy.restore()
        with pytest.raises(ContainerNotFoundError):
            await process.wait()
        assert output.stdout == b"last\n"

    async def test_connections_that_break_within_it_lose_and_repeat_nothing(self, connect, proxy):
        container = await (await connect(endpoint=proxy.endpoint, timeout_s=8)).create(box())
        chance = random.Random(1)
        cuts = [
            proxy.inject("/attach.*stdout", cut_after=chance.randrange(2 * MIB), times=1)
            for _ in range(3)
        ]
        assert await stdout_of(container, script("seq 1000000")) == numbers(1_000_000)
        assert [cut.hits for cut in cuts] == [1, 1, 1]

    async def test_a_full_disk_is_marked_and_holds_nothing_up(self, backend, monkeypatch):
        def on_a_small_disk(*args, **kwargs):
            wanted = container_config(*args, **kwargs)
            wanted["HostConfig"]["Tmpfs"][f"{config.DISK_DIR}/spool"] = "size=256k"
            return wanted

        container_config = config.container_config
        monkeypatch.setattr(config, "container_config", on_a_small_disk)
        fill = "echo before; until [ -e /tmp/full ]; do usleep 9000; done; seq 300000; "
        spec = script(f"{fill}touch /tmp/written; {AWAIT_GO}echo after; exit 6")
        container, output = await backend.create(box()), Ordered()
        process = await container.run(spec, output)
        await eventually(lambda: output)
        filler = f"{config.DISK_DIR}/spool/filler"
        steps = f"""yes >{filler}; touch /tmp/full; until [ -e /tmp/written ]; do usleep 9000; done
            sleep 0.5; rm {filler}; touch /tmp/go"""
        await asyncio.to_thread(docker, "exec", container.id, "sh", "-c", steps)
        assert await process.wait() == 6
        first, *_, last = output.joined().split(GAP)
        assert (b"before\n" + numbers(300_000)).startswith(first)
        assert (numbers(300_000) + b"after\n").endswith(last)
        assert last.endswith(b"after\n")


@pytest.mark.docker
async def test_the_two_streams_keep_their_order_while_nobody_reads(connect):
    # Each line waits until the one before has left its pipe, as no two pipes can tell more.
    text = """
    for n in $(seq 20); do
        echo $n >&$((n % 2 + 1))
        until grep -qs "^$n$" /.rep/disk/spool/*.0; do :; done
    done; exit 6"""
    container = await (first := await connect()).create(box())
    await container.run(spec := script(AWAIT_GO + text, user="root"), Captured())
    await first.close()
    wait = "touch /tmp/go; until [ -e /.rep/run/*.end ]; do usleep 9000; done"
    docker("exec", container.id, "sh", "-c", wait)
    streams = (Stream.STDOUT, Stream.STDERR)
    assert await attach(connect, spec) == (6, [(streams[n % 2], b"%d\n" % n) for n in range(1, 21)])


@pytest.mark.docker
class TestConsole:
    """/proc/1/fd/1 and 2, to which images link their log files."""

    WRITE = "echo one; printf two >/proc/1/fd/1; echo three; echo four >/proc/1/fd/2"

    async def test_it_is_the_output_of_one_process_after_another(self, container):
        for name in ("setup", "action"):
            output = Captured()
            process = await container.run(script(self.WRITE, id=name, user="root"), output)
            assert await process.wait() == 0
            assert (output.stdout, output.stderr) == (b"one\ntwothree\n", b"four\n")

    async def test_it_is_still_read_when_its_process_has_ended_before_another(self, container):
        short, spec = Captured(), script(f"{AWAIT_GO}seq 50000 >/proc/1/fd/1", user="root")
        first = await container.run(script("exec sleep 600", id="short"), short)
        second = await container.run(spec, Captured())
        await first.signal(Signal.TERM)
        await first.wait()
        docker("exec", container.id, "touch", "/tmp/go")
        assert await second.wait() == 0
        await eventually(lambda: short.stdout == numbers(50_000))

    async def test_a_check_never_has_it(self, container):
        check, action = Captured(), Captured()
        await container.run(script("exec sleep 600", id="check", is_check=True), check)
        await container.run(script("exec sleep 600"), action)
        _, later = await finish(container, script(self.WRITE, id="later", user="root"))
        await action.shows(b"two")
        assert (later.stdout, check.stdout) == (b"one\nthree\n", b"")


# As root, after some output has got through. `relay` is the shell that reads its stdout.
HARM_THE_RELAY = """
trap '' PIPE
echo first
until [ -e go ]; do usleep 9000; done
read -r relay <"$(echo /.rep/run/console.stdout.relay)"
"""


async def harm_the_relay(container, text):
    output = Captured()
    process = await container.run(script(HARM_THE_RELAY + text, user="root"), output)
    await output.shows(b"first\n")
    docker("exec", container.id, "touch", "/root/go")
    return process, output


@pytest.mark.docker
async def test_output_after_a_killed_relay_is_marked_as_lost(container):
    process, output = await harm_the_relay(container, "kill -9 $relay; echo lost 2>&-; exit 3")
    assert await process.wait() == 3
    assert (output.stdout, output.stderr) == (b"first\n" + GAP, b"")


@pytest.mark.docker
async def test_a_killed_relay_is_marked_while_its_process_runs_on(container, monkeypatch):
    monkeypatch.setattr(process_module, "_POLL_S", 0.05)
    process, output = await harm_the_relay(container, "kill -9 $relay; exec sleep 600")
    waiting = asyncio.create_task(process.wait())
    await output.shows(GAP)
    await process.signal(Signal.TERM)
    assert (await waiting, output.stdout) == (143, b"first\n" + GAP)


@pytest.mark.docker
async def test_a_stopped_relay_loses_nothing(container):
    process, output = await harm_the_relay(container, "kill -STOP $relay; echo last")
    assert (await process.wait(), output.stdout) == (0, b"first\nlast\n")


@pytest.mark.docker
async def test_a_process_whose_relay_was_killed_is_not_held_up(container, monkeypatch):
    monkeypatch.setattr(process_module, "_POLL_S", 0.05)
    process, output = await harm_the_relay(container, "kill -9 $relay; seq 100000; echo end >&2")
    assert (await process.wait(), output.stdout, output.stderr) == (0, b"first\n" + GAP, b"end\n")


@pytest.mark.docker
async def test_output_that_a_relay_drops_is_marked_as_lost(backend, monkeypatch):
    killed = config.SUPERVISOR.replace("dd bs=1048576 count=1", "dd count=1 of=/dev/full")
    monkeypatch.setattr(config, "SUPERVISOR", killed)
    _, output = await finish(await backend.create(box()), script("echo hello"))
    assert output.stdout + output.stderr == GAP
