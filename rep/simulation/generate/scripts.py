"""Scenarios for a cell with its own BBS. Each docstring is the description that users see."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType

from rep.simulation.generate.actions import BLOBS, Json, download, run, upload
from rep.simulation.generate.auctioneer import Auctioneer


def _staging(cell: Auctioneer, build: Json, *, blobs: str = BLOBS) -> Json:
    """Returns a task like the one with which Cloud Foundry builds an app."""
    uploads = [upload("/tmp/droplet"), upload("/tmp/output-cache")]
    steps = [
        download(f"{blobs}/app", "/tmp/app"),
        {"emit_progress": {"action": build, "failure_message_prefix": "Staging failed"}},
        {"parallel": {"actions": uploads}},
    ]
    action = {"timeout": {"timeout_ms": 900_000, "action": {"serial": {"actions": steps}}}}
    return cell.task(action, result_file="/tmp/result.json", log_source="STG")


def _app(cell: Auctioneer, web: Json, *, memory_mb: int = 256) -> Json:
    return cell.lrp(
        {"codependent": {"actions": [web, run()]}},
        memory_mb=memory_mb,
        setup=download(f"{BLOBS}/droplet", ".", "droplets-app"),
        monitor=run(fail_for=cell.about(5)),
        start_timeout_ms=60_000,
        ports=[8080, 2222],
        log_source="APP",
    )


async def _stage(cell: Auctioneer, task: Json) -> None:
    await cell.place(task)
    await cell.completion(task)


async def _push(cell: Auctioneer) -> None:
    """An app is staged, starts, fails some health checks, turns healthy, and is stopped."""
    await _stage(cell, _staging(cell, run(duration=cell.about(13))))
    app = _app(cell, run())
    await cell.place(app)
    actual = await cell.instance(app, "RUNNING")
    await asyncio.sleep(40)
    await cell.stop(actual)
    await cell.last_look()


async def _crash_loop(cell: Auctioneer) -> None:
    """An app crashes five times, and waits between restarts as the BBS makes it."""
    app = _app(cell, run(duration=cell.about(15), exit_status="1"))
    for back_off_s in (0, 0, 0, 30, 60):  # As the BBS waits between restarts.
        await asyncio.sleep(back_off_s)
        await cell.place(app)
        await cell.instance(app, "CRASHED")
    await cell.last_look()


async def _failed_download(cell: Auctioneer) -> None:
    """Staging cannot fetch the app."""
    await _stage(cell, _staging(cell, run(), blobs="https://blobstore.invalid"))
    await cell.last_look()


async def _timeout(cell: Auctioneer) -> None:
    """A task overruns its time-out."""
    await _stage(cell, cell.task({"timeout": {"timeout_ms": 20_000, "action": run(hold="1")}}))
    await cell.last_look()


async def _full_cell(cell: Auctioneer) -> None:
    """Work is refused for lack of memory, and fits once an app has stopped."""
    apps = [_app(cell, run(), memory_mb=1024) for _ in range(5)]
    await cell.place(*apps)
    first, *_ = [await cell.instance(app, "RUNNING") for app in apps[:4]]
    await cell.place(cell.task(run()))
    await cell.stop(first)
    await cell.last_look()
    await cell.place(apps[4])
    await cell.instance(apps[4], "RUNNING")


SCENARIOS: Mapping[str, Callable[[Auctioneer], Awaitable[None]]] = MappingProxyType(
    {
        "push": _push,
        "crash-loop": _crash_loop,
        "failed-download": _failed_download,
        "timeout": _timeout,
        "full-cell": _full_cell,
    }
)
