"""Connects this terminal to a process in a container, over `/api/exec` or `/api/attach`."""

import asyncio
import os
import select
import signal
import sys
import termios
import threading
import tty
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from urllib.parse import urljoin

import aiohttp
import msgspec
from msgspec.structs import replace

from rep.cli.terminal import write_bytes
from rep.model import gojson
from rep.model.api import AttachRequest, ExecControl, ExecEnd, ExecRequest
from rep.model.cause import CausedError
from rep.web.client import APIError, Client

_STDERR = 2
_READ_BYTES = 2**18
_CLOSE_S = 0.5

_Socket = aiohttp.ClientWebSocketResponse


async def run_session(client: Client, guid: str, index: int | None, request: ExecRequest) -> int:
    """Runs a command in a running container, and returns its exit status."""
    for number in (signal.SIGTERM, signal.SIGHUP):  # So that the terminal is restored.
        asyncio.get_running_loop().add_signal_handler(number, signal.raise_signal, signal.SIGINT)
    async with _connected(client, "exec", guid, index=index) as socket:
        size = _size()
        await socket.send_str(_text(replace(request, rows=size.rows, cols=size.cols)))
        end = await _Relay(client, socket, stdin=True, tty=request.tty).run(started=True)
    if end.exit_status is None:
        raise CausedError(end.error, end.cause)
    return end.exit_status


async def attach(
    client: Client,
    guid: str,
    *,
    stdin: bool,
    tty: bool,
    stop_signals: Sequence[int],
    on_stop: Callable[[], None],
) -> int | None:
    """Attaches to a task until its command ends. The task's record then has the outcome.

    One of `stop_signals` ends that early: `on_stop` is called, and the signal is returned.
    """
    loop, caught = asyncio.get_running_loop(), list[int]()
    async with _connected(client, "attach", guid) as socket:
        size = _size()
        await socket.send_str(_text(AttachRequest(tty=tty, rows=size.rows, cols=size.cols)))
        relaying = asyncio.create_task(_Relay(client, socket, stdin=stdin, tty=tty).run())

        def stop(number: int) -> None:
            caught.append(number)
            relaying.cancel()

        earlier = {number: signal.getsignal(number) for number in stop_signals}
        for number in earlier:
            loop.add_signal_handler(number, stop, number)
        await asyncio.wait([relaying])
        for number, handler in earlier.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler)
        if not caught:
            relaying.result()
            return None
        on_stop()  # While still connected, or the task would fail for the loss of its client.
        return caught[0]


@asynccontextmanager
async def _connected(client: Client, *path: str, **query: object) -> AsyncIterator[_Socket]:
    url = urljoin(client.url, client.target(*path, **query))
    try:
        async with aiohttp.ClientSession() as http:
            async with asyncio.timeout(client.timeout_s):
                socket = await http.ws_connect(url, max_msg_size=0)
            try:
                yield socket
            finally:
                with suppress(TimeoutError):  # The farewell may wait behind input for ever.
                    async with asyncio.timeout(_CLOSE_S):
                        await socket.close()
    except aiohttp.WSServerHandshakeError as error:
        if error.status != 429:
            # aiohttp drops the reply's body, so ask again without a WebSocket to get the reason.
            await asyncio.to_thread(lambda: client.send("GET", *path, body=None, **query))
        raise APIError("the cluster has too many sessions open", error.status) from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise client.lost_connection_error() from error


class _Relay:
    """Copies a process's output from a socket, and this process's input and window size to it."""

    def __init__(self, client: Client, socket: _Socket, *, stdin: bool, tty: bool) -> None:
        self._client = client
        self._socket = socket
        self._stdin = stdin
        self._tty = tty
        self._loop = asyncio.get_running_loop()
        self._usual_mode = termios.tcgetattr(0) if stdin and tty and os.isatty(0) else None
        self._relaying = False

    async def run(self, *, started: bool = False) -> ExecEnd:
        """Relays until the process ends. Unless it has `started`, input waits for that."""
        try:
            with self._client.watching(self._on_hang):
                if started:
                    self._begin()
                async for message in self._socket:
                    if message.type is aiohttp.WSMsgType.TEXT:
                        return self._client.decode(message.data.encode(), ExecEnd)
                    if message.type is aiohttp.WSMsgType.BINARY and message.data:
                        if not self._relaying:
                            self._begin()
                        data = message.data
                        await asyncio.to_thread(write_bytes, data[1:], err=data[0] == _STDERR)
        finally:
            self._relaying = False
            self._set_raw(False)
        raise self._client.lost_connection_error()

    def _begin(self) -> None:
        self._relaying = True
        self._set_raw(True)
        if self._tty:
            self._loop.add_signal_handler(signal.SIGWINCH, self._resize)
            self._resize()  # It may have changed while the process started.
        if self._stdin:  # A daemon thread, because a read of stdin cannot be interrupted.
            threading.Thread(target=self._forward_stdin, daemon=True).start()

    def _on_hang(self, hung: bool) -> None:
        """Gives the user Ctrl-C back for as long as the cluster cannot pass it on."""
        self._set_raw(self._relaying and not hung)

    def _set_raw(self, raw: bool) -> None:
        if self._usual_mode:
            with suppress(termios.error):  # The terminal has been closed.
                if raw:
                    tty.setraw(0, termios.TCSADRAIN)
                else:
                    termios.tcsetattr(0, termios.TCSADRAIN, self._usual_mode)

    def _forward_stdin(self) -> None:
        while True:
            data = _read_stdin()
            sending = self._send(data or ExecControl(eof=True))
            try:
                asyncio.run_coroutine_threadsafe(sending, self._loop).result()
            except (RuntimeError, CancelledError):  # The session is over.
                sending.close()
                return
            if not data:
                return

    def _resize(self) -> None:
        asyncio.run_coroutine_threadsafe(self._send(_size()), self._loop)

    async def _send(self, message: bytes | ExecControl) -> None:
        with suppress(ConnectionError):  # The reader sees it too, and reports it.
            if isinstance(message, bytes):
                await self._socket.send_bytes(message)
            else:
                await self._socket.send_str(msgspec.json.encode(message).decode())


def _read_stdin() -> bytes:
    """Waits for some input. Gives none at its end, or if stdin is closed."""
    while sys.stdin:  # Otherwise it was closed from the start, and descriptor 0 is another's.
        try:
            return os.read(0, _READ_BYTES)
        except BlockingIOError:  # A parent, such as Node, has made the pipe non-blocking.
            select.select([0], [], [])
        except OSError:
            break
    return b""


def _text(request: object) -> str:
    return gojson.encode(request).decode()


def _size() -> ExecControl:
    """The size of the terminal that stdout is, or else stdin."""
    for descriptor in (1, 0):
        with suppress(OSError):
            cols, rows = os.get_terminal_size(descriptor)
            return ExecControl(rows=rows, cols=cols)
    return ExecControl()
