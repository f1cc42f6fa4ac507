"""What a cell sends to Loggregator, on the simulator and in virtual time."""

import asyncio
import signal
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from rep.agent.loggregator import Loggregator
from rep.backends.protocol import BackendError, Usage
from rep.base.clock import monotonic_s
from rep.executor.volumes.sim import SimDriver
from rep.model.auction import LRPUpdate
from rep.output.loggregator.ingress import IngressError
from rep.output.loggregator.wire import Envelope
from tests.support.loggregator import Envelopes
from tests.support.memory_store import MemoryStore
from tests.support.simulated import failing, simulated_cell
from tests.support.work import download, env, lrp, serial, sh, sim, task

pytestmark = pytest.mark.looptime

MB = 2**20
TAGS = {"source_id": {"static": "app"}, "process": {"dynamic": "INSTANCE_GUID"}}


class Agent(Envelopes):
    down = False

    async def open(self, _config):
        return self

    @asynccontextmanager
    async def stream(self):
        yield self._send

    async def _send(self, batch):
        if self.down:
            raise IngressError("refused")
        self.envelopes += map(Envelope.FromString, batch.batch)


@asynccontextmanager
async def sending(loggregator=None, **settings):
    metron, keys = Agent(), {"loggregator_use_v2_api": True, **(loggregator or {})}
    async with simulated_cell(agent=Loggregator(metron.open), loggregator=keys, **settings) as cell:
        yield cell, metron


async def test_each_line_of_a_task_has_diegos_source():
    dependency = {"name": "pack", "from": "http://b/p", "to": "/p", "log_source": "DEP"}
    action = serial(
        download("http://b/app", artifact="app", log_source="DOWN"),
        sim(says="secret\n", suppress_log_output=True),
        sim(3, says="one\n\ntwo", log_source="APP/TASK/t"),
    )
    fields = {"log_guid": "g", "log_source": "STG", "metric_tags": {"space": {"static": "s"}}}
    async with sending(cell_id="c") as (cell, metron):
        await cell.run(task("t", action, cached_dependencies=[dependency], **fields))
        await cell.empty()
        assert await cell.output("t") == "one\n\ntwo"
    assert [(source, text.partition(" (")[0]) for source, _, text in metron.logs("g")] == [
        ("DEP", "Downloading pack..."),
        ("DEP", "Downloaded pack"),
        ("STG", "Cell c creating container for instance t"),
        ("STG", "Cell c successfully created container for instance t"),
        ("DOWN", "Downloading app..."),
        ("DOWN", "Downloaded app"),
        ("APP/TASK/t", "one"),
        ("APP/TASK/t", "two"),
        ("APP/TASK/t", "Exit status 3"),
        ("STG", "Cell c destroying container for instance t"),
        ("STG", "Cell c successfully destroyed container for instance t"),
    ]
    first = metron.of("log")[0]
    ids = {"source_id": "g", "instance_id": "0"}
    assert dict(first.tags) == {**ids, "origin": "rep", "source_type": "DEP", "space": "s"}
    assert (first.source_id, first.instance_id) == ("g", "0")


async def test_output_needs_a_log_guid_unless_an_earlier_release_stored_none():
    async with sending() as (cell, metron):
        monitor = sim(says="checked\n", log_source="HEALTH")
        await cell.post(lrp("p", sim(says="private\n"), metric_tags=TAGS, monitor=monitor))
        actual = await cell.lrp_is("p", "RUNNING")
        await asyncio.sleep(1)
        assert {"private", "checked"}.isdisjoint(metron.lines("app"))
        assert "Container became healthy" in metron.lines("app")
        container = cell.executor.find(actual.instance_guid)
        container.request = replace(container.request, log_guid=None)
        await asyncio.sleep(31)
        assert ("HEALTH", "OUT", "checked") in metron.logs("app")


async def test_a_suppressed_check_stays_out_of_the_apps_log():
    async with sending() as (cell, metron):
        monitor = sim(says="checked\n", suppress_log_output=True)
        await cell.post(lrp("p", sim(), log_guid="app", metric_tags=TAGS, monitor=monitor))
        actual = await cell.lrp_is("p", "RUNNING")
        assert "checked" in await cell.output(actual.instance_guid, verbose=True)
    assert "Container became healthy" in metron.lines("app")
    assert "checked" not in metron.lines("app")


