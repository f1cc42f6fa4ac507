"""An agent that is started again whenever it dies, and a client that outlasts its deaths."""

import asyncio
import json
import os
from contextlib import suppress

import aiohttp

from tests.support.agent import ALL_ACCEPTED, REP
from tests.support.engine import TOOLBOX
from tests.support.identity import identity_settings
from tests.support.work import work


class Victim:
    def __init__(self, directory, http, *, cell_id, docker_host, loggregator):
        self.kills = 0
        self.log = directory / "rep.log"
        self._http = http
        self._ready = directory / "ready.json"
        self._config = directory / "rep.json"
        self._environ = {**os.environ, "DOCKER_HOST": docker_host}
        self._process = None
        settings = {
            "cell_id": cell_id,
            "state_dir": str(directory / "state"),
            "listen_addr": "127.0.0.1:0",
            "listen_addr_securable": "127.0.0.1:0",
            "toolbox_image": TOOLBOX,
            "memory_mb": "4096",
            "max_containers": 60,
            "volman_driver_paths": str(directory / "drivers"),
            "healthy_monitoring_interval": "3s",
            "instance_identity_validity_period": "1m",
            "loggregator": loggregator,
            **identity_settings(directory),
        }
        self._config.write_text(json.dumps(settings))

    async def supervise(self):
        """It also exits by itself, if it starts while the engine is cut off."""
        while True:
            with self.log.open("ab") as log, self.log.with_name("stderr").open("ab") as stderr:
                self._process = await asyncio.create_subprocess_exec(
                    *(*REP, "serve", "--config", self._config, "--ready-file", self._ready),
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

    async def text(self, path):
        """None if there is no such thing."""
        while True:
            status, text = await self.request("GET", path)
            if status:
                return None if status == 404 else text

    async def get(self, path):
        return json.loads(await self.text(path) or "null")

    async def post(self, workload):
        """Posting a finished task runs it again, so after a lost reply this looks first."""
        while True:
            status, text = await self.request("POST", "/work", json=work(workload.item))
            if status is None and await self.get(workload.path):
                return
            assert status in (200, None), text
            if status and json.loads(text) == ALL_ACCEPTED:
                return
            await asyncio.sleep(0.2)
