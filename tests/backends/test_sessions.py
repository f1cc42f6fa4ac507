"""`Container.exec`, held against the backends that run commands."""

import asyncio
import random

import pytest

from rep.backends.protocol import BackendError, ContainerNotFoundError
from tests.backends.workloads import MIB, Captured, box, finish, program, script
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize(
    "kind", [pytest.param("docker", marks=pytest.mark.docker), "process"]
)


@pytest.fixture
async def container(backend):
    return await backend.create(box())


async def test_streams_are_exact_and_the_status_is_the_programs(container):
    data, output = random.Random(3).randbytes(MIB) + b"\x1e", Captured()
    async with container.exec(script('cat; echo "$A" >&2; exit 126', env={"A": "é"}), output) as it:
        await it.write(data)
        await it.close_stdin()
        assert await it.wait() == 126
        await it.write(b"too late")
    assert output.stdout == data
    assert output.stderr == "é\n".encode()


async def test_a_terminal_has_a_size_and_takes_control_keys(container):
    output = Captured()
    spec = script("echo ready; read -r line; stty size; echo got $line >&2; exec sleep 600")
    async with container.exec(spec, output, tty=True) as session:
        await output.shows(b"ready\r\n")
        await session.resize(33, 111)
        await session.write(b"this\n")
        await output.shows(b"33 111\r\ngot this\r\n")
        await session.write(b"\x03")
        assert await session.wait() == 130


@pytest.mark.parametrize("tty", [False, True])
async def test_what_cannot_start_is_an_error_and_leaving_kills(container, tty):
    with pytest.raises(BackendError, match="no-such-program"):
        async with container.exec(program("no-such-program"), Captured(), tty=tty):
            pass

    output = Captured()
    async with container.exec(script("trap '' HUP; echo $$; exec sleep 600"), output, tty=tty):
        await output.shows(b"\n")

    async def is_gone():
        return (await finish(container, script(f"kill -0 {int(output.stdout)}")))[0] != 0

    await eventually(is_gone)


async def test_a_slow_reader_holds_the_program_back_but_not_the_removal(backend, container):
    stalled, released = asyncio.Event(), asyncio.Event()

    async def stall(stream, data):
        stalled.set()
        await released.wait()

    spec = script('head -c 100000000 /dev/zero; touch "$CONTAINER_ROOT/tmp/done"; sleep 600')
    async with container.exec(spec, stall) as session:
        await stalled.wait()
        assert (await finish(container, script('sleep 1; [ -e "$CONTAINER_ROOT/tmp/done" ]')))[0]
        async with asyncio.timeout(10):
            await backend.destroy("box")
        released.set()
        with pytest.raises(ContainerNotFoundError):
            await session.wait()