async def test_an_instance_that_gets_new_tags_and_then_fails_its_check():
    checks = {"checks": [{"http_check": {"port": 80, "interval_ms": 1000}}], "log_source": "H"}
    fields = {"log_guid": "g", "metric_tags": TAGS, "env": env(SIM_FAIL_AFTER="10s")}
    settings = {"enable_healthcheck_metrics": True, "log_vocabulary": "2024"}
    async with sending(**settings) as (cell, metron):
        await cell.post(lrp("p", sim(), index=2, check_definition=checks, **fields))
        guid = (await cell.lrp_is("p", "RUNNING", 2)).instance_guid
        cell.update(guid, LRPUpdate(metric_tags={"name": "new"}))
        await cell.until(lambda: "Container became unhealthy" in metron.lines("g"))
        (failed,) = cell.log.find("run-step-failed-with-nonzero-status-code")
        assert failed["data"]["status-code"] == 5
    before, error = metron.of("log", "app")[0], metron.of("log", "g")[0]
    assert (before.instance_id, before.tags["process"]) == ("2", guid)
    assert (error.instance_id, error.tags["name"], error.tags["source_type"]) == ("2", "new", "H")
    assert error.log.payload.startswith(b"Liveness check unsuccessful")
    (counted,) = metron.counters("HTTPLivenessChecksFailedCount")
    assert (counted.counter.delta, counted.source_id, counted.instance_id) == (1, "rep", "cell-1")


