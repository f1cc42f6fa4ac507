"""Runs the toolbox's shell through `docker exec`, to move files without the supervisor.

An exec's stream has no end mark, and the engine overwrites the status of one that was cut. So
each script ends its stdout with a trailer that holds the status, and only that is believed.
"""

import asyncio
import secrets
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import suppress

from rep.backends.docker import toolbox
from rep.backends.docker.engine import Connection, Engine, EngineError
from rep.backends.docker.frames import demultiplex
from rep.backends.protocol import BackendError, ContainerNotFoundError
from rep.base.errors import describe

INPUT_CUT = 75
"""The status of a script whose stdin ended early."""

_MAX_ERROR_BYTES = 1000
_KILLED = 137


class Trailer:
    """The end of an exec's stdout: a separator, a secret word, and the status in three digits."""

    def __init__(self) -> None:
        self.word = secrets.token_hex(8)
        self.status: int | None = None
        self._mark = b"\x1e" + self.word.encode()
        self._held = b""

    def strip(self, data: bytes) -> bytes:
        """Gives the output without the trailer, and holds back what may be its start."""
        data = self._held + data
        if (at := data.find(self._mark)) >= 0:
            digits = data[at + len(self._mark) :][:3]
            if len(digits) == 3 and digits.isdigit():
                self.status = int(digits)
            self._held = self._mark + digits
            return data[:at]
        at = data.rfind(self._mark[:1], -len(self._mark))
        if at < 0 or not self._mark.startswith(data[at:]):
            at = len(data)
        self._held = data[at:]
        return data[:at]


async def open_exec(
    engine: Engine,
    container_id: str,
    command: Sequence[str],
    *,
    user: str = "0:0",
    stdin: bool,
    tty: bool = False,
) -> tuple[str, Connection]:
    """Starts a command in a container. Gives its path in the engine's API, and its streams."""
    streams = {"AttachStdin": stdin, "AttachStdout": True, "AttachStderr": True, "Tty": tty}
    wanted = {"Cmd": command, "User": user, **streams}
    try:
        created = await engine.call("POST", f"/containers/{container_id}/exec", body=wanted)
        path = f"/exec/{created['Id']}"
        return path, await engine.hijack(f"{path}/start", b'{"Tty": true}' if tty else b"{}")
    except EngineError as error:
        await require_running(engine, container_id)
        if error.status in (404, 409):  # It is paused, or the engine has just restarted.
            raise engine.unavailable(str(error)) from error
        raise


async def require_running(engine: Engine, container_id: str) -> None:
    try:
        running = (await engine.get(f"/containers/{container_id}/json"))["State"]["Running"]
    except EngineError as error:
        if error.status != 404:
            raise
        running = False
    if not running:
        raise ContainerNotFoundError("the container has stopped or is gone")


async def why_no_trailer(engine: Engine, container_id: str, path: str, said: bytes) -> BackendError:
    """The error for an exec that ended early. `said` is the start of its stdout."""
    await require_running(engine, container_id)
    with suppress(EngineError):
        state = await engine.get(f"{path}/json")
        if said.startswith(b"OCI runtime") and not state.get("Pid"):
            return BackendError(said.decode(errors="replace").strip())
        if state.get("ExitCode") == _KILLED:
            return BackendError("the toolbox's shell was killed")
    return engine.unavailable("a stream was cut short")


async def execute(
    engine: Engine,
    container_id: str,
    script: str,
    args: Sequence[str],
    *,
    user: str = "0:0",
    stdin: AsyncIterable[bytes] | None = None,
    stdout: Callable[[bytes], Awaitable[object]] | None = None,
) -> None:
    """Runs a script in a container, and raises with its stderr if it fails.

    It calls applets as `$0 NAME`, without `exec`.
    Its stdin never ends, since neither TLS nor every proxy can close half a connection.
    """
    trailer = Trailer()
    script = f"""trap 'printf "\\036%s%03d" {trailer.word} $?' EXIT; {script}"""
    command = [toolbox.BUSYBOX, "sh", "-c", script, toolbox.BUSYBOX, *args]
    path, connection = await open_exec(engine, container_id, command, user=user, stdin=bool(stdin))
    try:
        said, errors = await _converse(connection, trailer, stdin, stdout, engine.stall_s)
    except OSError as error:
        raise engine.unavailable(f"a transfer broke off: {describe(error)}") from error
    if trailer.status is None:
        raise await why_no_trailer(engine, container_id, path, said)
    if trailer.status == INPUT_CUT:
        raise engine.unavailable("a stream was cut short")
    if trailer.status:
        await require_running(engine, container_id)
        reason = errors.decode(errors="replace").strip()
        raise BackendError(reason or f"exit status {trailer.status}")


async def _converse(
    connection: Connection,
    trailer: Trailer,
    stdin: AsyncIterable[bytes] | None,
    stdout: Callable[[bytes], Awaitable[object]] | None,
    stall_s: float,
) -> tuple[bytes, bytes]:
    """Feeds an exec and reads it to its end. Gives the start of its stdout and of its stderr."""
    loop = asyncio.get_running_loop()
    deadline = asyncio.timeout(stall_s)
    reader, writer = connection

    async def feed(chunks: AsyncIterable[bytes]) -> None:
        with suppress(ConnectionError):  # The trailer, or the lack of one, says why.
            async for chunk in chunks:
                writer.write(chunk)
                await writer.drain()
                deadline.reschedule(loop.time() + stall_s)

    said = errors = b""
    try:
        async with deadline, asyncio.TaskGroup() as group:
            feeder = group.create_task(feed(stdin)) if stdin else None
            async for out, err in demultiplex(reader):
                said += out[: _MAX_ERROR_BYTES - len(said)]
                errors += err[: _MAX_ERROR_BYTES - len(errors)]
                if (data := trailer.strip(out)) and stdout:
                    await stdout(data)
                if trailer.status == 0:
                    break
                deadline.reschedule(loop.time() + stall_s)
            if feeder:
                feeder.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        writer.transport.abort()  # An unread stream would hold up the container's removal.
    return said, errors
