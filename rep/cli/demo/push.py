"""The demo's script. Everything that it does to the cell, it does over HTTP."""

import json
from collections.abc import Callable
from typing import Any

import aiohttp

from rep.base.errors import RepError
from rep.cli.demo import app
from rep.cli.demo.narrator import Narrator
from rep.web.async_client import AsyncClient

_PHASE_TIMEOUT_S = 90
_POLL_S = 0.05


class Push:
    """Builds the app, starts it, fetches its page and stops it, as `cf push` and a user would."""

    def __init__(
        self, http: aiohttp.ClientSession, *, api_url: str, backend: str, narrator: Narrator
    ) -> None:
        self._http = http
        self._cell = AsyncClient(http, api_url, poll_s=_POLL_S)
        self._backend = backend
        self._narrator = narrator

    async def perform(self, blobs_url: str) -> None:
        await self._show_capacity()
        self._narrator.heading("Staging: a task builds the app into a droplet")
        result = await self._run_task(app.STAGING_GUID, app.staging_work(blobs_url))
        self._narrator.heading("Starting: a long-running process serves the droplet")
        start_command = json.loads(result or "{}").get("start_command", "")  # sim builds nothing.
        actual = await self._start(
            app.lrp_work(blobs_url, start_command=start_command, backend=self._backend)
        )
        await self._show_capacity()
        if self._backend != "sim":
            await self._visit(actual)
        self._narrator.heading("Stopping")
        instance = f"{app.PROCESS_GUID}/instances/{actual['instance_guid']}"
        await self._cell.call("POST", f"/v1/lrps/{instance}/stop")
        await self._until("/state", lambda it: it["AvailableResources"] == it["TotalResources"])
        await self._show_capacity()
        self._narrator.heading("Done: every resource came back.")

    async def _run_task(self, guid: str, work: dict[str, Any]) -> str:
        await self._submit(work)
        task = await self._until(
            f"/api/tasks/{guid}", lambda it: it["state"] == "Completed" or it["rejection_count"]
        )
        if reason := task["failure_reason"] or task["rejection_reason"]:
            raise await self._failure(guid, reason)
        await self._until("/state", lambda it: not it["Tasks"])
        return str(task["result"])

    async def _start(self, work: dict[str, Any]) -> Any:
        await self._submit(work)
        lrp = await self._until(
            f"/api/lrps/{app.PROCESS_GUID}",
            lambda it: it["actual"][0]["state"] in ("RUNNING", "CRASHED"),
        )
        (actual,) = lrp["actual"]
        if actual["state"] == "CRASHED":
            raise await self._failure(app.PROCESS_GUID, actual.get("crash_reason", "it exited"))
        return actual

    async def _visit(self, actual: Any) -> None:
        (port,) = actual["ports"]
        url = f"http://{actual['address']}:{port['host_port']}/"
        try:
            async with self._http.get(url) as response:
                page = await response.text()
        except aiohttp.ClientConnectorError:
            if self._backend != "docker":
                raise
            self._narrator.say("fetch", "the engine's ports are not on this host: sending a task")
            url = f"http://{actual['instance_address']}:{port['container_port']}/"
            page = await self._run_task("visit", app.visit_work("visit", url))
        self._narrator.say("fetch", f"GET {url} -> {page.strip()}")
        if app.GREETING not in page:
            raise RepError(f"{url} did not serve the app's page")

    async def _show_capacity(self) -> None:
        state = await self._cell.call("GET", "/state")
        free, total = state["AvailableResources"], state["TotalResources"]
        units = {"MemoryMB": "MB memory", "DiskMB": "MB disk", "Containers": "slots"}
        sizes = (f"{free[key]}/{total[key]} {unit}" for key, unit in units.items())
        self._narrator.say("free", ", ".join(sizes))

    async def _submit(self, work: dict[str, Any]) -> None:
        if any((await self._cell.call("POST", "/work", work)).values()):
            results = await self._cell.call("GET", "/api/work")
            raise RepError(f"the cell refused the work: {results[-1]['reason']}")

    async def _failure(self, guid: str, reason: str) -> RepError:
        output = await self._cell.text("GET", f"/api/output/{guid}?verbose=1")
        return RepError(f"{guid} failed: {reason}\n{output}")

    async def _until(self, path: str, done: Callable[[Any], object]) -> Any:
        return await self._cell.until(path, done, timeout_s=_PHASE_TIMEOUT_S)
