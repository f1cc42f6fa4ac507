"""An interactive process. The supervisor is its parent, and the agent holds its streams."""

import asyncio
import os
import termios
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from rep.backends.process.files import remove_tree
from rep.backends.process.threads import in_thread
from rep.backends.protocol import END_OF_INPUT, BackendError, Process, SessionOutput, Signal, Stream
from rep.base.nursery import Nursery

_PIPE_BYTES = 2**20
_END_S = 5


class Streams:
    """A session's terminal, or three named pipes. Both ends stay open here, so none gives EOF."""

    def __init__(self, directory: Path, *, tty: bool, size: tuple[int, int]) -> None:
        self.tty = tty
        self._size = size
        self.paths: list[str] = []
        self.descriptors: list[int] = []
        self._directory = directory

    def open(self) -> None:
        if self.tty:
            self.descriptors += os.openpty()
            os.set_blocking(self.descriptors[0], False)
            termios.tcsetwinsize(self.descriptors[0], self._size)
            self.paths = [os.ttyname(self.descriptors[1])] * 3
            return
        self._directory.mkdir()
        for name in ("stdin", "stdout", "stderr"):
            os.mkfifo(path := self._directory / name, 0o600)
            self.descriptors.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))
            self.paths.append(str(path))

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)
        with suppress(FileNotFoundError):
            remove_tree(self._directory)


class HostSession:
    """The `Session` protocol: writes to the process's streams, and relays what it writes."""

    def __init__(self, process: Process, streams: Streams, output: SessionOutput) -> None:
        self._process = process
        self._streams = streams
        self._stdin: int | None = streams.descriptors[0]
        self._writing = asyncio.Lock()
        self._tasks = Nursery(on_error=lambda _: None)  # `wait` raises it.
        self._running = self._tasks.spawn(self._await_status(process))
        sources = streams.descriptors[:1] if streams.tty else streams.descriptors[1:]
        self._relays = [
            self._tasks.spawn(self._relay(descriptor, stream, output))
            for descriptor, stream in zip(sources, Stream, strict=False)
        ]

    async def write(self, data: bytes) -> None:
        loop, rest = asyncio.get_running_loop(), memoryview(data)
        async with self._writing:
            while rest and self._stdin is not None and not self._running.done():
                try:
                    rest = rest[os.write(self._stdin, rest) :]
                except BlockingIOError:
                    await self._ready(self._stdin, loop.add_writer, loop.remove_writer)
                except OSError:
                    return  # The terminal has been hung up.

    async def close_stdin(self) -> None:
        if self._streams.tty:
            await self.write(END_OF_INPUT)
            return
        async with self._writing:
            if self._stdin is not None:
                os.close(self._streams.descriptors.pop(0))
                self._stdin = None

    async def resize(self, rows: int, cols: int) -> None:
        if self._streams.tty and self._stdin is not None:
            with suppress(termios.error):
                termios.tcsetwinsize(self._stdin, (min(rows, 0xFFFF), min(cols, 0xFFFF)))

    async def signal(self, signal: int) -> None:
        await self._process.signal(signal)

    async def wait(self) -> int:
        tasks = [self._running, *self._relays]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in tasks:
            if task.cancelled():
                raise BackendError("the session is closed")
            if task.done():
                task.result()
        return self._status

    async def close(self) -> None:
        await self._tasks.close()
        async with self._writing:
            self._stdin = None

    async def _await_status(self, process: Process) -> None:
        self._status = await process.wait()

    async def _relay(self, descriptor: int, stream: Stream, output: SessionOutput) -> None:
        loop = asyncio.get_running_loop()
        left_bytes = _PIPE_BYTES  # After the end, a child that goes on writing is not waited for.
        while left_bytes > 0:
            ended = self._running.done()
            try:
                data = os.read(descriptor, _PIPE_BYTES)
            except BlockingIOError:
                if ended:
                    return
                await self._ready(descriptor, loop.add_reader, loop.remove_reader)
                continue
            except OSError:
                data = b""
            if not data:
                return  # The terminal has been hung up.
            if ended:
                left_bytes -= len(data)
            if taking := output(stream, data):
                await taking
            await asyncio.sleep(0)

    async def _ready(
        self, descriptor: int, watch: Callable[..., object], unwatch: Callable[[int], object]
    ) -> None:
        """Waits until the descriptor is ready, or the process has ended."""
        ready = asyncio.Event()

        def wake(_: object = None) -> None:
            ready.set()

        watch(descriptor, wake)
        self._running.add_done_callback(wake)
        try:
            await ready.wait()
        finally:
            self._running.remove_done_callback(wake)
            unwatch(descriptor)


@asynccontextmanager
async def open_session(
    streams: Streams, start: Callable[[], Awaitable[Process]], output: SessionOutput
) -> AsyncIterator[HostSession]:
    """Opens the streams and starts the process. On leaving, kills it and closes them."""
    async with AsyncExitStack() as leaving:
        leaving.push_async_callback(in_thread, "end a session", streams.close)
        await in_thread("start a session", streams.open)
        process = await start()
        leaving.push_async_callback(_end, process)
        session = HostSession(process, streams, output)
        leaving.push_async_callback(session.close)
        yield session


async def _end(process: Process) -> None:
    with suppress(BackendError, TimeoutError):
        async with asyncio.timeout(_END_S):
            await process.signal(Signal.KILL)
            await process.wait()
            await process.forget()
