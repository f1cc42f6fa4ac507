"""Starts and calls the process of one plug-in file. It contains crashes, but is no sandbox."""

import asyncio
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from rep.auctioneer.plugins.sync import ClusterSync
from rep.base.errors import RepError
from rep.base.virtual import VirtualLoop
from rep.lager.logger import Logger
from rep.model.duration import format_duration

LOAD_TIMEOUT_S = 5
MAX_REPLY_BYTES = 16 * 2**20
MAX_LOGGED_BYTES = 16 * 2**10
"""How much is logged of what a plug-in writes to stderr during one call."""

_HOST = Path(__file__).with_name("host.py")
_CHUNK_BYTES = 2**18


class PluginError(RepError):
    """A plug-in could not be loaded, failed, or gave a bad answer."""


class _Process:
    """A running `host.py`, with one socket for requests and one for what it prints."""

    def __init__(self, path: Path) -> None:
        self.channel, theirs = socket.socketpair()
        self.output, their_output = socket.socketpair()
        with theirs, their_output:
            try:
                self.child = subprocess.Popen(
                    [sys.executable, "-P", "-B", "-u", _HOST, path, str(theirs.fileno())],
                    stdin=subprocess.PIPE,  # Never written to: see `host._die_with_parent`.
                    stdout=their_output.fileno(),
                    stderr=their_output.fileno(),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                    # So that a plug-in which walks a set gives the same answer in every run.
                    env={**os.environ, "PYTHONHASHSEED": "0"},
                )
            except OSError as error:
                self.channel.close()
                self.output.close()
                raise PluginError(f"could not start: {error}") from error
        self.channel.setblocking(False)
        self.output.setblocking(False)
        self.printed = bytearray()
        self._output_open = True

    async def exchange(self, request: bytes, timeout_s: float) -> bytes:
        """Sends a request and returns the line of its reply, or nothing if the process has gone."""
        deadline_s, unsent, reply = time.monotonic() + timeout_s, memoryview(request), bytearray()
        while True:
            try:
                with suppress(BlockingIOError):
                    unsent = unsent[self.channel.send(unsent) :] if unsent else unsent
                with suppress(BlockingIOError):
                    if not (chunk := self.channel.recv(_CHUNK_BYTES)):
                        return b""
                    reply += chunk
            except ConnectionError:
                return b""
            finally:
                self._read_output()
            if len(reply) > MAX_REPLY_BYTES:
                raise PluginError(f"its answer is over {MAX_REPLY_BYTES} bytes")
            if reply.endswith(b"\n"):
                return bytes(reply)
            if (left_s := deadline_s - time.monotonic()) <= 0:
                raise PluginError(f"timed out after {format_duration(timeout_s)}")
            await self._wait(left_s, writing=bool(unsent))

    def kill(self) -> int:
        """Kills the process group, and returns the exit status."""
        # The child is not reaped until here, so its id cannot have been reused.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.channel.close()
        self.output.close()
        with self.child:
            return self.child.wait()

    def _read_output(self) -> None:
        with suppress(BlockingIOError):
            chunk = self.output.recv(_CHUNK_BYTES)
            self._output_open = bool(chunk)
            self.printed += chunk[: MAX_LOGGED_BYTES - len(self.printed)]

    async def _wait(self, timeout_s: float, *, writing: bool) -> None:
        loop = asyncio.get_running_loop()
        readers = [self.channel, self.output] if self._output_open else [self.channel]
        if isinstance(loop, VirtualLoop):  # Block, or its clock would jump past the answer.
            with selectors.DefaultSelector() as selector:
                for sock in readers:
                    selector.register(sock, selectors.EVENT_READ)
                if writing:
                    selector.modify(self.channel, selectors.EVENT_READ | selectors.EVENT_WRITE)
                selector.select(timeout_s)
            return
        ready = asyncio.Event()
        timer = loop.call_later(timeout_s, ready.set)
        for sock in readers:
            loop.add_reader(sock, ready.set)
        if writing:
            loop.add_writer(self.channel, ready.set)
        try:
            await ready.wait()
        finally:
            timer.cancel()
            loop.remove_writer(self.channel)
            for sock in readers:
                loop.remove_reader(sock)


class Worker:
    """One plug-in file, and its process if that is running.

    Hold `lock` to use it. After any failure the process is gone, until the next `start`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.lock = asyncio.Lock()
        self.sync = ClusterSync()
        self._retired = False
        self._process: _Process | None = None
        self._source: str | None = None
        """The file as first read, so that a restart does not pick up a half-made edit."""

    @property
    def running(self) -> bool:
        return self._process is not None

    async def start(self, logger: Logger) -> object:
        """Starts the process, and returns its listing of the file's plug-in classes."""
        if self._retired:
            raise PluginError("the auctioneer has stopped")
        self._process = _Process(self.path)
        match await self.call(self._source, LOAD_TIMEOUT_S, logger):
            case [str(source), listing]:
                self._source = source
                return listing
        raise PluginError("its answer is not readable")

    async def call(self, request: object, timeout_s: float, logger: Logger) -> object:
        return await self._exchange(msgspec.json.encode(request) + b"\n", timeout_s, logger)

    def stop(self) -> int:
        """Kills the process, and returns its exit status."""
        process, self._process = self._process, None
        self.sync = ClusterSync()
        return process.kill() if process else 0

    async def retire(self) -> None:
        """Stops the worker for good, once the call under way has ended."""
        self._retired = True
        async with self.lock:
            self.stop()

    async def _exchange(self, request: bytes, timeout_s: float, logger: Logger) -> object:
        process = self._process
        assert process is not None
        try:
            line = await process.exchange(request, timeout_s)
            if not line:
                raise PluginError(f"its process exited with status {self.stop()}")
            return _result(line)
        except BaseException:  # Cancellation too: its answer would be taken for the next one's.
            self.stop()
            raise
        finally:
            for text in process.printed.decode(errors="replace").splitlines():
                logger.info("stderr", {"file": self.path.name, "line": text})
            process.printed.clear()


def _result(line: bytes) -> object:
    try:
        reply = json.loads(line)  # Unlike msgspec's, it reads NaN, which gets a clearer error.
        if "error" in reply:
            raise PluginError(str(reply["error"]))
        return reply["result"]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise PluginError("its answer is not readable") from None
