"""Scenarios about what workloads do. Each docstring is the description that users see."""

import asyncio

from msgspec.structs import replace

from rep.cell.task_processor import MAX_RESULT_BYTES
from rep.model.definitions import DesiredLRPUpdate
from rep.model.profile import Failures
from rep.model.records import ActualLRPState, TaskState
from rep.simulation.generate.actions import (
    BLOBS,
    buildpack,
    download,
    run,
    serial,
    upload,
    variables,
)
from rep.simulation.generate.joined import JoinedStage


async def idle(stage: JoinedStage) -> None:
    """An empty cell runs its timers for eleven minutes."""
    await stage.start()
    await stage.request("GET", "/container_metrics")
    await asyncio.sleep(660)


async def cached_staging(stage: JoinedStage) -> None:
    """An app is staged twice, and the second time its downloads are in the cache."""
    await stage.start()
    for _ in range(2):
        fetch = download(f"{BLOBS}/app", "/tmp/app", "app")
        steps = serial(fetch, run(duration=stage.about(8)), upload("/tmp/droplet"))
        guid = stage.task(steps, cached_dependencies=buildpack(), result_file="/tmp/result.json")
        await stage.task_is(guid)


async def update(stage: JoinedStage) -> None:
    """An app passes its checks, gets a new route, and is scaled to zero."""
    await stage.start()
    checks = {"checks": [{"tcp_check": {"port": 8080}}]}
    guid = stage.app(run(), check_definition=checks, env=variables(fail_for=stage.about(3)))
    await stage.app_is(guid)
    routes = {"internal-router": [{"hostname": "app.apps.internal"}]}
    stage.bbs.update_lrp(guid, DesiredLRPUpdate(routes=routes))
    await asyncio.sleep(35)
    stage.bbs.update_lrp(guid, DesiredLRPUpdate(instances=0))


async def failed_task(stage: JoinedStage) -> None:
    """One task exits with status 3, and another leaves a result that is too large."""
    await stage.start()
    await stage.task_is(stage.task(run(duration=stage.about(4), exit_status="3")))
    verbose = run(duration=stage.about(2), result="x" * (MAX_RESULT_BYTES + 1))
    await stage.task_is(stage.task(verbose, result_file="/tmp/result.json"))


async def cancelled_task(stage: JoinedStage) -> None:
    """Three tasks are cancelled: one as it runs, and two as they end while the BBS is slow."""
    await stage.start()
    guid = stage.task(run(hold="1"))
    await asyncio.sleep(5)
    stage.bbs.cancel_task(guid)
    await stage.empty()
    # The first has its outcome on the way to the BBS. The second's is still waiting in the queue.
    for takes, slow_from_s in (("4s", 3), ("2s", 0)):
        guid = stage.task(run(duration=takes))
        await stage.until(lambda guid=guid: _is_starting(stage, guid))  # type: ignore[misc]
        await asyncio.sleep(slow_from_s)
        usual_s, stage.network.delay_s = stage.network.delay_s, 9
        await asyncio.sleep(5)
        stage.bbs.cancel_task(guid)
        await asyncio.sleep(10)
        stage.network.delay_s = usual_s
    await stage.request("POST", f"/v1/tasks/{guid}/cancel")


async def rejected_task(stage: JoinedStage) -> None:
    """A task's buildpack cannot be fetched, so the cell rejects it until the BBS gives up."""
    await stage.start()
    missing = buildpack("https://blobstore.invalid")
    await stage.task_is(stage.task(run(), cached_dependencies=missing))


async def failed_upload(stage: JoinedStage) -> None:
    """Staging builds a droplet, and the blobstore refuses it."""
    stage.machine.profile = replace(stage.machine.profile, failures=Failures(upload=1))
    await stage.start()
    await stage.task_is(stage.task(serial(run(duration=stage.about(8)), upload("/tmp/droplet"))))


async def out_of_memory(stage: JoinedStage) -> None:
    """A task runs out of memory, and so does an app, three times."""
    await stage.start()
    await stage.task_is(stage.task(run(duration=stage.about(6), oom="1")))
    guid = stage.app(run(duration=stage.about(12), oom="1"))
    await stage.app_is(guid, ActualLRPState.CRASHED)


async def never_healthy(stage: JoinedStage) -> None:
    """An app's monitor never passes within its start time-out."""
    await stage.start()
    guid = stage.app(run(), monitor=run(exit_status="1"), start_timeout_ms=6000)
    await stage.app_is(guid, ActualLRPState.CRASHED)


async def unhealthy(stage: JoinedStage) -> None:
    """An app stops answering: it fails its readiness check, then its liveness check."""
    await stage.start()
    checks = {
        "checks": [{"http_check": {"port": 8080, "path": "/live", "interval_ms": 10_000}}],
        "readiness_checks": [{"http_check": {"port": 8080, "path": "/ready", "interval_ms": 1000}}],
    }
    answers = variables(fail_for="1s", fail_after=stage.about(15))
    guid = stage.app(run(), check_definition=checks, env=answers, start_timeout_ms=60_000)
    await stage.until(lambda: stage.bbs.actuals[guid][0].crash_count)
    await stage.app_is(guid)


def _is_starting(stage: JoinedStage, guid: str) -> bool:
    """Whether the cell has a task's definition, and has begun to create its container."""
    container = stage.cell and stage.cell.executor.find(guid)
    return bool(
        container and container.request and stage.bbs.tasks[guid].state is TaskState.RUNNING
    )
