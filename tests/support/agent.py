"""A cell on real sockets, in this process or in its own, and a client for it."""

import asyncio
import json
import os
import signal
import sys
import uuid
from contextlib import asynccontextmanager, suppress

import aiohttp

from rep.agent.shutdown import Shutdown
from rep.server.cell import serving
from rep.testing import assert_conforms
from tests.support.engine import TOOLBOX
from tests.support.logs import CapturedLog
from tests.support.simulated import make_config
from tests.support.waiting import eventually
from tests.support.work import work

REP = (sys.executable, "-m", "rep")
ALL_ACCEPTED = {"LRPs": None, "Tasks": None}


class Agent:
    def __init__(self, http, *, api_url, rep_url, cell_id, log=None, process=None, cell=None):
        self.http = http
        self.api_url = api_url
        self.rep_url = rep_url
        self.cell_id = cell_id
        self.log = log
        self.cell = cell
        self.process = process

    async def request(self, method, path, **options):
        base = self.rep_url if path.startswith(("/state", "/work", "/v")) else self.api_url
        async with self.http.request(method, base + path, **options) as response:
            return response.status, await response.text()

    async def get(self, path):
        status, text = await self.request("GET", path)
        assert status == 200, text
        return json.loads(text)

    async def post(self, *items):
        status, text = await self.request("POST", "/work", json=work(*items))
        assert status == 200, text
        return json.loads(text)

    async def run(self, item):
        """Posts a task, and gives its record once it has completed or been rejected."""
        assert await self.post(item) == ALL_ACCEPTED
        return await self.finished(item["TaskGuid"])

    async def finished(self, guid):
        return await self.until(
            f"/api/tasks/{guid}", lambda it: it["state"] == "Completed" or it["rejection_count"]
        )

    async def lrp_is(self, guid, *states):
        found = await self.until(
            f"/api/lrps/{guid}", lambda it: it["actual"] and it["actual"][0]["state"] in states
        )
        return found["actual"][0]

    async def stop(self, actual):
        path = f"/v1/lrps/{actual['process_guid']}/instances/{actual['instance_guid']}/stop"
        assert await self.request("POST", path) == (202, "")

    async def cancel(self, guid):
        assert await self.request("POST", f"/v1/tasks/{guid}/cancel") == (202, "")

    async def output(self, guid, query=""):
        status, text = await self.request("GET", f"/api/output/{guid}?{query}")
        assert status == 200, text
        return text

    async def printed(self, guid, text):
        async def probe():
            return text in await self.output(guid)

        await eventually(probe)

    async def empty(self):
        await self.until("/state", lambda it: it["AvailableResources"] == it["TotalResources"])

    async def until(self, path, done):
        async def probe():
            found = await self.get(path)
            return [found] if done(found) else None

        return (await eventually(probe, timeout_s=150, interval_s=0.05))[0]


def _settings(backend, state_dir, overrides):
    return {
        "backend": backend,
        "state_dir": str(state_dir),
        "cell_id": f"test-{uuid.uuid4().hex[:8]}",
        "listen_addr": "127.0.0.1:0",
        "listen_addr_securable": "127.0.0.1:0",
        "toolbox_image": TOOLBOX,
        "memory_mb": "4096",
        "disk_mb": "16384",
        **overrides,
    }


@asynccontextmanager
async def running_agent(backend, directory, *, insecure=False, tls=True, **overrides):
    config = make_config(**_settings(backend, directory / "state", overrides))
    log, shutdown = CapturedLog(), Shutdown()
    async with (
        serving(config, sink=log, shutdown=shutdown, insecure=insecure) as server,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as http,
    ):
        urls = {"api_url": server.api_url, "rep_url": server.rep_url}
        try:
            yield Agent(http, **urls, cell_id=config.cell_id, log=log, cell=server.cell)
        finally:
            shutdown.hurry.set()
    log.assert_conforms()


@asynccontextmanager
async def agent_process(backend, directory, *, check_log=True, **overrides):
    """`rep serve` itself. Its log goes to `directory / "rep.log"`."""
    settings = _settings(backend, directory / "state", overrides)
    config, ready = directory / "rep.json", directory / "ready.json"
    config.write_text(json.dumps(settings))
    ready.unlink(missing_ok=True)
    with (directory / "rep.log").open("ab") as log:
        process = await asyncio.create_subprocess_exec(
            *REP, "serve", "--config", config, "--ready-file", ready, stdout=log
        )
    try:
        await eventually(lambda: ready.exists() or process.returncode is not None)
        urls = json.loads(ready.read_text())
        async with aiohttp.ClientSession() as http:
            yield Agent(http, **urls, cell_id=settings["cell_id"], process=process)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):  # `terminate` could reap it, and lose its status.
                os.kill(process.pid, signal.SIGTERM)
        await process.wait()
    if check_log:
        assert "internal-error" not in (directory / "rep.log").read_text()
        # A killed agent's log ends amid its sessions.
        assert_conforms(directory / "rep.log", strict=process.returncode != -signal.SIGKILL)
