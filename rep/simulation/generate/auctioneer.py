"""Plays the auctioneer's and the BBS's part in a scenario, over the cell's real routes."""

import asyncio
import random
from typing import Any

import aiohttp

from rep.model.guids import new_guid
from rep.web.async_client import AsyncClient

Json = dict[str, Any]

_POLL_S = 0.1
_TIMEOUT_S = 3600


class Auctioneer:
    """A client of one cell, with which a scenario builds work, places it and waits for it."""

    def __init__(self, http: aiohttp.ClientSession, rng: random.Random) -> None:
        self._cell = AsyncClient(http, "", poll_s=_POLL_S)
        self._rng = rng

    def task(self, action: Json, *, memory_mb: int = 1024, **definition: object) -> Json:
        item = {"TaskGuid": new_guid(self._rng), "Domain": "cf-app-staging"}
        return {**item, **_sizes(memory_mb), "definition": {"action": action, **definition}}

    def lrp(self, action: Json, *, memory_mb: int = 256, **definition: object) -> Json:
        item = {"process_guid": new_guid(self._rng), "index": 0, "domain": "cf-apps"}
        return {**item, **_sizes(memory_mb), "definition": {"action": action, **definition}}

    def about(self, seconds: float) -> str:
        """Returns a random duration within a third of `seconds`."""
        return f"{seconds * self._rng.uniform(2 / 3, 4 / 3):.3f}s"

    async def place(self, *items: Json) -> None:
        """Asks for the cell's state and then posts the work, as an auction does."""
        await self._cell.call("GET", "/state")
        lrps = [item for item in items if "process_guid" in item]
        tasks = [item for item in items if "TaskGuid" in item]
        await self._cell.call("POST", "/work", {"LRPs": lrps, "Tasks": tasks})

    async def completion(self, task: Json) -> None:
        """Waits until the task has completed."""
        path = f"/api/tasks/{task['TaskGuid']}"
        await self._cell.until(path, lambda it: it["state"] == "Completed", timeout_s=_TIMEOUT_S)

    async def instance(self, lrp: Json, state: str) -> Any:
        """Waits until the LRP's instance is in that state, and returns it."""
        path = f"/api/lrps/{lrp['process_guid']}"
        found = await self._cell.until(
            path, lambda it: it["actual"][0]["state"] == state, timeout_s=_TIMEOUT_S
        )
        return found["actual"][0]

    async def stop(self, actual: Json) -> None:
        instance = f"{actual['process_guid']}/instances/{actual['instance_guid']}"
        await self._cell.call("POST", f"/v1/lrps/{instance}/stop")

    async def last_look(self) -> None:
        """Leaves time for containers to be destroyed, then has the cell log what is free."""
        await asyncio.sleep(5)
        await self._cell.call("GET", "/state")


def _sizes(memory_mb: int) -> Json:
    return {"RootFs": "preloaded:cflinuxfs4", "MemoryMB": memory_mb, "DiskMB": 4 * memory_mb}
