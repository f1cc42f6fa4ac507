"""Runs the toolbox's shell through `docker exec`, for data too big to pass through the log."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence

from rep.backends.docker import toolbox
from rep.backends.docker.engine import CALL_TIMEOUT_S, STALL_TIMEOUT_S, Engine, EngineError
from rep.backends.docker.frames import demultiplex
from rep.backends.protocol import BackendError, BackendUnavailableError, ContainerNotFoundError
from rep.base.errors import describe

_MAX_ERROR_BYTES = 1000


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
    """Raises with the script's stderr if it fails. It calls applets as `$0 NAME`.

    Its stdin never ends, since neither TLS nor every proxy can close half a connection.
    """
    command = [toolbox.BUSYBOX, "sh", "-c", script, toolbox.BUSYBOX, *args]
    try:
        created = await engine.call(
            lambda sdk: sdk.exec_create(container_id, command, stdin=bool(stdin), user=user)
        )
        path = f"/exec/{created['Id']}"
        errors = await _converse(engine, path, stdin, stdout)
        status = await _status(engine, path)
    except EngineError as error:
        if error.status in (404, 409):
            raise ContainerNotFoundError(str(error)) from error
        raise
    except OSError as error:
        raise BackendUnavailableError(f"a transfer broke off: {describe(error)}") from error
    if status:
        raise BackendError(errors.decode(errors="replace").strip() or f"exit status {status}")


async def _status(engine: Engine, path: str) -> int:
    """It can lag behind the end of the output."""
    async with asyncio.timeout(CALL_TIMEOUT_S):
        while True:
            state = await engine.get(f"{path}/json")
            if not state["Running"] and state.get("ExitCode") is not None:
                return int(state["ExitCode"])
            await asyncio.sleep(0.02)


async def _converse(
    engine: Engine,
    path: str,
    stdin: AsyncIterable[bytes] | None,
    stdout: Callable[[bytes], Awaitable[object]] | None,
) -> bytes:
    loop = asyncio.get_running_loop()
    deadline = asyncio.timeout(STALL_TIMEOUT_S)

    async def feed(chunks: AsyncIterable[bytes]) -> None:
        try:
            async for chunk in chunks:
                writer.write(chunk)
                await writer.drain()
                deadline.reschedule(loop.time() + STALL_TIMEOUT_S)
        except ConnectionError:
            pass  # The script has ended, and its status says why.

    errors = b""
    reader, writer = await engine.hijack(f"{path}/start", b"{}")
    try:
        async with deadline, asyncio.TaskGroup() as group:
            feeder = group.create_task(feed(stdin)) if stdin else None
            async for out, err in demultiplex(reader):
                errors = (errors + err)[:_MAX_ERROR_BYTES]
                if stdout and out:
                    await stdout(out)
                deadline.reschedule(loop.time() + STALL_TIMEOUT_S)
            if feeder:
                feeder.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    finally:
        writer.transport.abort()  # An unread stream would hold up the container's removal.
    return errors
