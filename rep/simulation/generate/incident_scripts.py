"""Scenarios about what befalls a cell. Each docstring is the description that users see."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from rep.bbs.wire import routes
from rep.model import gojson
from rep.model.auction import TaskItem, Work
from rep.model.config import Pause, Seconds
from rep.model.profile import Spread
from rep.model.records import ActualLRP, ActualLRPState
from rep.simulation.generate.actions import BLOBS, buildpack, download, run, serial, upload
from rep.simulation.generate.joined import JoinedStage


async def shutdown(stage: JoinedStage) -> None:
    """The cell gets SIGTERM while it runs a task, and an app that has to be killed."""
    _slow_down(stage, stop=Spread(60))
    await stage.start()
    await _occupy(stage)
    await stage.terminate()


async def evacuation(stage: JoinedStage) -> None:
    """The cell evacuates: another takes its apps, and its task finishes."""
    stage.callers.room_elsewhere = True
    await stage.start()
    await stage.app_is(stage.app(run()))
    stage.app(run(), monitor=run(exit_status="1"))
    stage.task(run(duration=stage.about(15)))
    await asyncio.sleep(3)
    await _evacuate(stage)


async def evacuation_timeout(stage: JoinedStage) -> None:
    """The cell evacuates with nowhere to go. An app crashes, and the time runs out."""
    await stage.start(evacuation_timeout=Pause(60))
    await _occupy(stage)
    await stage.app_is(stage.app(run(duration=stage.about(15), exit_status="1")))
    await _evacuate(stage)


async def evacuation_without_bbs(stage: JoinedStage) -> None:
    """The cell evacuates while the BBS refuses its reports, and hands its apps over later."""
    stage.callers.room_elsewhere = True
    await stage.start()
    stopped = await stage.app_is(stage.app(run()))
    await stage.app_is(stage.app(run(duration="8s", exit_status="1")))
    await stage.app_is(stage.app(run()))
    await stage.app_is(stage.app(run(), monitor=run(exit_status="1")), ActualLRPState.CLAIMED)
    reports = (routes.EVACUATE_CLAIMED, routes.EVACUATE_RUNNING)
    reports_of_ends = (routes.EVACUATE_STOPPED, routes.EVACUATE_CRASHED)
    with stage.fault("evacuate"):
        with _losing(stage, *reports, *reports_of_ends):
            await stage.request("POST", "/evacuate")
            await _stop(stage, stopped)
            await asyncio.sleep(15)
        await stage.exit()


async def bbs_outage(stage: JoinedStage) -> None:
    """The BBS is away for a minute, in which a task finishes and an app crashes."""
    await stage.start()
    await stage.app_is(stage.app(run()))
    crashing = stage.app(run(duration=stage.about(20), exit_status="1"))
    task = stage.task(run(duration=stage.about(10)), result_file="/tmp/result.json")
    await stage.app_is(crashing)
    await asyncio.sleep(2)
    with stage.fault("bbs-outage"):
        stage.network.down = True
        await asyncio.sleep(60)
        stage.network.down = False
    await stage.task_is(task)
    await asyncio.sleep(5)


async def flaky_bbs(stage: JoinedStage) -> None:
    """The BBS loses one kind of call after another, and then answers too slowly."""
    await stage.start(reserved_expiration_time=Seconds(120))
    for route in (routes.START_TASK, routes.TASK, routes.TASKS):
        with _losing(stage, route):
            guid = stage.task(run())
            await asyncio.sleep(35)
        await stage.task_is(guid)
    with _losing(stage, routes.REJECT_TASK):
        guid = stage.task(run(), cached_dependencies=buildpack("https://blobstore.invalid"))
        await asyncio.sleep(10)
    stage.bbs.cancel_task(guid)
    with _losing(stage, routes.DESIRED_LRP):
        stage.app(run())
        await asyncio.sleep(200)  # Its reservation expires.
    await stage.empty()
    # An instance is stopped while the cell is still waiting for its definition.
    usual_s, stage.network.delay_s = stage.network.delay_s, 4
    await _stop(stage, await stage.app_is(stage.app(run()), ActualLRPState.CLAIMED))
    await asyncio.sleep(10)
    stage.network.delay_s = usual_s


async def locket_outage(stage: JoinedStage) -> None:
    """Locket is away for ten seconds, and again when the cell shuts down."""
    await stage.start()
    await stage.app_is(stage.app(run()))
    with stage.fault("locket-outage"):
        stage.locket.down = True
        await asyncio.sleep(9)
        stage.locket.down = False
    await asyncio.sleep(20)
    await stage.empty()
    with stage.fault("locket-outage"):
        stage.locket.down = True
        await stage.terminate()


async def runtime_outage(stage: JoinedStage) -> None:
    """The container runtime is away for two minutes. The cell turns unhealthy, and recovers."""
    await stage.start(garden_healthcheck_interval=Seconds(60))
    await stage.app_is(stage.app(run()))
    with stage.fault("engine-outage"):
        stage.machine.set_outage("cannot connect to the container runtime")
        task = stage.task(run())
        await asyncio.sleep(120)
        stage.machine.set_outage("")
    await stage.task_is(task)


async def runtime_errors(stage: JoinedStage) -> None:
    """The runtime fails one kind of call after another: to create, run, copy, signal, destroy."""
    await stage.start()
    steps = serial(download(f"{BLOBS}/app", "/tmp/app"), run(), upload("/tmp/droplet"))
    for call in ("create", "stream_in", "run", "wait", "stream_out", "read", "destroy"):
        with _failing(stage, call):
            guid = stage.task(steps, result_file="/tmp/result.json")
            await asyncio.sleep(6)
        await stage.task_is(guid)
        await stage.empty()
    guid = stage.task(run(hold="1"))
    await asyncio.sleep(5)
    with _failing(stage, "signal"):
        stage.bbs.cancel_task(guid)
        await stage.empty()


async def slow_runtime(stage: JoinedStage) -> None:
    """The runtime gets so slow that its health check times out, and the cell cannot restart."""
    await stage.start(
        garden_healthcheck_interval=Seconds(30), garden_healthcheck_timeout=Seconds(10)
    )
    with stage.fault("slow-runtime"):
        _slow_down(stage, create=Spread(45))
        await asyncio.sleep(45)
        await stage.terminate()
        await stage.start()


async def failed_start(stage: JoinedStage) -> None:
    """The cell fails to start twice, for want of a working runtime, and then starts."""
    with stage.fault("engine-outage"):
        stage.machine.set_outage("cannot connect to the container runtime")
        await stage.start()
        await asyncio.sleep(10)
        stage.machine.set_outage("")
    with _failing(stage, "run"):
        await stage.start()
        await asyncio.sleep(10)
    await stage.start()


async def restart(stage: JoinedStage) -> None:
    """The agent is killed and started again. It takes its containers back, and none is lost."""
    await stage.start()
    await stage.app_is(stage.app(run()))
    task = stage.task(run(duration=stage.about(20)))
    await asyncio.sleep(5)
    with stage.fault("restart"):
        await stage.kill()
        await asyncio.sleep(2)
        await stage.start()
    await stage.task_is(task)


async def lost_state(stage: JoinedStage) -> None:
    """The agent is killed, and comes back with no records. Its old containers are strays."""
    await stage.start()
    app = await _occupy(stage)
    with stage.fault("restart"):
        await stage.kill(lose_records=True)
        # Locket still has the old presence, which the new one has to wait out.
        with _losing(stage, routes.COMPLETE_TASK):
            await stage.start()
            await asyncio.sleep(3)
    await asyncio.sleep(35)
    await stage.app_is(app)
    with stage.fault("restart"), _failing(stage, "destroy"):
        await stage.kill(lose_records=True)
        await stage.start()
    await stage.start()


async def lost_container(stage: JoinedStage) -> None:
    """An app's container is removed behind the cell's back, and the app is started again."""
    await stage.start()
    guid = stage.app(run())
    await stage.app_is(guid)
    await asyncio.sleep(10)
    with stage.fault("lost-container"):
        for containers in stage.machine.containers.values():
            while containers:
                containers.popitem()[1].vanish()
    await stage.until(lambda: stage.bbs.actuals[guid][0].crash_count)
    await stage.app_is(guid)


async def full_disk(stage: JoinedStage) -> None:
    """The cell cannot store a reservation, so it refuses a task until its disk has room."""
    await stage.start()
    with stage.fault("full-disk"):
        stage.disk.full = True
        guid = stage.task(run())
        await asyncio.sleep(20)
        stage.disk.full = False
    await stage.task_is(guid)


async def bad_requests(stage: JoinedStage) -> None:
    """The cell gets malformed and misdirected requests, and work that it cannot run as asked."""
    await stage.start()
    await stage.request("POST", "/work", b"{")
    await stage.request("POST", "/work", gojson.encode(Work(cell_id="cell-9")))
    await stage.request("POST", "/work", gojson.encode(Work(tasks=[TaskItem(guid="")])))
    await stage.request("POST", "/v1/lrps/gone/instances/gone/stop")
    await stage.request("PUT", "/v2/lrps/gone/instances/gone", b"{}")
    await stage.request("POST", "/sim/reset")
    units = {"organizational_unit": ["app:a"]}
    await stage.task_is(stage.task(run(), certificate_properties=units))
    volume = {"driver": "nfs", "container_dir": "/data", "mode": "r", "shared": {"volume_id": "v"}}
    await stage.task_is(stage.task(run(), volume_mounts=[volume]))
    guid = stage.app(run(), checked=False, routes={"internal-router": "app.apps.internal"})
    await stage.app_is(guid, ActualLRPState.CRASHED)


async def _occupy(stage: JoinedStage) -> str:
    """Runs an app and a task, neither of which ends. Returns the app's guid."""
    stage.task(run(hold="1"))
    app = stage.app(run())
    await stage.app_is(app)
    await asyncio.sleep(2)
    return app


async def _evacuate(stage: JoinedStage) -> None:
    with stage.fault("evacuate"):
        await stage.request("POST", "/evacuate")
        await stage.exit()


async def _stop(stage: JoinedStage, actual: ActualLRP) -> None:
    instance = f"{actual.process_guid}/instances/{actual.instance_guid}"
    await stage.request("POST", f"/v1/lrps/{instance}/stop")


def _slow_down(stage: JoinedStage, **durations: Spread) -> None:
    profile = stage.machine.profile
    stage.machine.profile = replace(profile, durations=replace(profile.durations, **durations))


@contextmanager
def _losing(stage: JoinedStage, *lost: routes.Route) -> Iterator[None]:
    with stage.fault("bbs-errors"):
        stage.network.lost.update(lost)
        yield
        stage.network.lost.clear()


@contextmanager
def _failing(stage: JoinedStage, call: str) -> Iterator[None]:
    with stage.fault("runtime-errors"):
        stage.failing.add(call)
        yield
        stage.failing.clear()
