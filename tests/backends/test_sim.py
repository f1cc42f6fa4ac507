"""How the simulator is scripted. Time is virtual."""

import asyncio
import tracemalloc

import pytest

from rep.backends.protocol import BackendError, Signal
from rep.backends.sim import SimBackend
from rep.base.clock import monotonic_s
from rep.model.rootfs import DockerImage
from tests.backends.workloads import MIB, STACK, Captured, box, finish, program

pytestmark = pytest.mark.looptime

DAY_S = 86400


@pytest.fixture
def sim(owner):
    return SimBackend(owner=owner, stacks=[STACK])


async def seconds_for(awaitable):
    start_s = monotonic_s()
    await awaitable
    return pytest.approx(monotonic_s() - start_s)


async def test_each_phase_takes_its_fixed_time(sim):
    assert await seconds_for(sim.create(box())) == 0.010
    process = await (await sim.lookup("box")).run(program("anything"), Captured())
    assert await seconds_for(process.wait()) == 0.050
    assert await process.wait() == 0
    assert await seconds_for(sim.destroy("box")) == 0.005


async def test_capacity_is_fixed(sim):
    capacity = await sim.capacity()
    assert (capacity.memory_bytes, capacity.disk_bytes) == (16384 * MIB, 131072 * MIB)


async def test_a_duration_ends_even_a_long_running_process(sim):
    container = await sim.create(box(rootfs=DockerImage("busybox:latest")))
    spec = program("server", env={"SIM_DURATION": "1m30s"}, long_running=True)
    assert await seconds_for(finish(container, spec)) == 90


@pytest.mark.parametrize(
    "fields", [{"long_running": True}, {"env": {"SIM_HOLD": "1", "SIM_DURATION": "1s"}}]
)
async def test_a_held_process_runs_until_it_is_ended(sim, fields):
    container = await sim.create(box())
    process = await container.run(program("server", **fields), Captured())
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(process.wait(), DAY_S)

    assert sim.end("box", status=3, result=b"by hand")
    assert await process.wait() == 3
    assert await container.read("/any", limit_bytes=100) == b"by hand"
    assert not sim.end("box", status=4, result=b"")


async def test_end_leaves_timed_processes_alone(sim):
    assert not sim.end("box", status=3, result=b"")
    process = await (await sim.create(box())).run(program("task"), Captured())
    assert not sim.end("box", status=3, result=b"")
    assert await process.wait() == 0


async def test_a_result_outlasts_later_steps(sim):
    container = await sim.create(box())
    assert await container.read("/any", limit_bytes=100) == b""
    await finish(container, program("build", env={"SIM_RESULT": "built"}))
    await finish(container, program("tidy"))
    assert await container.read("/any", limit_bytes=100) == b"built"


async def test_a_signalled_process_leaves_no_result(sim):
    container = await sim.create(box())
    process = await container.run(program("build", env={"SIM_RESULT": "built"}), Captured())
    await process.signal(Signal.TERM)
    await asyncio.sleep(DAY_S)
    assert await process.wait() == 143
    assert await container.read("/any", limit_bytes=100) == b""


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SIM_DURATION", "5"),
        ("SIM_DURATION", "-1s"),
        ("SIM_EXIT_STATUS", "ok"),
        ("SIM_EXIT_STATUS", "-1"),
        ("SIM_EXIT_STATUS", "256"),
    ],
)
async def test_a_bad_value_names_its_variable(sim, name, value):
    container = await sim.create(box())
    with pytest.raises(BackendError, match=name):
        await container.run(program("task", env={name: value}), Captured())


async def test_addresses_and_ports_are_unique_among_the_living(sim):
    for handle in "abc":
        await sim.create(box(handle, ports=(8080,)))
    await sim.destroy("b")
    for handle in "de":
        await sim.create(box(handle, ports=(8080,)))
    networks = [(await sim.lookup(handle)).network for handle in "acde"]
    assert len({network.container_address for network in networks}) == 4
    assert len({network.host_ports[8080] for network in networks}) == 4


async def test_ports_run_out_and_come_back(sim):
    many = tuple(range(1, 40_000))
    await sim.create(box("one", ports=many))
    with pytest.raises(BackendError, match="no free host port"):
        await sim.create(box("two", ports=many))
    await sim.destroy("one")
    await sim.create(box("two", ports=many))


async def test_a_running_container_costs_about_a_kilobyte(sim):
    server, output = program("server", long_running=True), Captured()
    tracemalloc.start()
    try:
        for n in range(1000):
            await (await sim.create(box(f"box-{n}", ports=(8080,)))).run(server, output)
        used_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert used_bytes / 1000 < 1500
