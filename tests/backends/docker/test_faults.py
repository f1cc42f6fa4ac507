"""Calls to the engine that are cut, come late or hang."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace

import pytest

from rep.backends.docker import host
from rep.backends.protocol import BackendError, BackendUnavailableError, Cursor, Mount, Signal
from rep.model.rootfs import DockerImage
from tests.backends.docker.registry import Registry
from tests.backends.workloads import MIB, Captured, box, entry, program, script, write_tar
from tests.support.engine import busybox_rootfs, docker, ensure_image, leftovers
from tests.support.engine_proxy import EngineProxy, Fault
from tests.support.waiting import eventually

pytestmark = pytest.mark.docker

FAULTS = {
    "reply-lost": {"cut_after": -1},
    "body-cut": {"cut_after": 20},
    "request-late": {"hang_up": True, "hold": True},
}


class FirstTimeProxy(EngineProxy):
    """Gives its fault to the first request of each kind, since the last `forget`."""

    def __init__(self, effects):
        super().__init__()
        self.struck = {}
        self._effects = effects

    def fault_for(self, line):
        kind = re.sub(r"[0-9a-f]{12,}", "ID", line.partition("?")[0])
        if kind in self.struck or kind == "GET /_ping":
            return Fault("")
        self.struck[kind] = Fault("", **self._effects)
        return self.struck[kind]

    def forget(self):
        for fault in self.struck.values():
            fault.lift()
        self.struck.clear()


async def repeat(call):
    """As the executor does."""
    async with asyncio.timeout(120):
        while True:
            with suppress(BackendUnavailableError):
                return await call()


@pytest.mark.parametrize("effects", FAULTS.values(), ids=FAULTS)
async def test_repeating_each_call_gives_the_right_result(
    connect, owner, tmp_path, new_tag, effects
):
    (tmp_path / "cache/entry").mkdir(parents=True)
    (tmp_path / "cache/entry/f").write_text("mounted\n")
    tar = write_tar(tmp_path / "t", entry("big", b"x" * MIB))
    rootfs = DockerImage(ensure_image(new_tag()))
    spec = box(rootfs=rootfs, mounts=(Mount(tmp_path / "cache/entry", "/dep"),))
    await connect()

    async with FirstTimeProxy(effects) as proxy:

        async def afresh(call):
            proxy.forget()
            return await repeat(call)

        async def create():
            await backend.destroy("box")
            return await backend.create(spec)

        backend = await afresh(lambda: connect(endpoint=proxy.endpoint))
        container = await afresh(create)
        await afresh(lambda: container.stream_in(tar, to=".", user="vcap"))
        output, cursor = Captured(), Cursor()
        work = script("echo ran >> log; cat /dep/f; trap 'exit 9' TERM; echo up; sleep 600 & wait")
        process = await afresh(lambda: container.run(work, output, cursor))
        await output.shows(b"up\n")
        await afresh(lambda: process.signal(Signal.TERM))
        assert (await process.wait(), output.stdout) == (9, b"mounted\nup\n")
        assert await afresh(lambda: container.read("/home/vcap/log", limit_bytes=9)) == b"ran\n"
        await afresh(lambda: container.stream_out("big", user="vcap", into=tmp_path / "out"))
        assert (tmp_path / "out").read_bytes() == b"x" * MIB
        await afresh(lambda: backend.destroy("box"))
        proxy.forget()
        await eventually(lambda: not leftovers(owner.cell_id), interval_s=0.2)


@pytest.fixture
async def hasty(connect, proxy, container):
    """A backend that waits little, and its view of the container."""
    backend = await repeat(lambda: connect(endpoint=proxy.endpoint, timeout_s=1))
    backend._engine.stall_s = 60
    return backend, await repeat(lambda: backend.lookup("box"))


async def test_no_call_waits_for_ever_on_an_engine_that_hangs(hasty, proxy, tmp_path):
    backend, container = hasty
    process = await repeat(lambda: container.run(program("sleep", "600"), Captured()))
    tar = write_tar(tmp_path / "t", entry("big", bytes(20 * MIB)))
    await repeat(lambda: container.stream_in(tar, to=".", user="vcap"))

    async def enter_session():
        async with container.exec(program("true"), Captured()):
            pass

    async def all_time_out(*calls):
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        assert [type(each) for each in outcomes] == [BackendUnavailableError] * len(calls)

    backend._engine.stall_s = 1
    stall = proxy.inject("/exec/.*/start", stall_after=0)
    await all_time_out(
        container.stream_in(tar, to=".", user="vcap"),
        container.stream_out("big", user="vcap", into=tmp_path / "out"),
    )
    stall.lift()
    proxy.freeze()
    await all_time_out(
        backend.create(box("new")),
        backend.destroy("other"),
        backend.handles(),
        backend.capacity(),
        backend.usage(),
        container.run(program("true", id="next"), Captured()),
        container.read("/etc/passwd", limit_bytes=MIB),
        container.out_of_memory(),
        process.signal(Signal.TERM),
        enter_session(),
    )
    backend._engine.stall_s = 60
    proxy.restore()
    await repeat(lambda: process.signal(Signal.TERM))
    assert await process.wait() == 143


async def test_records_that_go_silent_are_opened_again(hasty, proxy):
    _, container = hasty
    stall, output = proxy.inject("/attach.*stdout", stall_after=2000, times=1), Captured()
    cursor, spec = Cursor(), script("sleep 0.2; seq 2000; exit 9")
    process = await repeat(lambda: container.run(spec, output, cursor))
    assert await process.wait() == 9
    assert output.stdout.split() == [b"%d" % n for n in range(1, 2001)]
    assert stall.hits == 1


async def test_a_paused_container_is_given_up_and_can_be_destroyed(hasty):
    backend, container = hasty
    process = await repeat(lambda: container.run(program("sleep", "600"), Captured()))
    docker("pause", container.id)
    backend._engine.stall_s = 0.5
    with pytest.raises(BackendError, match="paused or hung"):
        await process.wait()
    with pytest.raises(BackendError, match="paused or hung"):
        await container.read("/etc/passwd", limit_bytes=MIB)
    await repeat(lambda: backend.destroy("box"))


async def test_containers_that_hang_hold_up_no_other(connect, proxy, monkeypatch):
    monkeypatch.setattr(host, "_LONGEST_S", 0.05)
    backend = await connect(endpoint=proxy.endpoint)
    creates = proxy.inject("/containers/create.*stuck", hold=True, status=400)
    removals = proxy.inject("GET /containers/.*stuck", hold=True)
    stuck = [asyncio.create_task(backend.create(box(f"stuck-{n}"))) for n in range(13)]
    stuck += [asyncio.create_task(backend.destroy(f"also-stuck-{n}")) for n in range(13)]
    await eventually(lambda: creates.hits == removals.hits == 13, timeout_s=30)
    await backend.create(box())
    await backend.destroy("box")
    assert not any(call.done() for call in stuck)
    creates.lift()
    removals.lift()
    await asyncio.gather(*stuck, return_exceptions=True)


async def test_a_registry_that_hangs_is_not_taken_for_an_outage(backend):
    backend._engine.stall_s = 0.5
    async with Registry(busybox_rootfs(applets=())) as registry:
        registry.answering.clear()
        with pytest.raises(BackendError, match="the registry has stalled"):
            await backend.image_defaults(DockerImage(f"{registry.host}/a:b"))


async def test_cells_share_one_watch_on_the_engine(connect, proxy, owner):
    first = await connect(endpoint=proxy.endpoint)
    cells = [first.sibling(replace(owner, uuid=str(n))) for n in range(20)]
    watches = [cell.availability() for cell in cells]
    await proxy.cut()
    assert all(await asyncio.gather(*map(anext, watches)))
    proxy.restore()
    assert not any(await asyncio.gather(*map(anext, watches)))
    assert proxy.count("/_ping") < len(cells)
    for cell in cells:
        await cell.close()
