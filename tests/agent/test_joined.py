"""A whole cell against a stand-in BBS and Locket, over mutual TLS."""

import json
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest
from msgspec.structs import replace

from rep.bbs.wire import routes
from rep.config.definitions import read_definition
from rep.model.definitions import DesiredLRP
from rep.model.records import Task
from tests.support.agent import ALL_ACCEPTED, running_agent
from tests.support.engine import published_addresses
from tests.support.fake_diego import open_diego
from tests.support.waiting import eventually
from tests.support.work import ROOTFS, env, lrp, sh, sim, task, work


@pytest.fixture
async def diego(tmp_path):
    async with open_diego(tmp_path) as diego:
        yield diego


def tls_settings(certificates):
    files = (certificates.ca_file, *certificates.cell)
    return dict(zip(("ca_cert_file", "cert_file", "key_file"), map(str, files), strict=True))


@asynccontextmanager
async def joined(diego, directory, backend="sim", **settings):
    defaults = {
        **tls_settings(diego.certificates),
        "cell_id": "cell_1",
        "bbs_address": diego.bbs.address,
        "locket_address": diego.locket.address,
        "polling_interval": "200ms",
        "evacuation_polling_interval": "50ms",
        "lock_retry_interval": "50ms",
    }
    tls = diego.certificates.client_context()
    async with running_agent(backend, directory, tls=tls, **defaults | settings) as agent:
        yield agent


@pytest.fixture
async def agent(diego, tmp_path):
    async with joined(diego, tmp_path) as agent:
        yield agent


def definition(kind, **fields):
    return read_definition(json.loads(json.dumps({"rootfs": ROOTFS, **fields})), kind)


async def start_task(diego, agent, action, **fields):
    diego.bbs.records.desire_task(definition(Task, task_guid="t", action=action, **fields))
    assert await agent.post(task("t")) == ALL_ACCEPTED
    await eventually(lambda: agent.log.find("run-step.running"))


async def start_lrp(diego, agent, state="RUNNING", *, action=None, **fields):
    desired = definition(DesiredLRP, process_guid="p", action=action or sim(), **fields)
    diego.bbs.records.desire_instance(replace(desired, domain="tests"), 0)
    assert await agent.post(lrp("p")) == ALL_ACCEPTED
    return await lrp_is(diego, state)


async def lrp_is(diego, state):
    await eventually(lambda: diego.bbs.records.actuals["p"][0].state == state)
    return diego.bbs.records.actuals["p"][0]


async def test_the_presence_lasts_as_long_as_the_cell(diego, tmp_path):
    async with joined(diego, tmp_path, placement_tags=["a"], zone="z2") as agent:
        presence, state = diego.locket.cells["cell_1"], await agent.get("/state")
        port = agent.rep_url.rpartition(":")[2]
        assert presence.rep_url == f"https://cell-1.cell.service.cf.internal:{port}"
        assert presence.rep_url == state["rep_url"]
        assert presence.rep_address == agent.api_url.replace("https", "http")
        assert (presence.zone, presence.placement_tags) == ("z2", ("a",))
        assert presence.capacity.memory_mb == 4096
        providers = [each.name for each in presence.rootfs_provider_list]
        assert providers == ["preloaded", "preloaded+layer", "docker"]
    assert not diego.locket.cells


async def test_a_restart_reuses_its_presence_and_syncs_at_once(diego, tmp_path):
    async with joined(diego, tmp_path) as agent:
        await start_task(diego, agent, sim(hold=True))
        left = diego.locket.resources["cell_1"]
    diego.locket.hold(left, 3600)
    async with joined(diego, tmp_path, polling_interval="1h"):
        await eventually(lambda: diego.bbs.records.tasks["t"].failed)
    assert diego.bbs.records.tasks["t"].failure_reason == "task container does not exist"


async def test_there_is_no_embedded_bbs(agent):
    assert (await agent.request("GET", "/api/tasks"))[0] == 404
    async with agent.http.get(f"{agent.api_url}/state") as reply:
        assert reply.status == 404
    async with agent.http.post(f"{agent.rep_url}/work", json=work(task("t", sim()))) as reply:
        assert reply.status == 400
        assert "desire the work there" in (await reply.json())["error"]


async def test_work_that_the_bbs_does_not_know_is_dropped(agent):
    assert await agent.post(task("unknown")) == ALL_ACCEPTED
    await agent.empty()
    assert not agent.log.find("creating-container")


async def test_a_requests_trace_id_goes_on_to_the_bbs(diego, agent):
    diego.bbs.records.desire_task(definition(Task, task_guid="t", action=sim()))
    headers = {"X-Vcap-Request-Id": "abc123"}
    await agent.request("POST", "/work", json=work(task("t")), headers=headers)
    (call,) = await eventually(lambda: diego.bbs.calls_to(routes.COMPLETE_TASK))
    assert call.headers["X-Vcap-Request-Id"] == "abc123"


