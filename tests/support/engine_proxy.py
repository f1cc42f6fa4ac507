"""A proxy in front of the Docker engine that fails as it is told to.

    async with EngineProxy() as proxy:  # An agent gets DOCKER_HOST=proxy.url.
        await proxy.cut()
        proxy.restore()
        fault = proxy.inject("DELETE /containers", status=500)
        fault.lift()

It reads one request to a connection, which is how the backend makes them.
"""

import asyncio
import json
import math
import re
import tempfile
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from rep.backends.docker.endpoint import Endpoint, find_endpoint

_CHUNK_BYTES = 65536
_COALESCE_S = 0.5


@dataclass
class Fault:
    pattern: str
    """Searched for in `METHOD /path?query`, which lacks the API's version."""
    times: float = math.inf
    delay_s: float = 0
    """Before the request goes on."""
    hold: bool = False
    """The request goes on once the fault is lifted, even if its client has left."""
    hang_up: bool = False
    """The client loses its connection at once, and the request goes on all the same."""
    status: int | None = None
    """Answered in the engine's name, and never passed on."""
    message: str = "injected failure"
    cut_after: int | None = None
    """The bytes of the reply's body that pass before the connection drops. -1 loses its head."""
    stall_after: int | None = None
    """The same, but the rest waits until the fault is lifted."""
    coalesce: bool = False
    """The reply's head and the start of its body arrive in one write."""
    hits: int = 0
    lifted: asyncio.Event = field(default_factory=asyncio.Event)

    def lift(self):
        self.lifted.set()

    def strikes(self, line):
        return not self.lifted.is_set() and self.hits < self.times and re.search(self.pattern, line)


class EngineProxy:
    def __init__(self, *, tcp=False, ssl=None):
        self.requests = []
        self._tcp, self._ssl = tcp or bool(ssl), ssl
        self._faults = []
        self._tasks = set()
        self._down = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._leaving = AsyncExitStack()

    async def __aenter__(self):
        self.engine_socket = find_endpoint().socket_path
        if self._tcp:
            server = await asyncio.start_server(self._accept, "127.0.0.1", 0, ssl=self._ssl)
            self.url = f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        else:
            # A test's own directory can be too long for a socket's name.
            path = f"{self._leaving.enter_context(tempfile.TemporaryDirectory())}/docker.sock"
            server = await asyncio.start_unix_server(self._accept, path, backlog=4096)
            self.url = f"unix://{path}"
        self.endpoint = Endpoint(self.url)
        self._leaving.push_async_callback(self.cut)
        self._leaving.callback(server.close)
        return self

    async def __aexit__(self, *_):
        await self._leaving.aclose()

    async def cut(self):
        """Drops every connection, and each new one until `restore`."""
        self._down = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def freeze(self):
        """Connections stay open, and no byte moves until `restore`."""
        self._flowing.clear()

    def restore(self):
        self._down = False
        self._flowing.set()

    def inject(self, pattern="", **effects):
        """Applies to later requests. Of the faults that match one, the oldest strikes."""
        self._faults = [fault for fault in self._faults if not fault.lifted.is_set()]
        self._faults.append(Fault(pattern, **effects))
        return self._faults[-1]

    def count(self, text):
        return sum(text in request for request in self.requests)

    def fault_for(self, line):
        return next((each for each in self._faults if each.strikes(line)), Fault(""))

    async def relay(self, line, request, reader, writer, fault):
        """A subclass may answer in the engine's place."""
        engine_reader, engine_writer = await asyncio.open_unix_connection(self.engine_socket)
        engine_writer.write(request)
        sending = asyncio.create_task(self._send(reader, engine_writer))
        try:
            await self._answer(engine_reader, writer, fault)
        finally:
            engine_writer.transport.abort()
            sending.cancel()
            await asyncio.wait([sending])

    def _accept(self, reader, writer):
        task = asyncio.create_task(self._serve(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader, writer):
        with suppress(OSError, EOFError):
            request = await reader.readuntil(b"\r\n\r\n")
            method, target, _ = request.decode().split(" ", 2)
            line = method + " " + re.sub(r"^/v[\d.]+/", "/", target)
            self.requests.append(line)
            if self._down:
                return
            if length := re.search(rb"(?i)\ncontent-length: (\d+)", request):
                request += await reader.readexactly(int(length[1]))
            fault = self.fault_for(line)
            fault.hits += 1
            if fault.hang_up:
                writer.close()
            await asyncio.sleep(fault.delay_s)
            if fault.hold:
                await fault.lifted.wait()
            await self._flowing.wait()
            if fault.status:
                writer.write(engine_reply(fault.status, {"message": fault.message}))
            else:
                await self.relay(line, request, reader, writer, fault)

    async def _send(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(_CHUNK_BYTES):
                await self._pass(data, writer)
        with suppress(OSError):
            writer.write_eof()

    async def _answer(self, reader, writer, fault):
        data = await reader.readuntil(b"\r\n\r\n")
        limit = fault.stall_after if fault.cut_after is None else fault.cut_after
        room = math.inf if limit is None else 0 if limit < 0 else len(data) + limit
        if fault.coalesce:
            with suppress(TimeoutError):
                data += await asyncio.wait_for(reader.read(_CHUNK_BYTES), _COALESCE_S)
        while data:
            if len(data) > room:
                await self._pass(data[:room], writer)
                if fault.cut_after is not None:
                    return
                await fault.lifted.wait()
                data, room = data[room:], math.inf
            room -= len(data)
            await self._pass(data, writer)
            data = await reader.read(_CHUNK_BYTES)

    async def _pass(self, data, writer):
        await self._flowing.wait()
        writer.write(data)
        await writer.drain()


def engine_reply(status, value):
    body = json.dumps(value)
    return (
        f"HTTP/1.1 {status} X\r\nApi-Version: 1.41\r\nContent-Type: application/json\r\n"
        f"Connection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
