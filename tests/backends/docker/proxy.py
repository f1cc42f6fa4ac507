"""A TCP proxy in front of the engine that can fail, or act as an engine on another machine."""

import asyncio
import json
import os
import re
from contextlib import suppress

from rep.backends.docker import Endpoint
from rep.backends.docker.endpoint import find_endpoint

UNREACHABLE_ADDRESS = "192.0.2.7"


class EngineProxy:
    """Reads one request to a connection, which is how the backend makes them."""

    def __init__(self, ssl=None):
        self.down = False
        self.remote = False
        """Refuses bind mounts, and reports container addresses that lead nowhere."""
        self.refused_binds = 0
        self.requests = []
        self.held = {}
        """An event by a part of a request line. The request waits here until it is set."""
        self._ssl = ssl
        self._tasks = set()

    async def __aenter__(self):
        self._engine = find_endpoint(os.environ).socket_path
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0, ssl=self._ssl)
        self.endpoint = Endpoint(f"tcp://127.0.0.1:{self._server.sockets[0].getsockname()[1]}")
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self.cut()

    async def cut(self):
        self.down = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def count(self, text):
        return sum(text in request for request in self.requests)

    def _accept(self, reader, writer):
        task = asyncio.create_task(self._serve(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader, writer):
        with suppress(OSError, EOFError):
            request = await reader.readuntil(b"\r\n\r\n")
            line = request.decode().partition("\r\n")[0]
            self.requests.append(line)
            if self.down:
                return
            for text, release in self.held.items():
                if text in line:
                    await release.wait()
            if self.remote and "/containers/create" in line:
                body = await reader.readexactly(int(re.search(rb"Length: (\d+)", request)[1]))
                if any(m["Type"] == "bind" for m in json.loads(body)["HostConfig"]["Mounts"]):
                    self.refused_binds += 1
                    writer.write(_reply(400, {"message": "bind source path does not exist"}))
                    return
                request += body
            if self.remote and (inspect := re.fullmatch(r"GET (\S+/rep-[^/]+/json) \S+", line)):
                writer.write(await self._inspect(inspect[1]))
            else:
                await self._forward(request, reader, writer)

    async def _inspect(self, path):
        reader, writer = await asyncio.open_unix_connection(self._engine)
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
        writer.close()
        inspected = json.loads(body)
        if settings := inspected.get("NetworkSettings"):
            settings.pop("IPAddress", None)
            settings["Networks"]["bridge"]["IPAddress"] = UNREACHABLE_ADDRESS
        return _reply(int(head.split()[1]), inspected)

    async def _forward(self, request, reader, writer):
        engine_reader, engine_writer = await asyncio.open_unix_connection(self._engine)
        engine_writer.write(request)
        pumps = [
            asyncio.create_task(_pump(reader, engine_writer)),
            asyncio.create_task(_pump(engine_reader, writer)),
        ]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            engine_writer.close()
            for pump in pumps:
                pump.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)


async def _pump(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
        await writer.drain()


def _reply(status, value):
    body = json.dumps(value)
    return (
        f"HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nConnection: close\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
