"""The toolbox's self-test, and the ways in which builds of busybox differ.

CI has only Debian's busybox, so the official builds' two quirks are acted out on any build.
"""

import asyncio

import pytest

from rep.backends.docker import builtin, config, prober
from rep.backends.protocol import BackendError, Probe
from tests.backends.docker.released import create_as_released
from tests.backends.workloads import Captured, box, finish, script
from tests.support.engine import docker, ensure_image, leftovers
from tests.support.waiting import eventually

pytestmark = pytest.mark.docker

# As in busybox 1.38, `read` never returns once a trapped signal has come.
HANGING_READ = r"""
marking_trap() {
    case $1:$2 in -:* | *:EXIT) trap "$@" && return ;; esac
    marked="signalled=1; $1" && shift && trap "$marked" "$@"
}
hanging_read() {
    while [ -n "$signalled" ]; do /.rep/busybox sleep 1; done
    read "$@"
}
alias trap=marking_trap read=hanging_read
"""
# The child holds the pipes open, so the relays must be told that the process has ended.
COUNT = script("sleep 600 & seq 1 100000")
COUNTED = b"".join(b"%d\n" % number for number in range(1, 100_001))

WEB_SERVER = r"""
mkdir cgi-bin && printf '#!/bin/sh\nexec sleep 600\n' >cgi-bin/slow && chmod +x cgi-bin/slow
echo ok >index.html && exec httpd -f -p 8080
"""


@pytest.fixture
def unseen_toolbox(new_tag):
    """An image that has never been self-tested."""
    return ensure_image(new_tag(), changes=[f"LABEL unique={new_tag()}"])


async def test_output_is_whole_where_read_hangs_after_a_signal(backend, monkeypatch):
    monkeypatch.setattr(config, "SUPERVISOR", HANGING_READ + config.SUPERVISOR)
    status, output = await finish(await backend.create(box()), COUNT)
    assert (status, output.stdout == COUNTED, output.stderr) == (0, True, b"")


async def test_that_quirk_does_hold_up_the_supervisor_of_format_1(backend):
    container = await create_as_released(backend, box(), prelude=HANGING_READ)
    process = await container.run(script("sleep 600 & sleep 1"), Captured())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(process.wait(), 3)


async def test_probes_work_where_nc_takes_descriptor_3_and_ignores_alarms(
    connect, remote, monkeypatch
):
    async def failure(path, timeout_s=30):
        found = await container.probe(Probe(port=8080, path=path, timeout_s=timeout_s))
        return found and found.rpartition(": ")[2]

    async def is_up():
        return not await failure(None)

    container = await (await connect(endpoint=remote.endpoint)).create(box())
    monkeypatch.setattr(prober, "CONNECT", "trap '' ALRM" + prober.CONNECT)
    monkeypatch.setattr(prober, "TALK", "exec 3<&0" + prober.TALK)
    await container.run(script(WEB_SERVER), Captured())
    await eventually(is_up)
    assert await failure("/") is None
    assert (await failure("/missing")).startswith("received status code 404")
    assert await failure("/cgi-bin/slow", 0.3) == "timed out after 0.30 seconds"


@pytest.mark.parametrize(
    ("module", "name", "right", "wrong", "step"),
    [
        (config, "SUPERVISOR", "dd bs=1048576", "dd of=/dev/null", "pass on output"),
        (prober, "CONNECT", "exit $status", "exit 0", "make a TCP probe"),
        (prober, "TALK", ">&7", ">&3", "make an HTTP probe"),
        (prober, "CONNECT", "-USR1", "-KILL", "time a probe out"),
        (config, "SUPERVISOR", 'kill "-$2" "-$pid" ||', "kill -9 $pid ||", "signal a process"),
    ],
)
async def test_a_toolbox_on_which_a_step_fails_is_refused_until_it_passes(
    unseen_toolbox, stack_images, connect, owner, monkeypatch, module, name, right, wrong, step
):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, getattr(module, name).replace(right, wrong))
        refusal = rf"in {unseen_toolbox} cannot be the toolbox: it failed to {step}.*toolbox_image"
        with pytest.raises(BackendError, match=refusal):
            await connect(toolbox_image=unseen_toolbox)
    assert leftovers(owner.cell_id) == []
    stack_images.add_for(await (await connect(toolbox_image=unseen_toolbox)).create(box()))


async def test_a_pass_is_remembered_until_the_image_changes(
    unseen_toolbox, stack_images, connect, proxy, new_tag
):
    async def is_self_tested(handle):
        before = proxy.count("/start")
        backend = await connect(toolbox_image=unseen_toolbox, endpoint=proxy.endpoint)
        tested = proxy.count("/start") > before
        stack_images.add_for(await backend.create(box(handle)))
        return tested

    assert await is_self_tested("first")
    assert not await is_self_tested("again")
    docker("tag", unseen_toolbox, new_tag())  # So that it is removed afterwards.
    docker("tag", ensure_image(new_tag(), changes=[f"LABEL unique={new_tag()}"]), unseen_toolbox)
    assert await is_self_tested("moved")


async def test_the_former_default_stands_in_for_one_that_cannot_be_pulled(
    unseen_toolbox, stack_images, connect, monkeypatch
):
    default = "127.0.0.1:1/busybox:1.37.0-musl"
    with monkeypatch.context() as patch:
        patch.setattr(builtin, "DEFAULT_TOOLBOX", default)
        patch.setattr(builtin, "_FORMER_DEFAULT", unseen_toolbox)
        patch.setenv("PATH", "/nowhere")
        backend = await connect(toolbox_image=default)
    stack_images.add_for(container := await backend.create(box()))
    assert (await finish(container, COUNT))[1].stdout == COUNTED
