"""The agent's end of a connection to a supervisor, which stands for one process."""

import asyncio
import errno
import json
import os
import signal as signals
import socket
from contextlib import ExitStack, suppress

from rep.backends.process.directory import SUPERVISOR_TIMEOUT_S, ContainerDir
from rep.backends.process.files import remove_tree
from rep.backends.process.output import OutputReader
from rep.backends.process.supervisor import Request, process_dir
from rep.backends.process.threads import in_thread
from rep.backends.protocol import BackendError, BackendUnavailableError, Cursor, Output
from rep.base.nursery import Nursery
from rep.model.cause import Cause, CauseKind
from rep.model.signals import LINUX_SIGNALS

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
            raise BackendUnavailableError("the container's supervisor does not answer") from None
        if refusal:
            missing = refusal == os.strerror(errno.ENOENT)
            kind = CauseKind.PROGRAM_NOT_FOUND if missing else CauseKind.NOT_EXECUTABLE
            raise BackendError(f'cannot run "{program}": {refusal}', Cause(kind))
        on_failure.pop_all()
    return reader, writer


class HostProcess:
    """The `Process` protocol: relays the stored output, and then reads the exit status."""

    def __init__(
        self,
        container: ContainerDir,
        process_id: str,
        *,
        connection: Connection | None,
        status: int | None,
        output: Output,
        cursor: Cursor,
        nursery: Nursery,
    ) -> None:
        """Give it a `connection` or, for a process that has already exited, its `status`."""
        self._container = container
        self._id = process_id
        self._directory = container.path / process_dir(process_id)
        self._connection = connection
        self._status = status
        self._following = nursery.spawn(self._follow(output, cursor))
        if connection:
            self._following.add_done_callback(lambda _: connection[1].close())

    @property
    def ended(self) -> bool:
        return self._status is not None

    async def wait(self) -> int:
        await asyncio.wait([self._following])
        if self._following.cancelled():
            raise BackendError("the backend is closed")
        self._following.result()
        if self._status is None:
            raise self._container.not_found()
        return self._status

    until_ended = wait

    async def signal(self, signal: int) -> None:
        if self._connection and not self._connection[1].is_closing():
            here = getattr(signals, f"SIG{LINUX_SIGNALS.get(signal)}", signal)
            self._connection[1].write(bytes([here]))

    async def forget(self) -> None:
        if self.ended:
            await asyncio.wait([self._following])
            await in_thread("forget a process", self._remove)

    async def _follow(self, output: Output, cursor: Cursor) -> None:
        stored = OutputReader(self._directory, cursor.marks)
        running = not self.ended
        while True:
            while pieces := await in_thread("read a process's output", stored.read):
                for stream, data, marks in pieces:
                    cursor.marks = marks
                    output(stream, data)
            if not running:
                break
            running = await self._more_output()
        if last := await in_thread("read a process's output", stored.lost_end):
            stream, data, cursor.marks = last
            output(stream, data)
        if not self.ended:
            self._status = await in_thread(
                "read an exit status", lambda: self._container.status(self._id)
            )

    async def _more_output(self) -> bool:
        """Waits for the supervisor: True if there is more output, False at the process's end."""
        try:
            return bool(self._connection and await self._connection[0].read(2**16))
        except ConnectionError:
            return False

    def _remove(self) -> None:
        with suppress(FileNotFoundError):
            remove_tree(self._directory)
