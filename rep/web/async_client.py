"""A client for programs that drive a cell from its own event loop, such as the demo.

Everything else uses `client`, which blocks.
"""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import aiohttp


class AsyncClient:
    """Calls a cell's routes. A status of 400 or more raises `aiohttp.ClientResponseError`."""

    def __init__(self, http: aiohttp.ClientSession, url: str, *, poll_s: float) -> None:
        self._http = http
        self._url = url
        self._poll_s = poll_s

    async def text(self, method: str, path: str, body: object = None) -> str:
        request = self._http.request(method, self._url + path, json=body, raise_for_status=True)
        async with request as response:
            return await response.text(errors="replace")

    async def call(self, method: str, path: str, body: object = None) -> Any:
        """Sends a request, and returns the reply's JSON, or None if it is empty."""
        return json.loads(await self.text(method, path, body) or "null")

    async def until(self, path: str, done: Callable[[Any], object], *, timeout_s: float) -> Any:
        """Polls `path`, and returns the first reply for which `done` holds."""
        async with asyncio.timeout(timeout_s):
            while True:
                await asyncio.sleep(self._poll_s)
                if done(found := await self.call("GET", path)):
                    return found
