"""A real cell and a receiver, over gRPC with mutual TLS."""

import asyncio
import re
import time
from collections import Counter

import pytest

from rep.config.files import ConfigError
from rep.config.settings import load_config
from tests.agent.test_joined import joined, start_task
from tests.support.agent import agent_process, running_agent
from tests.support.cluster import running_cluster
from tests.support.fake_diego import open_diego
from tests.support.loggregator import open_receiver, write_certificates
from tests.support.waiting import eventually
from tests.support.work import env, lrp, serial, sh, sim, task


@pytest.fixture
async def metron(tmp_path):
    async with open_receiver(tmp_path) as metron:
        yield metron


async def figures(agent):
    _, text = await agent.request("GET", "/metrics")
    return {name: float(n) for name, n in re.findall(r"^rep_(.*loggregator.*) (\S+)$", text, re.M)}


async def test_an_agent_that_is_away_then_stuck_and_then_back(metron, tmp_path, monkeypatch):
    monkeypatch.setattr("rep.output.loggregator.outbox.MAX_BYTES", 2**20)
    keys = metron.settings | {"loggregator_batch_max_size": 7}
    metron.go_down()
    async with running_agent("sim", tmp_path, loggregator=keys, report_interval="300ms") as agent:
        await agent.run(task("early", sim(says="early\n"), log_guid="g"))
        await eventually(lambda: agent.log.find("loggregator-unavailable"))
        assert (await figures(agent))['cell{state="loggregator_unavailable"}'] == 1
        metron.come_back()
        await eventually(lambda: "early" in metron.lines("g"))

        metron.reading.clear()
        flood = env(SIM_OUTPUT=("x" * 9999 + "\n") * 50)
        steps = serial(*[sh("true")] * 30)
        assert not (await agent.run(task("flood", steps, env=flood, log_guid="f")))["failed"]
        await agent.empty()
        stuck = await figures(agent)
        assert 0 < stuck['loggregator_bytes{state="queued"}'] <= 2**20
        metron.reading.set()
        assert (await agent.request("POST", "/v1/lrps/a/instances/b/stop"))[0] == 500
        await eventually(lambda: 1 in metron.values("RequestsFailed"))
        await eventually(lambda: "successfully destroyed" in metron.lines("f")[-1])
        dropped = (await figures(agent))["loggregator_dropped_lines_total"]
    arrived = [line for line in metron.lines("f") if not line.startswith("[rep:")]
    assert dropped > 0
    assert len(arrived) + dropped == 30 * 51 + 4
    assert sum(each["data"]["lines"] for each in agent.log.find("dropped-envelopes")) == dropped
    assert max(metron.batch_sizes) == 7
    succeeded = {
        each.tags["request-type"]: each.gauge.metrics["RequestsSucceeded"].value
        for each in metron.gauges("RequestsSucceeded")
    }
    assert (len(succeeded), succeeded["Perform"], succeeded["StopLRPInstance"]) == (7, 2, 0)
    assert metron.values("StrandedEvacuatingActualLRPs") == [0]  # It was sent on the way out.


@pytest.mark.parametrize("fault", ["unknown client", "silence"])
async def test_a_batch_that_the_agent_never_read_waits_for_the_next_run(
    metron, tmp_path, monkeypatch, fault
):
    keys, same = metron.settings, {"cell_id": "c"}
    if fault == "unknown client":
        keys |= {k: v for k, v in write_certificates(tmp_path, "other").items() if "_ca_" not in k}
    with monkeypatch.context() as patch:
        patch.setattr("rep.output.loggregator.ingress.TIMEOUT_S", 0.5)
        patch.setattr("rep.output.loggregator.sender._FLUSH_S", 0.1)
        async with running_agent("sim", tmp_path, loggregator=keys, **same) as agent:
            if fault == "silence":
                await eventually(lambda: metron.gauges("GardenHealthCheckFailed"))
                metron.hang()
                patch.setattr(metron, "_down", True)
            await agent.run(task("t", sim(says="kept\n"), log_guid="g"))
            await eventually(lambda: agent.log.find("loggregator-unavailable"))
    assert metron.lines("g") == []
    async with running_agent("sim", tmp_path, loggregator=metron.settings, **same):
        await eventually(lambda: "kept" in metron.lines("g"))


async def test_each_cell_of_a_cluster_sends_under_its_own_id(metron):
    async with running_cluster(cells=2, loggregator=metron.settings):
        await eventually(lambda: len({each.instance_id for each in metron.envelopes}) == 2)


