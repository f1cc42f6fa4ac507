"""How a cell appears to the control plane, who may call it, and how it leaves."""

import json
import signal
import ssl

import aiohttp
import pytest

from tests.diego.harness.cell import containers, until_gone
from tests.diego.harness.certificates import Certificates
from tests.support.reference import capture_lines
from tests.support.waiting import eventually

replays = pytest.mark.replays


def stock_output(*command):
    (call,) = [each for each in capture_lines("cfdot.jsonl") if each.get("command") == [*command]]
    return json.loads(call["stdout"])


@replays("idle")
async def test_an_idle_cell_looks_like_the_stock_one_until_it_leaves(plane, start_cell, scenario):
    cell = await start_cell("cell-1", "-zone", "z2")
    own = {"cell_id": cell.id, "rep_url": f"https://127.0.0.1:{cell.port}"}
    presence = own | {"zone": "z2", "rep_address": f"http://127.0.0.1:{cell.admin_port}"}
    assert await plane.cfdot("cells") == [stock_output("cells") | presence]
    state = stock_output("cell-state", "cell-1") | own | {"Zone": "z2"}
    assert await plane.cfdot("cell-state", cell.id) == [state]

    # The fourth renewal comes after the first grant has expired.
    renewed = f"SELECT 1 FROM locks WHERE path = '{cell.id}' AND modified_index > 4"
    await eventually(lambda: plane.database.execute(renewed), interval_s=1)
    assert await cell.stop() == 0
    assert await plane.cfdot("cells") == []


async def test_both_listeners_refuse_strangers(start_cell, certificates, tmp_path):
    cell = await start_cell()
    foreign = Certificates(tmp_path)

    async def status(url, identity, version):
        context = certificates.client_context(identity)
        context.minimum_version = context.maximum_version = version
        async with aiohttp.ClientSession() as http, http.get(url, ssl=context) as reply:
            return reply.status

    for address in (f"127.0.0.1:{cell.admin_port}/ping", f"127.0.0.1:{cell.port}/state"):
        for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
            for stranger in (None, foreign):
                with pytest.raises(aiohttp.ClientConnectionError):
                    await status(f"https://{address}", stranger, version)
            assert await status(f"https://{address}", certificates, version) == 200
        with pytest.raises(aiohttp.ClientError):
            await status(f"http://{address}", None, version)


async def start_work(plane, scenario):
    """Gives the guid of the instance."""
    await scenario.desire(plane)
    instance = await plane.cfdot.instance("lrp-present", "RUNNING")
    await plane.cfdot.task("task-present", "Running")
    assert await containers(instance["instance_guid"])
    return instance["instance_guid"]


@replays("sigterm")
@pytest.mark.converging
async def test_sigterm_is_not_evacuation(plane, cell, scenario):
    handle = await start_work(plane, scenario)
    assert await cell.stop() == 0
    assert not await containers(handle)
    await scenario.ends_as_expected(plane)


@replays("restart")
@pytest.mark.converging
@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGTERM])
async def test_nobody_notices_a_restart(plane, start_cell, scenario, cause):
    """The stock cell collides with its own presence for 15 s, and then destroys everything."""
    cell = await start_cell(keep_containers_on_exit=cause == signal.SIGTERM, polling_interval="1s")
    handle = await start_work(plane, scenario)

    async def seen():
        listings = [await plane.cfdot(what) for what in ("presences", "actual-lrps", "tasks")]
        return listings, await containers(handle), await containers("task-present")

    before = await seen()
    await cell.stop(cause)
    await cell.start()
    await eventually(lambda: cell.logs[-1].read_text().count("sync.finished") > 5)
    assert await seen() == before
    await plane.cfdot("cancel-task", "task-present")
    await plane.cfdot("delete-desired-lrp", "lrp-present")
    await until_gone(handle)
    await until_gone("task-present")


@replays("restart")
@pytest.mark.converging
async def test_after_a_long_absence_the_verdict_of_the_bbs_wins(plane, cell, scenario):
    await start_work(plane, scenario)
    await cell.stop(signal.SIGKILL)
    failed = await plane.cfdot.task("task-present", "Completed")
    assert failed["failure_reason"] == "cell disappeared before completion"
    await cell.start()
    await until_gone("task-present")
    assert await plane.cfdot("task", "task-present") == [failed]

    async def one_instance():
        found = await plane.cfdot("actual-lrps")
        return [(it["state"], it["presence"]) for it in found] == [("RUNNING", "ORDINARY")]

    await eventually(one_instance, interval_s=0.5)
