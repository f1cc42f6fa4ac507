"""The work that each scenario posts. The log is whatever the cell then writes."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType

from rep.simulation.generate.auctioneer import Auctioneer, Json

_BLOBS = "https://blobstore.example"


def _run(**script: str) -> Json:
    """Returns a run action, whose simulated behaviour is set by `SIM_` variables."""
    env = [{"name": f"SIM_{name.upper()}", "value": value} for name, value in script.items()]
    return {"run": {"path": "/tmp/lifecycle/launcher", "user": "vcap", "env": env}}


def _download(url: str, to: str, cache_key: str = "") -> Json:
    return {"download": {"from": url, "to": to, "cache_key": cache_key, "user": "vcap"}}


def _staging(cell: Auctioneer, build: Json, *, blobs: str = _BLOBS) -> Json:
    """Returns a task like the one with which Cloud Foundry builds an app."""
    uploads = [
        {"upload": {"from": path, "to": _BLOBS + path, "user": "vcap"}}
        for path in ("/tmp/droplet", "/tmp/output-cache")
    ]
    steps = [
        _download(f"{blobs}/app", "/tmp/app"),
        {"emit_progress": {"action": build, "failure_message_prefix": "Staging failed"}},
        {"parallel": {"actions": uploads}},
    ]
    action = {"timeout": {"timeout_ms": 900_000, "action": {"serial": {"actions": steps}}}}
    return cell.task(action, result_file="/tmp/result.json", log_source="STG")


def _app(cell: Auctioneer, web: Json, *, memory_mb: int = 256) -> Json:
    return cell.lrp(
        {"codependent": {"actions": [web, _run()]}},
        memory_mb=memory_mb,
        setup=_download(f"{_BLOBS}/droplet", ".", "droplets-app"),
        monitor=_run(fail_for=cell.about(5)),
        start_timeout_ms=60_000,
        ports=[8080, 2222],
        log_source="APP",
    )


async def _stage(cell: Auctioneer, task: Json) -> None:
    await cell.place(task)
    await cell.completion(task)


async def _push(cell: Auctioneer) -> None:
    await _stage(cell, _staging(cell, _run(duration=cell.about(13))))
    app = _app(cell, _run())
    await cell.place(app)
    actual = await cell.instance(app, "RUNNING")
    await asyncio.sleep(40)
    await cell.stop(actual)
    await cell.last_look()


async def _crash_loop(cell: Auctioneer) -> None:
    app = _app(cell, _run(duration=cell.about(15), exit_status="1"))
    for back_off_s in (0, 0, 0, 30, 60):  # As the BBS waits between restarts.
        await asyncio.sleep(back_off_s)
        await cell.place(app)
        await cell.instance(app, "CRASHED")
    await cell.last_look()


async def _failed_download(cell: Auctioneer) -> None:
    await _stage(cell, _staging(cell, _run(), blobs="https://blobstore.invalid"))
    await cell.last_look()


async def _timeout(cell: Auctioneer) -> None:
    await _stage(cell, cell.task({"timeout": {"timeout_ms": 20_000, "action": _run(hold="1")}}))
    await cell.last_look()


async def _full_cell(cell: Auctioneer) -> None:
    apps = [_app(cell, _run(), memory_mb=1024) for _ in range(5)]
    await cell.place(*apps)
    first, *_ = [await cell.instance(app, "RUNNING") for app in apps[:4]]
    await cell.place(cell.task(_run()))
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