async def test_a_joined_cell_sends_what_the_bbs_defined(metron, tmp_path):
    async with (
        open_diego(tmp_path) as diego,
        joined(diego, tmp_path, loggregator=metron.settings) as agent,
    ):
        tags = {"app_name": {"static": "dora"}}
        await start_task(diego, agent, sim(says="hello\n"), log_guid="g", metric_tags=tags)
        await eventually(lambda: "hello" in metron.lines("g"))
    assert {each.tags["app_name"] for each in metron.of("log")} == {"dora"}


async def test_a_cell_starts_without_its_files(metron, tmp_path):
    keys = metron.settings | {"loggregator_key_path": str(tmp_path / "gone")}
    async with running_agent("sim", tmp_path, loggregator=keys) as agent:
        assert not (await agent.run(task("t", sim(), log_guid="g")))["failed"]
        (line,) = agent.log.find("failed-to-initialize-metron-client")
        assert "loggregator_key_path: cannot read" in line["data"]["error"]
        assert await figures(agent) == {}


@pytest.mark.parametrize(
    ("keys", "is_on", "warning"),
    [
        (None, False, None),
        ({}, False, None),
        ({"loggregator_api_port": 1, "loggregator_job_ip": "x"}, True, None),
        ({"loggregator_api_port": 1, "LOGGREGATOR_USE_V2_API": False}, False, None),
        ({"loggregator_app_metric_exclusion_filter": None, "BatchFlushInterval": 0}, False, None),
        ({"loggregator_api_prot": 1}, False, 'did you mean "loggregator_api_port"'),
    ],
)
def test_the_keys(keys, is_on, warning):
    warnings = []
    config = load_config(None, environ={}, flags={"loggregator": keys}, warn=warnings.append)
    assert config.loggregator.is_on == is_on
    assert [warning in each for each in warnings] == ([True] if warning else [])


def test_a_bad_value_is_named():
    flags = {"loggregator": {"loggregator_api_port": 70_000}}
    with pytest.raises(ConfigError, match=r"loggregator\.loggregator_api_port: .*65535"):
        load_config(None, environ={}, flags=flags, warn=print)


COUNTING = """
printf 'begun '
n=0
until [ $n -ge 300 ]; do n=$((n + 1)); echo line $n >&2; sleep 0.01; done
echo ended
exec sleep 600
"""


async def test_lines_arrive_through_a_kill(backend, metron, tmp_path):
    settings = {
        "cell_id": f"kill-{metron.port}",
        "loggregator": metron.settings,
        "container_metrics_report_interval": "500ms",
    }
    tags = {"source_id": {"static": "g"}}
    async with agent_process(backend, tmp_path, **settings) as agent:
        await agent.post(lrp("p", sh(COUNTING), log_guid="g", metric_tags=tags))
        await eventually(lambda: "line 20" in metron.lines("g"))
        seen_ns = time.time_ns()  # A later batch shows that this one is confirmed.
        await eventually(lambda: metron.envelopes[-1].timestamp > seen_ns)
        metron.go_down()  # So that some lines have been read, and not sent.
        await agent.printed("p", "line 80")
        await asyncio.sleep(0.3)
        agent.process.kill()
    ages_before = len(metron.gauges("container_age"))
    metron.come_back()
    async with agent_process(backend, tmp_path, **settings) as agent:
        await eventually(lambda: "line 100" in metron.lines("g"))
        agent.process.kill()  # This time, while lines are being sent.
    async with agent_process(backend, tmp_path, **settings):
        await eventually(lambda: {"begun ended", "line 300"} <= set(metron.lines("g")))
        await eventually(lambda: metron.gauges("container_age")[ages_before:])
    counts = Counter(line for line in metron.lines("g") if line.startswith("line"))
    assert list(counts) == [f"line {n}" for n in range(1, 301)]
    assert max(counts.values()) <= 3  # What was on its way at a kill may come again.
    assert len([line for line in metron.lines("g") if "successfully created" in line]) == 1
    born_ns = [
        each.timestamp - each.gauge.metrics["container_age"].value
        for each in metron.gauges("container_age")
    ]
    created = next(each for each in metron.of("log") if b"successfully created" in each.log.payload)
    assert born_ns == pytest.approx([created.timestamp] * len(born_ns), abs=5e8)
    assert metron.values("memory")[-1] > 0
