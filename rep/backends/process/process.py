"""The agent's end of a connection to a supervisor, which stands for one process."""

import asyncio
import json
import signal as signals
import socket
from contextlib import ExitStack, suppress

from rep.backends.process.directory import SUPERVISOR_TIMEOUT_S, ContainerDir, read_number
from rep.backends.process.files import remove_tree
from rep.backends.process.output import OutputReader
from rep.backends.process.supervisor import STATUS_LINK, Request, process_dir
from rep.backends.process.threads import in_thread
from rep.backends.protocol import BackendError, Output, Signal
from rep.base.nursery import Nursery

_SIGNALS = {Signal.TERM: signals.SIGTERM, Signal.KILL: signals.SIGKILL}

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def attach(container: ContainerDir, request: Request, *, program: str) -> Connection:
    """Connects to the process, which the supervisor starts unless it has done so before."""
    with ExitStack() as on_failure:
        client = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        await in_thread("reach the container", lambda: container.connect(client))
        reader, writer = await asyncio.open_unix_connection(sock=client)
        on_failure.callback(writer.transport.abort)
        writer.write(json.dumps(request).encode() + b"\n")
        try:
            async with asyncio.timeout(SUPERVISOR_TIMEOUT_S):
                refusal = (await reader.readuntil()).decode().strip()
        except (asyncio.IncompleteReadError, ConnectionError) as error:
            raise container.not_found() from error
        except TimeoutError:
            refusal = "the container's supervisor does not answer"
        if refusal:
            raise BackendError(f'cannot run "{program}": {refusal}')
        on_failure.pop_all()
    return reader, writer


class HostProcess:
    def __init__(
        self,
        container: ContainerDir,
        process_id: str,
        *,
        connection: Connection,
        output: Output,
        nursery: Nursery,
    ) -> None:
        self._container = container
        self._directory = container.path / process_dir(process_id)
        self._reader, self._writer = connection
        self._status: int | None = None
        self._following = nursery.spawn(self._follow(output))
        self._following.add_done_callback(lambda _: self._writer.close())

    async def wait(self) -> int:
        await asyncio.wait([self._following])
        if self._following.cancelled():
            raise BackendError("the backend is closed")
        self._following.result()
        if self._status is None:
            raise self._container.not_found()
        return self._status

    async def signal(self, signal: Signal) -> None:
        if not self._writer.is_closing():
            self._writer.write(bytes([_SIGNALS[signal]]))

    async def forget(self) -> None:
        if self._status is not None:
            await in_thread("forget a process", self._remove)

    async def _follow(self, output: Output) -> None:
        stored = OutputReader(self._directory)
        running = True
        while True:
            while pieces := await in_thread("read a process's output", stored.read):
                for stream, data in pieces:
                    output(stream, data)
            if not running:
                break
            running = await self._more_output()
        link = self._directory / STATUS_LINK
        self._status = await in_thread("read an exit status", lambda: read_number(link))

    async def _more_output(self) -> bool:
        try:
            return bool(await self._reader.read(2**16))
        except ConnectionError:
            return False

    def _remove(self) -> None:
        with suppress(FileNotFoundError):
            remove_tree(self._directory)
