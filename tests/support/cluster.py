"""A cluster on a real socket, a client for it, and definitions to send."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest

from rep.agent.shutdown import Shutdown
from rep.cluster.settings import load_cluster_config
from rep.server.cluster import serving_cluster
from rep.testing import assert_conforms
from tests.support.agent import REP
from tests.support.engine import TOOLBOX
from tests.support.waiting import eventually
from tests.support.work import ROOTFS, sim

_COMMON = {"domain": "tests", "rootfs": ROOTFS, "memory_mb": 64, "disk_mb": 64, "max_pids": 100}


def desired_task(guid, action=None, **fields):
    return {"task_guid": guid, **_COMMON, "action": action or sim(), **fields}


def desired_lrp(guid, instances=1, action=None, **fields):
    own = {"process_guid": guid, "instances": instances, "action": action or sim()}
    return {**own, **_COMMON, "metric_tags": {"source_id": {"static": guid}}, **fields}


def cluster_config(path=None, **settings):
    return load_cluster_config(
        path, environ={}, flags=settings, warn=pytest.fail, best_backend=lambda: "sim"
    )


class API:
    def __init__(self, http, url):
        self.http, self.url = http, url

    async def request(self, method, path, body=None, **options):
        """The status, and the reply's JSON or text."""
        async with self.http.request(method, self.url + path, json=body, **options) as reply:
            text = await reply.text()
            is_json = text and reply.content_type == "application/json"
            return reply.status, json.loads(text) if is_json else text

    async def call(self, method, path, body=None, **options):
        status, reply = await self.request(method, path, body, **options)
        assert status < 300, reply
        return reply

    async def get(self, path):
        return await self.call("GET", path)

    async def until(self, path, done):
        async def probe():
            found = await self.get(path)
            return [found] if done(found) else None

        return (await eventually(probe))[0]

    async def run(self, task):
        await self.call("POST", "/api/tasks", task)
        return await self.get(f"/api/tasks/{task['task_guid']}?wait=1")

    async def apply(self, lrp):
        applied = await self.call("PUT", f"/api/lrps/{lrp['process_guid']}", lrp)
        await self.settled(lrp["process_guid"])
        return applied

    async def settled(self, guid):
        def done(lrp):
            states = [(each["state"], each["presence"]) for each in lrp["actual"]]
            wanted = [("RUNNING", "ORDINARY")] * lrp["desired"]["instances"]
            return states == wanted and "outdated" not in lrp

        return (await self.until(f"/api/lrps/{guid}", done))["actual"]

    def visit(self, name, path="/", method="GET", headers=None, **options):
        headers = {"Host": f"{name}.localhost", **(headers or {})}
        return self.http.request(method, self.url + path, headers=headers, **options)


@asynccontextmanager
async def running_cluster(backend="sim", **settings):
    config = cluster_config(
        backend=backend, listen="127.0.0.1:0", toolbox_image=TOOLBOX, **settings
    )
    shutdown = Shutdown()
    shutdown.hurry.set()
    async with (
        serving_cluster(config, shutdown=shutdown, warn=pytest.fail) as served,
        aiohttp.ClientSession() as http,
    ):
        api = API(http, served.url)
        api.served, api.cluster = served, served.cluster
        yield api
        await served.cluster.shut_down(shutdown.cause, hurry=shutdown.hurry)
        assert b"internal-error" not in served.logs.read("cluster")
        for cell_id in served.cluster.members if config.log_level == "info" else ():
            assert_conforms(served.logs.read(cell_id), strict=True)


@asynccontextmanager
async def cluster_process(directory, *flags):
    """`rep up` itself. What it prints goes to `directory / "printed"`."""
    ready = directory / "ready.json"
    ready.unlink(missing_ok=True)
    own = ("--listen", "127.0.0.1:0", "--state-dir", directory / "state", "--ready-file", ready)
    with (directory / "printed").open("wb") as printed:
        process = await asyncio.create_subprocess_exec(
            *REP, "up", *own, *flags, stdout=printed, stderr=printed
        )
    try:
        await eventually(lambda: ready.exists() or process.returncode is not None)
        assert ready.exists(), (directory / "printed").read_text()
        async with aiohttp.ClientSession() as http:
            api = API(http, json.loads(ready.read_text())["api_url"])
            api.process, api.ready = process, json.loads(ready.read_text())
            yield api
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()
