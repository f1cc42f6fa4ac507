"""Tasks and LRPs end as they do on the stock cell."""

import asyncio
import itertools
import json

import pytest
from aiohttp import web

from tests.diego.harness.cell import containers, until_gone
from tests.diego.harness.scenario import history
from tests.diego.harness.workloads import answers, task, web_app
from tests.support.engine import ensure_image
from tests.support.reference import capture_lines
from tests.support.waiting import eventually

replays = pytest.mark.replays


@pytest.mark.parametrize(
    (),
    [
        pytest.param(id="task-rejected", marks=[replays("task-rejected"), pytest.mark.converging]),
        pytest.param(id="task-ok", marks=replays("task-ok")),
        pytest.param(id="task-timeout", marks=replays("task-timeout")),
        pytest.param(id="task-result-too-large", marks=replays("task-result-too-large")),
        pytest.param(id="lrp-crash", marks=replays("lrp-crash")),
        pytest.param(id="lrp-never-healthy", marks=replays("lrp-never-healthy")),
        pytest.param(id="lrp-variants", marks=replays("lrp-variants")),
        pytest.param(id="placement", marks=replays("placement")),
    ],
)
async def test_work_left_to_itself(plane, cell, scenario):
    await scenario.desire(plane)
    await scenario.ends_as_expected(plane)


@replays("task-exit-nonzero")
async def test_a_failed_task_has_its_result_as_in_diego_of_2026(plane, cell, scenario):
    scenario.outcomes["task-exit-nonzero"]["result"] = "unread\n"
    await scenario.desire(plane)
    await scenario.ends_as_expected(plane)


@replays("task-variants")
async def test_task_variants(plane, cell, scenario, blobs):
    called_back = []

    async def callback(request):
        called_back.append(await request.json())
        return web.Response()

    blobs.intercept("callback", callback)
    await asyncio.to_thread(ensure_image, "library/busybox:1.36")
    # The stock cell loses this task.
    scenario.outcomes["result-not-utf8"].update(failed=False, failure_reason="", result="a\ufffdb")
    await scenario.desire(plane)
    await scenario.ends_as_expected(plane)
    assert [(each["task_guid"], each["result"]) for each in called_back] == [("callback", "done\n")]


async def test_a_result_that_holds_nul_is_delivered(plane, start_cell):
    """PostgreSQL stores no NUL in text."""
    await start_cell()
    await plane.cfdot.desire(task("nul", r"printf 'a\0b' > /tmp/result"))
    done = await plane.cfdot.task("nul", "Completed")
    assert (done["failed"], done["result"]) == (False, "a\ufffdb")


@replays("task-download-upload")
async def test_the_second_download_finds_the_cache_warm(plane, cell, scenario, blobs):
    for guid in scenario.definitions:
        await scenario.desire(plane, guid)
        await plane.cfdot.task(guid, "Completed")
    await scenario.ends_as_expected(plane)
    assert [(call.method, call.path, call.status) for call in blobs.requests] == [
        (call["method"], call["path"], call["response"]["status"])
        for call in capture_lines("blobstore.jsonl")
        if call["scenario"] == "task-download-upload"
    ]


@replays("task-cancelled")
async def test_a_cancelled_task_is_stopped(plane, cell, scenario):
    await scenario.desire(plane)
    await eventually(lambda: "run-step.running" in cell.logs[0].read_text(), interval_s=0.2)
    assert await containers("task-cancelled")
    await plane.cfdot("cancel-task", "task-cancelled")
    await scenario.ends_as_expected(plane)
    await until_gone("task-cancelled")


@replays("lrp-monitor")
async def test_an_lrp_is_updated_and_then_stopped(plane, start_cell, scenario):
    await start_cell(**scenario.config_changes, polling_interval="3s")
    await scenario.desire(plane)
    guid = (await plane.cfdot.instance("lrp-monitor", "RUNNING"))["instance_guid"]

    async def update(**fields):
        await plane.cfdot("update-desired-lrp", "lrp-monitor", fields)

    async def reported(key, value):
        async def probe():
            return (await plane.cfdot.instance("lrp-monitor", "RUNNING"))[key] == value

        await eventually(probe, interval_s=0.3)

    # Without instance identity, the stock cell hangs at the second.
    for hostname in ("new.apps.internal", "newer.apps.internal"):
        await update(routes={"internal-router": [{"hostname": hostname}]})
        await reported("actual_lrp_internal_routes", [{"hostname": hostname}])
    await update(metric_tags={"source_id": {"static": "renamed"}})
    await reported("metric_tags", {"source_id": "renamed"})
    assert await containers(guid)
    await update(instances=0)
    await scenario.ends_as_expected(plane)
    await until_gone(guid)


@replays("lrp-check-definition")
async def test_readiness_and_liveness(plane, cell, scenario):
    await scenario.desire(plane)
    await scenario.ends_as_expected(plane)
    (recorded,) = scenario.histories.values()
    ours = [entry for entry, _ in itertools.groupby(history(plane, "lrp-check-definition"))]
    assert _first_run(ours) == _first_run(recorded)


def _first_run(entries):
    return [entry for entry in entries if entry.startswith("RUNNING") and "crash" not in entry]


@replays("lrp-checks-disabled")
async def test_checks_can_be_switched_off(plane, start_cell, scenario):
    await start_cell(enable_declarative_healthcheck=False)
    await scenario.desire(plane)
    await scenario.ends_as_expected(plane)


@replays("lrp-checks-disabled")
async def test_checks_are_honoured_by_default_unlike_on_the_stock_cell(plane, cell, scenario):
    assert "enable_declarative_healthcheck" not in json.loads(cell.config.read_text())
    await scenario.desire(plane)
    crashed = await plane.cfdot.instance("checks-disabled", "CRASHED")
    assert "failed to make TCP connection" in crashed["crash_reason"]
    assert not _first_run(history(plane, "checks-disabled"))


async def test_an_lrp_answers_at_the_address_that_the_bbs_reports(plane, start_cell):
    await start_cell()
    await plane.cfdot.desire(web_app("web"))
    instance = await plane.cfdot.instance("web", "RUNNING")
    assert await answers(instance)
    await plane.cfdot("retire-actual-lrp", "web", "0")
    await until_gone(instance["instance_guid"])
    assert not await answers(instance)
