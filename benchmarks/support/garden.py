"""Enough of Garden's HTTP API for a stock rep to fill itself. It runs nothing.

The health check's process exits at once, and every other one lasts until it gets a signal.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

# As in Garden, the head says "chunked" and what follows is raw.
_STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
_TERMINATED = 143


@asynccontextmanager
async def garden_stand_in(socket: Path) -> AsyncIterator[None]:
    async with await asyncio.start_unix_server(_Garden().serve, socket, backlog=1024):
        yield


class _Garden:
    """Garden takes connections over for its streams, which is why this is not an aiohttp app."""

    def __init__(self) -> None:
        self._containers: dict[str, dict[str, Any]] = {}
        self._ended: dict[str, asyncio.Event] = {}
        self._numbers = count(61000)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
                while await self._serve_one(reader, writer):
                    pass
        finally:
            writer.close()

    async def _serve_one(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
        start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
        method, target, _ = start.split()
        headers = dict(line.lower().split(": ", 1) for line in lines)
        body = await reader.readexactly(int(headers.get("content-length", 0)))
        url = urlsplit(target)
        match url.path.split("/")[1:]:
            case ["containers", handle, "processes"]:
                await self._run(handle, reader, writer)
            case ["containers", _, "processes", process, "attaches", _, _]:
                writer.write(_STREAM)
                await self._ended[process].wait()
            case path:
                reply = json.dumps(self._answer(method, path, dict(parse_qsl(url.query)), body))
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(reply))
                writer.write(reply.encode())
                return True
        return False

    async def _run(
        self, handle: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        process, status = str(next(self._numbers)), 0
        self._ended[process] = asyncio.Event()
        writer.write(_STREAM + json.dumps({"process_id": process, "stream_id": "0"}).encode())
        try:
            if not handle.startswith("check-"):
                await reader.readuntil(b'"signal"')
                status = _TERMINATED
            writer.write(json.dumps({"exit_status": status}).encode())
        finally:
            self._ended[process].set()

    def _answer(self, method: str, path: list[str], query: dict[str, str], body: bytes) -> object:
        match method, path:
            case "GET", ["capacity"]:
                return {"memory_in_bytes": 2**36, "disk_in_bytes": 2**40, "max_containers": 250}
            case "POST", ["containers"]:
                spec = json.loads(body)
                ports = [
                    {"HostPort": next(self._numbers), "ContainerPort": each["container_port"]}
                    for each in spec.get("netin", ())
                ]
                self._containers[spec["handle"]] = {
                    "State": "active",
                    "ContainerIP": "127.0.0.1",
                    "ExternalIP": "127.0.0.1",
                    "Properties": spec["properties"],
                    "MappedPorts": ports,
                }
                return {"handle": spec["handle"]}
            case "GET", ["containers"]:
                query.pop("garden.state", None)
                infos = self._containers.items()
                return {
                    "Handles": [h for h, i in infos if query.items() <= i["Properties"].items()]
                }
            case "GET", ["containers", handle, "info"]:
                return self._containers[handle]
            case "GET", ["containers", "bulk_metrics"]:
                return {handle: {"Metrics": {}} for handle in query.get("handles", "").split(",")}
            case "DELETE", ["containers", handle]:
                self._containers.pop(handle, None)
        return {}
