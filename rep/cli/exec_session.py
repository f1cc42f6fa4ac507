"""Connects this terminal to a command in a container, over the WebSocket at `/api/exec`."""

import asyncio
import os
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urljoin

import aiohttp
import msgspec
from msgspec.structs import replace

from rep.cli.terminal import write_bytes
from rep.model import gojson
from rep.model.api import ExecControl, ExecEnd, ExecRequest
from rep.model.cause import CausedError
from rep.web.client import APIError, Client

_STDERR = 2

_Socket = aiohttp.ClientWebSocketResponse


async def run_session(client: Client, guid: str, index: int | None, request: ExecRequest) -> int:
    """Runs the command, and returns its exit status."""
    url = urljoin(client.url, client.target("exec", guid, index=index))
    try:
        async with aiohttp.ClientSession() as http:
            async with asyncio.timeout(client.timeout_s):
                socket = await http.ws_connect(url, max_msg_size=0)
            async with socket:
                return await _relay(client, socket, request)
    except aiohttp.WSServerHandshakeError as error:
        # aiohttp drops the reply's body, so ask again without a WebSocket to get the reason.
        await asyncio.to_thread(lambda: client.send("GET", "exec", guid, index=index))
        raise APIError(f"the cluster refused, with status {error.status}", error.status) from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise client.lost_connection_error() from error


async def _relay(client: Client, socket: _Socket, request: ExecRequest) -> int:
    """Sends the request, and copies input and output until the command ends."""
    loop = asyncio.get_running_loop()
    size = _size()
    await socket.send_str(gojson.encode(replace(request, rows=size.rows, cols=size.cols)).decode())
    with ExitStack() as stack:
        if request.tty and os.isatty(0):
            stack.enter_context(_raw_mode())
            loop.add_signal_handler(signal.SIGWINCH, _resize, socket, loop)
        for number in (signal.SIGTERM, signal.SIGHUP):  # So that the terminal is restored.
            loop.add_signal_handler(number, signal.raise_signal, signal.SIGINT)
        # A daemon thread, because a read of stdin cannot be interrupted.
        threading.Thread(target=_forward_stdin, args=(socket, loop), daemon=True).start()
        async for message in socket:
            if message.type is aiohttp.WSMsgType.BINARY and message.data:
                data = message.data
                await asyncio.to_thread(write_bytes, data[1:], err=data[0] == _STDERR)
            elif message.type is aiohttp.WSMsgType.TEXT:
                end = client.decode(message.data.encode(), ExecEnd)
                if end.exit_status is None:
                    raise CausedError(end.error, end.cause)
                return end.exit_status
    raise client.lost_connection_error()


def _forward_stdin(socket: _Socket, loop: asyncio.AbstractEventLoop) -> None:
    def read() -> bytes:
        try:
            return os.read(0, 2**16)
        except OSError:
            return b""

    while True:
        data = read()
        sending = _send(socket, data or ExecControl(eof=True))
        try:
            asyncio.run_coroutine_threadsafe(sending, loop).result()
        except (RuntimeError, CancelledError):  # The session is over.
            sending.close()
            return
        if not data:
            return


async def _send(socket: _Socket, message: bytes | ExecControl) -> None:
    with suppress(ConnectionError):  # The reader sees it too, and reports it.
        if isinstance(message, bytes):
            await socket.send_bytes(message)
        else:
            await socket.send_str(msgspec.json.encode(message).decode())


def _resize(socket: _Socket, loop: asyncio.AbstractEventLoop) -> None:
    asyncio.run_coroutine_threadsafe(_send(socket, _size()), loop)


def _size() -> ExecControl:
    try:
        cols, rows = os.get_terminal_size(1)
    except OSError:
        return ExecControl()
    return ExecControl(rows=rows, cols=cols)


@contextmanager
def _raw_mode() -> Iterator[None]:
    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, saved)
