"""The hooks of a container's extensions, and the backend's capabilities."""

import asyncio
from pathlib import Path

import msgspec
import pytest

from rep.backends.protocol import Mount
from rep.executor import executor
from rep.executor.errors import CreateError
from rep.executor.extensions import cell_extensions
from rep.executor.extensions.extension import Extension
from rep.executor.steps.errors import StepError
from tests.support.restarts import restartable
from tests.support.simulated import simulated_cell
from tests.support.work import lrp, sim, task

pytestmark = pytest.mark.looptime


class Witness(Extension):
    def __init__(self, name, calls, prepare=None):
        self._name, self._calls, self._prepare = name, calls, prepare

    async def prepare(self, plan):
        self._calls.append(f"prepare {self._name}")
        plan.notes[self._name] = ("noted",)
        if self._prepare:
            self._prepare(plan)

    async def restore(self, record):
        self._calls.append(f"restore {self._name} {record.notes[self._name][0]}")

    async def release(self, record, logger):
        self._calls.append(f"release {self._name}")


@pytest.fixture
def extend(monkeypatch):
    """Adds extensions to the cells that are started afterwards."""

    def extend(*more):
        monkeypatch.setattr(executor, "cell_extensions", lambda *a: [*cell_extensions(*a), *more])

    return extend


async def test_what_an_extension_adds_reaches_the_container_and_outlives_a_restart(extend):
    def add(plan):
        plan.mounts.append(Mount(Path("/data"), "/mnt", writable=True))
        plan.ports.append(61001)
        plan.variables["SIM_OUTPUT"] = "added"
        plan.memory_bytes += 5

    calls = []
    extend(Witness("a", calls, add), Witness("b", calls))
    async with restartable() as host:
        await host.cell.post(lrp("web", sim(), ports=[8080]))
        guid = (await host.cell.lrp_is("web", "RUNNING")).instance_guid
        spec = host.container(guid).spec
        assert (spec.ports, spec.memory_bytes) == ((8080, 61001), 64 * 2**20 + 5)
        assert spec.mounts == (Mount(Path("/data"), "/mnt", writable=True),)
        assert await host.cell.output("web") == "added"

        await asyncio.sleep(1)
        cell = await host.restart()
        assert cell.executor.find(guid).request.env["SIM_OUTPUT"] == "added"
        cell.stop(guid)
        await cell.empty()
    restored = ["restore a noted", "restore b noted"]
    assert calls == ["prepare a", "prepare b", *restored, "release b", "release a"]


async def test_all_are_released_in_reverse_when_a_later_one_fails(extend):
    def refuse(_plan):
        raise CreateError("no such volume")

    calls = []
    extend(Witness("a", calls), Witness("b", calls, refuse))
    async with simulated_cell() as cell:
        await cell.post(lrp("web", sim()))
        assert (await cell.lrp_is("web", "CRASHED")).crash_reason == "no such volume"
        await cell.empty()
    assert calls == ["prepare a", "prepare b", "release b", "release a"]


async def test_an_extensions_step_runs_beside_the_action(extend):
    class Failing(Extension):
        def steps(self, record, container, logger):
            return [self]

        async def perform(self, stop, ready):
            ready()
            await asyncio.sleep(10)
            raise StepError("the proxy has died")

    extend(Failing())
    async with simulated_cell() as cell:
        await cell.post(lrp("web", sim()))
        await cell.lrp_is("web", "RUNNING")
        assert (await cell.lrp_is("web", "CRASHED")).crash_reason == "the proxy has died"


async def test_work_that_needs_what_the_backend_lacks_is_refused_by_name(extend):
    writable = Mount(Path("/data"), "/mnt", writable=True)
    extend(Witness("a", [], lambda plan: plan.mounts.append(writable)))
    async with simulated_cell() as cell:
        cell.backend.capabilities = frozenset()
        await cell.post(lrp("web", sim()))
        reason = (await cell.lrp_is("web", "CRASHED")).crash_reason
    assert reason == "failed to create container: the sim backend has no writable mounts"


async def test_a_rule_of_the_wrong_shape_fails_its_task_and_is_named():
    async with simulated_cell() as cell:
        done = await cell.run(task("t", sim(), egress_rules=[{"protocol": "tcp", "ports": ["a"]}]))
    assert done.failure_reason.startswith("egress_rules: [0].ports[0]")


async def test_cached_directories_of_format_1_are_held_again():
    async with restartable() as host:
        dependency = {"from": "http://blobs.test/a", "to": "/tmp/a", "cache_key": "a"}
        await host.cell.post(lrp("web", sim(), cached_dependencies=[dependency]))
        guid = (await host.cell.lrp_is("web", "RUNNING")).instance_guid
        await asyncio.sleep(1)
        await host.kill()
        (rows,) = (rows for name, rows in host.disk.tables.items() if name.endswith("/containers"))
        old = msgspec.to_builtins(rows[guid])
        notes = old.pop("notes")
        rows[guid] = old | {"directories": notes["cached-directories"]}
        assert (await host.start()).executor.find(guid).notes == notes
