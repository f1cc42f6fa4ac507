"""Containers that format 1 left running, whose output comes through the engine's log."""

from types import SimpleNamespace

import pytest

from rep.backends.docker.logged import LoggedProcess
from rep.backends.docker.process import GAP
from rep.backends.protocol import Cursor, Signal
from rep.model.rootfs import DockerImage
from tests.backends.docker.released import create_as_released
from tests.backends.workloads import Captured, box, finish, script, stdout_of
from tests.support.engine import TOOLBOX, docker, ensure_image


def logged_process(output):
    link = SimpleNamespace(uses_log=True)
    return LoggedProcess(link, None, output, Cursor(), spec=script("true"), directory="")


def test_records_are_not_repeated_and_gaps_are_marked():
    process = logged_process(output := Captured())
    for fields in (b"1 YQ==", b"1 YQ==", b"2 #98", b"x y", b"3 #999", b"", b"5 Yw==", b"2 #98"):
        process.on_record(b"stdout", fields)
    process.on_record(b"exit", b"0 5 1")
    assert (output.stdout, output.stderr) == (b"ab" + GAP + b"c", GAP)


def test_it_counts_0_for_a_relay_that_it_gave_up():
    process = logged_process(output := Captured())
    process.on_record(b"stdout", b"1 YQ==")
    process.on_record(b"exit", b"0 0 0")
    assert (output.stdout, output.stderr) == (b"a" + GAP, b"")


@pytest.mark.docker
async def test_it_is_adopted(connect, new_tag):
    first = await connect()
    image = ensure_image(new_tag(), changes=["ENV A=image"])
    container = await create_as_released(first, box(rootfs=DockerImage(image)))
    output = Captured()
    await container.run(script("echo up; exec sleep 600"), output)
    await output.shows(b"up\n")
    await first.close()

    adopted, output = await (await connect()).lookup("box"), Captured()
    process = await adopted.run(script("echo never"), output)
    await process.signal(Signal.TERM)
    # On busybox 1.38 that supervisor's relay may hang, which is marked.
    assert (await process.wait(), output.stdout.removesuffix(GAP)) == (143, b"up\n")
    check = script('[ "$A" = image ]', id="later", is_check=True)
    assert (await finish(adopted, check))[0] == 0


@pytest.mark.docker
async def test_the_status_and_output_of_one_that_died_are_read_from_its_log(connect):
    container = await create_as_released(await connect(), box())
    spec = script("echo hello; sleep 0.5; exit 6")
    assert await (await container.run(spec, Captured())).wait() == 6
    docker("kill", container.id)

    status, output = await finish(await (await connect()).lookup("box"), spec)
    assert (status, output.stdout.removesuffix(GAP)) == (6, b"hello\n")


@pytest.mark.docker
@pytest.mark.skipif("1.38" in TOOLBOX, reason="there, that supervisor may not count its output")
async def test_output_rotated_away_is_marked_and_the_status_survives(connect):
    container = await create_as_released(await connect(), box())
    process = await container.run(script("echo early; sleep 0.5; exit 6"), Captured())
    assert await process.wait() == 6
    flood = script("yes $(printf %04000d 0) | head -n 17000 > /proc/1/fd/1", id="f", user="root")
    await stdout_of(container, flood)

    status, output = await finish(await (await connect()).lookup("box"), script("true"))
    assert (status, output.stdout) == (6, GAP)