async def test_a_containers_metrics_follow_its_usage(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    excluded = {"loggregator_app_metric_exclusion_filter": ["tx_bytes"]}
    async with sending(excluded, set_cpu_weight=True) as (cell, metron):
        cores = 64 * 8 * MB / (await cell.backend.capacity()).memory_bytes
        limit = {"bytes_per_second": 1000}
        action = sim(says="x" * 300 + "\n")
        await cell.post(lrp("p", action, log_guid="g", metric_tags=TAGS, log_rate_limit=limit))
        guid, since_s = (await cell.lrp_is("p", "RUNNING")).instance_guid, monotonic_s()

        async def usage():  # Twice its entitlement for 35 s, and then nothing.
            cpu_ns = round(2 * cores * min(monotonic_s() - since_s, 35) * 1e9)
            sizes = {"memory_bytes": 5 * MB, "disk_bytes": 7 * MB, "rx_bytes": 11, "tx_bytes": 13}
            return {guid: Usage(cpu_ns=cpu_ns, **sizes)}

        cell.backend.usage = usage
        await asyncio.sleep(80)
    second = metron.gauges("cpu")[1]
    assert {name: (each.value, each.unit) for name, each in second.gauge.metrics.items()} == {
        "cpu": (pytest.approx(200 * cores), "percentage"),
        "memory": (5 * MB, "bytes"),
        "disk": (7 * MB, "bytes"),
        "memory_quota": (64 * MB, "bytes"),
        "disk_quota": (128 * MB, "bytes"),
    }
    assert (second.source_id, second.instance_id, second.tags["process"]) == ("app", "0", guid)
    assert metron.values("cpu_entitlement") == pytest.approx([0, 200, 67, 0, 0], abs=3)
    ages_s = [age_ns / 1e9 for age_ns in metron.values("container_age")]
    assert ages_s == pytest.approx([15, 30, 45, 60, 75], abs=0.5)
    assert metron.values("absolute_entitlement")[-1] == pytest.approx(ages_s[-1] * cores * 1e9)
    *lasting, over = (each.timer for each in metron.of("timer"))
    assert {(each.name, each.start, each.stop < 0) for each in lasting} == {
        ("spike", over.start, True)
    }
    assert (over.stop - over.start) / 1e9 == pytest.approx(60, abs=0.1)
    received = metron.counters("rx_bytes")[0]
    assert (received.counter.total, received.source_id) == (11, "app")
    assert (dict(received.tags), metron.counters("tx_bytes")) == ({"origin": "rep"}, [])
    assert metron.values("log_rate")[:2] == pytest.approx([20, 0], abs=0.1)
    assert set(metron.values("log_rate_limit")) == {1000}
    own = {
        name: (value.value, value.unit)
        for each in metron.of("gauge", "rep")
        for name, value in each.gauge.metrics.items()
        if each.tags.get("zone") == "z1"
    }
    assert len(own) == 12
    assert own["CapacityAllocatedMemory"] == (64, "MiB")
    assert own["ContainerUsageDisk"] == (7, "MiB")
    assert (own["ContainerCount"], own["StartingContainerCount"][0]) == ((1, "Metric"), 0)
    assert own["CapacityRemainingContainers"][0] == own["CapacityTotalContainers"][0] - 1


@pytest.mark.parametrize("year", ["2016", "2024"])
async def test_the_cell_counts_and_times_what_happens_whatever_its_vocabulary(year):
    async with sending(log_vocabulary=year) as (cell, metron):
        limit = {"bytes_per_second": 5}
        await cell.run(task("loud", sim(says="far too much\n"), log_rate_limit=limit))
        await cell.empty()
        failing(cell.backend, "create", BackendError("no"), times=1)
        await cell.post(task("rejected", sh("true")))
        await asyncio.sleep(40)
        cell.backend.world.set_outage("away")
        await asyncio.sleep(30)
        cell.backend.world.set_outage("")
    times = {
        "GardenContainerCreationSucceededDuration": 1,
        "GardenContainerCreationFailedDuration": 1,
        "ContainerSetupSucceededDuration": 1,
        "ContainerSetupFailedDuration": 1,
        "GardenContainerDestructionSucceededDuration": 2,
        "RepBulkSyncDuration": 2,
        "StalledGardenDuration": 1,
    }
    assert {name: len(metron.gauges(name)) for name in times} == times
    assert metron.values("GardenHealthCheckFailed") == [0, 0, 1]
    for name in ("ContainerCompletedCount", "AppInstanceExceededLogRateLimitCount"):
        assert len(metron.counters(name)) == 1


async def test_certificates_are_counted_and_the_proxys_memory_is_left_out():
    settings = {"instance_identity_cred_dir": "/x", "enable_container_proxy": True}
    async with sending(**settings) as (cell, metron):
        await cell.post(lrp("p", sim(), ports=[8080], metric_tags=TAGS))
        guid = (await cell.lrp_is("p", "RUNNING")).instance_guid
        assert cell.executor.find(guid).item.memory_mb > 64
        await asyncio.sleep(16)
    assert metron.values("memory_quota") == [64 * MB]
    for name in ("CredCreation", "C2CCredCreation"):
        assert len(metron.counters(f"{name}SucceededCount")) == 1
        assert len(metron.gauges(f"{name}SucceededDuration")) == 1


async def test_a_restart_keeps_a_containers_age_and_makes_up_no_burst_of_cpu():
    async def usage():
        return {guid: Usage(cpu_ns=90 * 10**9, memory_bytes=1, disk_bytes=1)}

    async with sending(store=(store := MemoryStore())) as (cell, metron):
        await cell.post(lrp("p", sim(), metric_tags=TAGS))
        guid, machine = (await cell.lrp_is("p", "RUNNING")).instance_guid, cell.backend.world
    await asyncio.sleep(1000)
    async with sending(store=store, machine=machine, seed=1) as (cell, metron):
        cell.backend.usage = usage
        await asyncio.sleep(16)
        assert [sample.cpu_fraction for sample in cell.cell.metrics.samples.values()] == [0]
    assert metron.values("cpu") == [0]
    assert metron.values("container_age") == [pytest.approx(1015e9, abs=1e9)]


async def test_calls_to_a_volume_driver_are_timed_and_their_failures_counted(monkeypatch):
    driver = SimDriver("nfs", failing={"unmount"})
    monkeypatch.setattr("rep.agent.worlds.no_drivers", driver.find)
    mount = {"driver": "nfs", "container_dir": "/d", "mode": "r", "shared": {"volume_id": "v"}}
    async with sending() as (cell, metron):
        await cell.run(task("t", sim(), volume_mounts=[mount]))
        await cell.empty()
    for name in ("MountDuration", "MountDurationFornfs", "UnmountDuration"):
        assert len(metron.gauges(f"Volman{name}")) == 1
    assert [len(metron.counters(f"Volman{verb}Errors")) for verb in ("Mount", "Unmount")] == [0, 1]


async def test_an_evacuation_that_runs_out_of_time_says_so_to_the_app():
    async with sending(cell_id="c", evacuation_timeout="35s") as (cell, metron):
        await cell.post(lrp("p", sim(), log_guid="app", metric_tags=TAGS))
        guid = (await cell.lrp_is("p", "RUNNING")).instance_guid
        cell.cell.evacuate()
        await cell.cell.ended.wait()
        await cell.cell.shut_down(signal.SIGTERM, hurry=asyncio.Event())
    assert metron.lines("app")[2:5] == [
        f"Cell c requesting replacement for instance {guid}",
        f"Cell c reached evacuation timeout for instance {guid}",
        f"Cell c stopping instance {guid}",
    ]
    assert metron.values("StrandedEvacuatingActualLRPs") == [1]


async def test_an_outage_delays_no_task_and_its_whole_loss_is_logged(monkeypatch):
    monkeypatch.setattr("rep.output.loggregator.outbox.MAX_BYTES", 50_000)
    steps = serial(*[sim(says=("x" * 99 + "\n") * 100, after="1s")] * 30)
    async with sending() as (cell, metron):
        metron.down, since_s = True, monotonic_s()
        await cell.run(task("t", steps, log_guid="g"))
        assert monotonic_s() - since_s < 31
        await cell.empty()
        metron.down = False
        await asyncio.sleep(15)
        losses = [each["data"]["lines"] for each in cell.log.find("loggregator-dropped-envelopes")]
        assert 2 <= len(losses) <= 4
        assert sum(losses) == cell.executor.runtime.meter.delivery.dropped_lines
        arrived = [line for line in metron.lines("g") if not line.startswith("[rep:")]
        assert len(arrived) + sum(losses) == 30 * 101 + 4
        changes = [each for each in cell.log.messages if each.endswith("available")]
        assert changes == ["rep.loggregator-unavailable", "rep.loggregator-available"]
