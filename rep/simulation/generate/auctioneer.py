"""Plays the auctioneer's and the BBS's part in a scenario, over the cell's real routes."""

import asyncio
import random
from typing import Any

import aiohttp

from rep.model.guids import new_guid

Json = dict[str, Any]

_POLL_S = 0.1
_PATIENCE_S = 3600


class Auctioneer:
    def __init__(self, http: aiohttp.ClientSession, rng: random.Random) -> None:
        self._http = http
        self._rng = rng

    def task(self, action: Json, *, memory_mb: int = 1024, **definition: object) -> Json:
        item = {"TaskGuid": new_guid(self._rng), "Domain": "cf-app-staging"}
        return {**item, **_sizes(memory_mb), "definition": {"action": action, **definition}}

    def lrp(self, action: Json, *, memory_mb: int = 256, **definition: object) -> Json:
        item = {"process_guid": new_guid(self._rng), "index": 0, "domain": "cf-apps"}
        return {**item, **_sizes(memory_mb), "definition": {"action": action, **definition}}

    def about(self, seconds: float) -> str:
        """A duration within a third of `seconds`."""
        return f"{seconds * self._rng.uniform(2 / 3, 4 / 3):.3f}s"

    async def place(self, *items: Json) -> None:
        await self._call("GET", "/state")
        lrps = [item for item in items if "process_guid" in item]
        tasks = [item for item in items if "TaskGuid" in item]
        await self._call("POST", "/work", {"LRPs": lrps, "Tasks": tasks})

    async def completion(self, task: Json) -> None:
        async with asyncio.timeout(_PATIENCE_S):
            while (await self._poll(f"/api/tasks/{task['TaskGuid']}"))["state"] != "Completed":
                pass

    async def instance(self, lrp: Json, state: str) -> Json:
        async with asyncio.timeout(_PATIENCE_S):
            while True:
                actual: Json = (await self._poll(f"/api/lrps/{lrp['process_guid']}"))["actual"][0]
                if actual["state"] == state:
                    return actual

    async def stop(self, actual: Json) -> None:
        instance = f"{actual['process_guid']}/instances/{actual['instance_guid']}"
        await self._call("POST", f"/v1/lrps/{instance}/stop")

    async def last_look(self) -> None:
        """Leaves time for containers to be destroyed, then has the cell log what is free."""
        await asyncio.sleep(5)
        await self._call("GET", "/state")

    async def _poll(self, path: str) -> Any:
        await asyncio.sleep(_POLL_S)
        return await self._call("GET", path)

    async def _call(self, method: str, path: str, body: Json | None = None) -> Any:
        async with self._http.request(method, path, json=body, raise_for_status=True) as response:
            return await response.json(content_type=None)


def _sizes(memory_mb: int) -> Json:
    return {"RootFs": "preloaded:cflinuxfs4", "MemoryMB": memory_mb, "DiskMB": 4 * memory_mb}