async def test_outcomes_outlive_a_bbs_outage(diego, agent):
    action = sh("", env=env(SIM_DURATION="1s", SIM_RESULT="kept"))
    await start_task(diego, agent, action, result_file="/result")
    await start_lrp(diego, agent, action=sim(9, after="1s"))
    diego.bbs.go_down()
    for failure in ("failed-completing-task", "failed-to-crash-actual-lrp"):
        await eventually(lambda failure=failure: agent.log.find(failure))
    diego.bbs.come_back()
    await agent.empty()
    assert diego.bbs.records.tasks["t"].result == "kept"
    assert (await lrp_is(diego, "CRASHED")).crash_reason == "LOG: Exited with status 9"


async def test_losing_locket_stops_nothing(diego, agent):
    before = await start_lrp(diego, agent)
    diego.locket.go_down()
    diego.locket.expire("cell_1")
    await eventually(lambda: agent.log.find("lost-lock"))
    diego.locket.come_back()
    await eventually(lambda: diego.locket.cells)
    assert diego.bbs.records.actuals["p"][0] == before
    assert not agent.log.find("process-exit")


async def test_a_running_instance_stays_until_the_bbs_lets_it_go(diego, agent):
    await start_lrp(diego, agent, ports=[8080])
    diego.bbs.go_down()
    await agent.request("POST", "/evacuate")
    await eventually(lambda: agent.log.find("failed-to-generate-operations"))
    diego.bbs.come_back()
    await eventually(lambda: len(diego.bbs.calls_to(routes.EVACUATE_RUNNING)) >= 2)
    assert not agent.log.find("process-exit")
    diego.bbs.keep_container = False
    await eventually(lambda: agent.log.find("evacuation-complete"))


async def test_a_starting_instance_is_handed_back_at_once(diego, agent):
    await start_lrp(diego, agent, "CLAIMED", monitor=sim(1))
    await agent.request("POST", "/evacuate")
    await eventually(lambda: agent.log.find("evacuation-complete"))
    assert diego.bbs.records.actuals["p"][0].state == "UNCLAIMED"


@pytest.mark.parametrize(
    "route", [routes.EVACUATE_STOPPED, routes.EVACUATE_CRASHED], ids=["stopped", "crashed"]
)
async def test_an_instance_that_ends_while_evacuating_is_reported_so(diego, agent, route):
    actual = await start_lrp(diego, agent)
    await agent.request("POST", "/evacuate")
    if route is routes.EVACUATE_STOPPED:
        await agent.stop({"process_guid": "p", "instance_guid": actual.instance_guid})
    else:
        agent.cell.executor.fail(agent.cell.executor.find(actual.instance_guid), "boom")
    await eventually(lambda: agent.log.find("evacuation-complete"))
    assert len(diego.bbs.calls_to(route)) == 1


async def test_an_evacuating_record_with_no_container_is_removed(diego, agent):
    actual = await start_lrp(diego, agent)
    ghost = replace(actual, index=1, instance_guid="gone", presence="EVACUATING")
    diego.bbs.records._instances.actuals.put(ghost)
    await eventually(lambda: diego.bbs.calls_to(routes.REMOVE_EVACUATING))
    assert not diego.bbs.calls_to(routes.REMOVE_LRP)


async def test_routes_that_make_no_sense_crash_the_instance_with_the_cause(diego, agent):
    desired = replace(definition(DesiredLRP, action=sim()), routes={"internal-router": 5})
    diego.bbs.records.desire_instance(replace(desired, process_guid="p", domain="tests"), 0)
    await agent.post(lrp("p"))
    assert (await lrp_is(diego, "CRASHED")).crash_reason.startswith("invalid internal routes: ")


@pytest.mark.parametrize("identity", ["none", "foreign"])
async def test_a_stranger_is_refused_on_both_listeners(diego, agent, identity):
    context = ssl.create_default_context(cafile=diego.certificates.ca_file)
    if identity == "foreign":
        context.load_cert_chain(*diego.certificates.foreign)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=context)) as http:
        for url in (f"{agent.api_url}/ping", f"{agent.rep_url}/state"):
            with pytest.raises(aiohttp.ClientConnectionError):
                await http.get(url)
    assert await agent.request("GET", "/ping") == (200, "")


async def test_an_embedded_cell_can_use_mutual_tls_too(diego, tmp_path):
    tls, settings = diego.certificates.client_context(), tls_settings(diego.certificates)
    async with running_agent("sim", tmp_path, tls=tls, **settings) as agent:
        assert (await agent.get("/state"))["rep_url"].startswith("https://127.0.0.1:")
        assert not (await agent.run(task("t")))["failed"]


@pytest.mark.docker
async def test_ports_are_published_on_the_advertised_address(diego, tmp_path):
    async with joined(diego, tmp_path, "docker", advertise_address="127.0.0.2") as agent:
        actual = await start_lrp(diego, agent, action=sh("sleep 600"), ports=[8080])
        assert published_addresses(agent.cell_id) == {"127.0.0.2"} == {actual.address}
