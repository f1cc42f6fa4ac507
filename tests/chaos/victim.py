"""An agent that is started again whenever it dies, and a client that outlasts its deaths."""

import asyncio
import json
import os
from contextlib import suppress

import aiohttp

from rep.agent.state_dir import STORE_NAME
from rep.store.file import read_identity
from tests.support.agent import ALL_ACCEPTED, REP
from tests.support.engine import TOOLBOX
from tests.support.volume_driver import share
from tests.support.waiting import eventually
from tests.support.work import ROOTFS, sh, task, work


class Victim:
    """What `LoneCell` and `Cluster` have in common."""

    def __init__(self, directory, http, *, command, docker_host, settings):
        self.kills = 0
        self.directory = directory
        self.printed = directory / "rep.log"
        self._command = command
        self._http = http
        self._ready = directory / "ready.json"
        self._config = directory / "rep.json"
        self._environ = {**os.environ, "DOCKER_HOST": docker_host}
        self._process = None
        common = {
            "backend": "docker",
            "state_dir": str(directory / "state"),
            "toolbox_image": TOOLBOX,
            "memory_mb": "8192",
            "max_containers": 60,
            "healthy_monitoring_interval": "3s",
            "instance_identity_validity_period": "1m",
        }
        self._config.write_text(json.dumps(common | settings))

    @property
    def uuid(self):
        """Its store's, which labels all that it makes in the engine."""
        return read_identity(self.directory / "state" / STORE_NAME).uuid

    async def supervise(self):
        """It also exits by itself, if it starts while the engine is cut off."""
        while True:
            with self.printed.open("ab") as log, (self.directory / "stderr").open("ab") as stderr:
                self._process = await asyncio.create_subprocess_exec(
                    *(*REP, self._command, "--config", self._config, "--ready-file", self._ready),
                    stdout=log,
                    stderr=stderr,
                    env=self._environ,
                )
            try:
                await self._process.wait()
            finally:
                with suppress(ProcessLookupError):
                    self._process.terminate()
                await self._process.wait()
                self._ready.unlink(missing_ok=True)

    async def kill(self):
        while not self._process or self._process.returncode is not None:
            await asyncio.sleep(0.01)
        process = self._process
        process.kill()
        self.kills += await process.wait() == -9
        self._ready.unlink(missing_ok=True)

    async def url(self):
        while True:
            with suppress(FileNotFoundError):
                return json.loads(self._ready.read_text())["api_url"]
            await asyncio.sleep(0.02)

    async def request(self, method, path, **options):
        """The status and the text, or `(None, "")` if the agent died first."""
        try:
            async with self._http.request(method, await self.url() + path, **options) as reply:
                return reply.status, await reply.text()
        except aiohttp.ClientError:
            await asyncio.sleep(0.05)
            return None, ""

    async def insist(self, method, path, **options):
        """Repeats a request until the agent has lived to answer it, and was able to."""
        while True:
            status, text = await self.request(method, path, **options)
            if status not in (None, 503):
                return status, text
            await asyncio.sleep(0.1)

    async def text(self, path):
        """None if there is no such thing."""
        status, text = await self.insist("GET", path)
        return None if status == 404 else text

    async def get(self, path):
        return json.loads(await self.text(path) or "null")


class LoneCell(Victim):
    """`rep serve`. Each workload's volume is its own, and a driver's."""

    def __init__(self, directory, http, *, name, docker_host, settings, driver):
        own = {
            "cell_id": name,
            "listen_addr": "127.0.0.1:0",
            "listen_addr_securable": "127.0.0.1:0",
        }
        settings = settings | own | driver.settings
        super().__init__(
            directory, http, command="serve", docker_host=docker_host, settings=settings
        )
        self.logs = [self.printed]
        self._driver = driver

    def volume(self, guid):
        return share(guid)

    async def read_volumes(self, names):
        """The lines of each one's file `steps`."""
        files = {name: self._driver.root / name / "steps" for name in names}
        return {name: it.read_text().split() if it.exists() else [] for name, it in files.items()}

    async def states(self):
        return [await self.get("/state")]

    async def post(self, item):
        """Posting a finished task runs it again, so after a lost reply this looks first."""
        while True:
            status, text = await self.request("POST", "/work", json=work(item))
            if status is None and await self.get(path_of(item)):
                return
            assert status in (200, None), text
            if status and json.loads(text) == ALL_ACCEPTED:
                return
            await asyncio.sleep(0.2)

    async def remove(self, app):
        for actual in (await self.get(app.path) or {}).get("actual", []):
            path = f"/v1/lrps/{app.guid}/instances/{actual['instance_guid']}/stop"
            await self.insist("POST", path)


class Cluster(Victim):
    """`rep up` with two cells. Its volumes are named ones, and ten tasks take turns at each."""

    def __init__(self, directory, http, *, name, docker_host, settings):
        own = {"listen": "127.0.0.1:0", "cell_groups": [{"name": name, "count": 2}]}
        super().__init__(
            directory, http, command="up", docker_host=docker_host, settings=settings | own
        )

    @property
    def logs(self):
        return sorted(self.directory.glob("state/logs/chaos-*.log"))

    def volume(self, guid):
        kind, number = guid.split("-")
        name = f"tasks-{int(number) // 10}" if kind == "task" else guid
        return share(name, driver="rep-volume")

    async def read_volumes(self, names):
        """The lines of each one's file `steps`."""
        mounts = [share(name, f"/v/{name}", "r", driver="rep-volume") for name in names]
        script = f"for name in {' '.join(names)}; do echo $name $(cat /v/$name/steps); done"
        return await self.ask("read-volumes", script, volume_mounts=mounts)

    async def ask(self, guid, script, **definition):
        """Runs a task. Of each line that it prints, gives the other words by the first."""

        async def ended():
            return (await self.get(path_of(item)))["state"] == "Completed"

        await self.post(item := task(guid, sh(f"exec 2>/dev/null; {script}"), **definition))
        await eventually(ended, timeout_s=120, interval_s=0.2)
        lines = (await self.text(f"/api/output/{guid}")).splitlines()
        return {first: rest for first, *rest in map(str.split, lines)}

    async def states(self):
        return [cell["state"] for cell in await self.get("/api/cells")]

    async def post(self, item):
        desired = {
            "domain": "tests",
            "rootfs": item.get("RootFs", ROOTFS),
            "memory_mb": item["MemoryMB"],
            "disk_mb": item["DiskMB"],
            "max_pids": item["MaxPids"],
            **item["definition"],
        }
        if guid := item.get("process_guid"):
            tags = {"source_id": {"static": guid}}
            desired |= {"process_guid": guid, "instances": 1, "metric_tags": tags}
        else:
            desired["task_guid"] = item["TaskGuid"]
        status, text = await self.insist("POST", path_of(item).rpartition("/")[0], json=desired)
        assert status in (201, 409), text  # The first reply may have been lost.

    async def rename(self, app, alias):
        """Gives an LRP one internal route, in place of the last. False if it is not there yet."""
        routes = {"internal-router": [{"hostname": f"{alias}.apps.internal"}]}
        status, text = await self.insist("PATCH", app.path, json={"routes": routes})
        assert status in (200, 404), text
        return status == 200

    async def remove(self, app):
        await self.insist("DELETE", app.path)


def path_of(item):
    """That of a `/work` item's record."""
    if "TaskGuid" in item:
        return f"/api/tasks/{item['TaskGuid']}"
    return f"/api/lrps/{item['process_guid']}"
