"""An interactive process: an exec of the supervisor's `session`, which has its own streams."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from rep.backends.docker import toolbox
from rep.backends.docker.engine import Connection, Engine, EngineError
from rep.backends.docker.execs import Trailer, open_exec, why_no_trailer
from rep.backends.docker.frames import demultiplex
from rep.backends.docker.link import Link, is_set_within, new_token
from rep.backends.docker.process import launch_error
from rep.backends.protocol import END_OF_INPUT, BackendError, SessionOutput, Stream
from rep.base.nursery import Nursery

_HANG_UP_S = 5
_CHUNK_BYTES = 256 * 1024


class DockerSession:
    def __init__(
        self,
        engine: Engine,
        link: Link,
        token: str,
        path: str,
        connection: Connection,
        *,
        tty: bool,
    ) -> None:
        self._engine = engine
        self._link = link
        self._token = token
        self._path = path
        self._reader, self._writer = connection
        self._tty = tty
        self._stdin_closed = False
        self._tasks = Nursery(on_error=lambda _: None)  # `wait` raises it.
        self._greeting = b""
        self._greeted = asyncio.Event()

    async def write(self, data: bytes) -> None:
        for at in range(0, len(data), _CHUNK_BYTES):
            chunk = data[at : at + _CHUNK_BYTES]
            await self._send(chunk if self._tty else b"%d\n%s" % (len(chunk), chunk))

    async def close_stdin(self) -> None:
        await self._send(END_OF_INPUT if self._tty else b"0\n")
        self._stdin_closed = not self._tty

    async def resize(self, rows: int, cols: int) -> None:
        if self._tty:
            size = {"h": str(rows), "w": str(cols)}
            with suppress(EngineError):  # It has ended.
                await self._engine.command("POST", f"{self._path}/resize", size)

    async def signal(self, signal: int) -> None:
        await self._link.ask(f"interrupt {self._token} {signal:d}")

    async def wait(self) -> int:
        await asyncio.wait([self._following])
        if self._following.cancelled():
            raise BackendError("the session is closed")
        self._following.result()
        return self._status

    async def start(self, container_id: str, trailer: Trailer, output: SessionOutput) -> str:
        """Begins to read the session. Gives why the program cannot run, if it cannot."""
        self._following = self._tasks.spawn(self._follow(container_id, trailer, output))
        self._following.add_done_callback(lambda _: self._greeted.set())
        if not await is_set_within(self._greeted, self._engine.timeout_s):
            raise self._engine.unavailable("timed out")
        if not self._greeting.endswith(b"\n"):
            return f"the toolbox's shell exited with status {await self.wait()}"
        return self._greeting.decode(errors="replace").strip()

    async def close(self) -> None:
        self._writer.transport.abort()
        await self._tasks.close()

    def on_record(self, kind: bytes, fields: bytes) -> None:
        """Does nothing: a session has no records."""

    def on_lost(self) -> None:
        self._writer.transport.abort()  # An unread stream would hold up the container's removal.

    async def _send(self, data: bytes) -> None:
        if not self._stdin_closed and not self._writer.is_closing():
            with suppress(OSError):  # `wait` says why.
                self._writer.write(data)
                await self._writer.drain()

    async def _follow(self, container_id: str, trailer: Trailer, output: SessionOutput) -> None:
        try:
            async for out, err in self._pieces():
                out = trailer.strip(out)
                if not self._greeted.is_set():
                    line, newline, out = out.partition(b"\n")
                    self._greeting += line + newline
                    if newline:
                        self._greeted.set()
                for stream, data in ((Stream.STDOUT, out), (Stream.STDERR, err)):
                    if data and (taking := output(stream, data)):
                        await taking
                # Without a terminal, stderr may lag behind the trailer.
                if self._tty and trailer.status is not None:
                    break
        finally:
            self._writer.transport.abort()
        if trailer.status is None:
            self._link.check()
            raise await why_no_trailer(self._engine, container_id, self._path, self._greeting)
        self._status = trailer.status

    async def _pieces(self) -> AsyncIterator[tuple[bytes, bytes]]:
        with suppress(OSError):
            if self._tty:
                while data := await self._reader.read(_CHUNK_BYTES):
                    yield data, b""
            else:
                async for pieces in demultiplex(self._reader):
                    yield pieces


@asynccontextmanager
async def open_session(
    engine: Engine,
    link: Link,
    container_id: str,
    script: str,
    output: SessionOutput,
    *,
    names: Mapping[str, str],
    tty: bool,
) -> AsyncIterator[DockerSession]:
    token, trailer = new_token(), Trailer()
    supervisor = [toolbox.BUSYBOX, "sh", f"{toolbox.DIRECTORY}/run/supervisor"]
    try:
        await link.ask(f"stage word={trailer.word} {script}", token)
        path, connection = await open_exec(
            engine, container_id, [*supervisor, "session", token], stdin=True, tty=tty
        )
        session = DockerSession(engine, link, token, path, connection, tty=tty)
        link.listen(token, session)
        try:
            link.check()
            if refusal := await session.start(container_id, trailer, output):
                raise launch_error(refusal, names)
            yield session
        finally:
            link.unlisten(token, session)
            await session.close()
    finally:
        with suppress(BackendError, TimeoutError):
            async with asyncio.timeout(_HANG_UP_S):
                await link.ask(f"hangup {token}")
