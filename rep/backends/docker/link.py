"""The agent's end of the protocol that `supervisor.sh` describes."""

import asyncio
import secrets
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from rep.backends.docker.config import COMMAND_PIPE, SUPERVISOR_LABEL
from rep.backends.docker.engine import Connection, Engine, EngineError, Json
from rep.backends.docker.execs import open_exec
from rep.backends.docker.records import ATTACHED, read_attached, read_log
from rep.backends.docker.toolbox import BUSYBOX
from rep.backends.protocol import BackendError, BackendUnavailableError, ContainerNotFoundError
from rep.base.clock import monotonic_s
from rep.base.nursery import Nursery
from rep.base.retry import backoff
from rep.lager.logger import Logger

_SLOWEST_READ_BYTES_PER_S = 10_000
"""The shell reads a command a byte at a time. Sending it again meanwhile only adds to that."""
_RESEND_S = 2.0
_SILENCE_S = 10.0
_FEED_PIPE = 'until [ -p "$1" ]; do $0 sleep 0.01; done; exec $0 cat >"$1"'


class Listener(Protocol):
    def on_record(self, kind: bytes, fields: bytes) -> None:
        """Takes one of the supervisor's records, which may come again, or `ATTACHED`."""

    def on_lost(self) -> None:
        """The container is gone; `Link.check` now raises."""


@dataclass(slots=True)
class Answer:
    """Collects the supervisor's answer to one command."""

    begun: bool
    """Whether the answer's start was heard. Without it, the rest is of no use."""
    text: str = ""
    data: bytes = b""
    lines: list[str] = field(default_factory=list)
    settled: asyncio.Event = field(default_factory=asyncio.Event)

    def on_record(self, kind: bytes, fields: bytes) -> None:
        if self.settled.is_set():
            return
        if kind in (b"begun", ATTACHED):
            self.begun, self.lines = kind != ATTACHED, []
        elif kind == b"line":
            self.lines.append(fields.decode(errors="replace"))
        elif kind == b"data":
            text, _, self.data = fields.partition(b"\n")
            self.text = text.decode(errors="replace")
            self.settled.set()
        elif kind == b"done" and self.begun:
            self.text = fields.decode(errors="replace")
            self.settled.set()

    def on_lost(self) -> None:
        self.settled.set()


def new_token() -> str:
    return secrets.token_hex(6)


async def is_set_within(event: asyncio.Event, timeout_s: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


class Link:
    """Sends commands to one container's supervisor, and passes its records to listeners.

    It connects on first use, and again after every outage.
    """

    def __init__(self, engine: Engine, inspected: Json, *, handle: str, logger: Logger) -> None:
        self.timeout_s = engine.timeout_s
        self.uses_log = SUPERVISOR_LABEL not in inspected["Config"]["Labels"]
        """Whether it is the supervisor of format 1, whose records come through the engine's log."""
        self._engine = engine
        self._id = inspected["Id"]
        self._path = f"/containers/{self._id}"
        self._has_stdin = inspected["Config"]["OpenStdin"]
        self._started_at = inspected["State"]["StartedAt"]
        self._handle = handle
        self._logger = logger
        self._listeners: dict[bytes, list[Listener]] = {}
        self._tasks = Nursery(on_error=self._crashed)
        self._follower: asyncio.Task[None] | None = None
        self._hearing = asyncio.Event()
        self._connections = 0
        self._heard_s = 0.0
        self._mute_since_s: float | None = None
        self._stdin: Connection | None = None
        self._sending = asyncio.Lock()
        self._lost: BackendError | None = None
        self.stopped = False
        """The container died, as against being let go of."""
        if not inspected["State"]["Running"]:
            self._stop()

    @property
    def is_lost(self) -> bool:
        return self._lost is not None

    def check(self) -> None:
        if self._lost:
            raise type(self._lost)(*self._lost.args)

    def listen(self, token: str, listener: Listener) -> None:
        self._listeners.setdefault(token.encode(), []).append(listener)

    def unlisten(self, token: str, listener: Listener) -> None:
        others = [each for each in self._listeners.pop(token.encode(), []) if each is not listener]
        if others:
            self._listeners[token.encode()] = others

    def reread(self) -> None:
        """Connects to the records afresh. A log is read from its start."""
        if self._follower:
            self._follower.cancel()
        self._hearing.clear()
        self._heard_s = monotonic_s()
        self._follower = self._tasks.spawn(self._follow())

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a task that lasts no longer than the link."""
        return self._tasks.spawn(work)

    async def ask(self, command: str, token: str | None = None) -> Answer:
        """Sends a command, which must be one line of ASCII, until it is answered."""
        self.check()
        token = token or new_token()
        line = f"{token} {command}"
        answer = Answer(begun=self.uses_log)
        self.listen(token, answer)
        if not self._follower:
            self.reread()
        asked_s = monotonic_s()
        reading_s = len(line) / _SLOWEST_READ_BYTES_PER_S
        resend_s = min(_RESEND_S, self.timeout_s / 4)
        silence_s = min(_SILENCE_S, self.timeout_s / 2) + reading_s
        try:
            async with asyncio.timeout(self.timeout_s + reading_s):
                while True:
                    hearing = self.uses_log or await is_set_within(self._hearing, resend_s / 10)
                    # The first newline ends whatever an earlier connection left half-written.
                    sent = hearing and await self._send(f"\n{len(line)} {line}\n".encode("ascii"))
                    if await self._settles(answer, resend_s + reading_s if sent else resend_s / 10):
                        break
                    if monotonic_s() - max(asked_s, self._heard_s) > silence_s:
                        self._hang_up()  # A connection can die without a word.
                        self.reread()
        except TimeoutError:
            self._engine.errors += 1
            self._hang_up()
            await self._give_up_if_mute()
            raise BackendUnavailableError(f"container {self._handle} does not answer") from None
        finally:
            self.unlisten(token, answer)
        self._mute_since_s = None
        self.check()
        return answer

    async def close(self, reason: BackendError) -> None:
        self._lose(reason)
        await self._tasks.close()

    async def _settles(self, answer: Answer, wait_s: float) -> bool:
        """Waits for an answer, and goes on waiting while output arrives that may be ahead of it."""
        connections = self._connections
        while not await is_set_within(answer.settled, wait_s):
            unbroken = self._stdin and connections == self._connections
            if self.uses_log or not unbroken or monotonic_s() - self._heard_s >= wait_s:
                return False
        return True

    async def _give_up_if_mute(self) -> None:
        """Gives up on a container that stays silent while the engine answers, as if paused."""
        if not await self._engine.answers():
            self._mute_since_s = None
        elif self._mute_since_s is None:
            self._mute_since_s = monotonic_s()
        elif monotonic_s() - self._mute_since_s > self._engine.stall_s:
            self._lose(BackendError(f"container {self._handle} is paused or hung"))
        self.check()

    async def _send(self, data: bytes) -> bool:
        async with self._sending:
            self.check()
            try:
                if not self._stdin or self._stdin[0].at_eof() or self._stdin[1].is_closing():
                    self._hang_up()
                    self._stdin = await self._open_stdin()
                    self._connections += 1
                self._stdin[1].write(data)
                await self._stdin[1].drain()
            except (BackendError, OSError) as error:
                # Whether the container is gone is for the follower to find out.
                self._logger.debug("failed-to-send", {"error": str(error)})
                self._hang_up()
                return False
            finally:
                if self._lost:
                    self._hang_up()
        return True

    async def _open_stdin(self) -> Connection:
        if self._has_stdin:
            return await self._engine.hijack(f"{self._path}/attach?stream=1&stdin=1")
        command = (BUSYBOX, "sh", "-c", _FEED_PIPE, BUSYBOX, COMMAND_PIPE)
        _, connection = await open_exec(self._engine, self._id, command, stdin=True)
        return connection

    def _hang_up(self) -> None:
        if self._stdin:
            self._stdin[1].transport.abort()
            self._stdin = None

    async def _follow(self) -> None:
        """Reads records until the container dies. A log is read from its start: its times tie."""
        was_alive = True
        for pause_s in backoff(0.05, 2):
            is_read = True
            try:
                await self._read(is_alive=was_alive)
            except BackendError as error:
                self._logger.debug("lost-record-stream", {"error": str(error)})
                is_read = not isinstance(error, BackendUnavailableError)
            self._hearing.clear()
            with suppress(BackendError):
                alive = await self._is_alive()
                # A log must have been read to its end since the container stopped.
                if not alive and (not self.uses_log or (not was_alive and is_read)):
                    break
                was_alive = alive
            await asyncio.sleep(pause_s)
        self._stop()

    def _stop(self) -> None:
        self.stopped = True
        self._lose(ContainerNotFoundError(f"container {self._handle} has stopped or is gone"))

    async def _is_alive(self) -> bool:
        try:
            state = (await self._engine.get(f"{self._path}/json"))["State"]
        except EngineError as error:
            if error.status == 404:
                return False
            raise
        # A container that somebody restarted has lost its processes all the same.
        return bool(state["Running"] and state["StartedAt"] == self._started_at)

    async def _read(self, *, is_alive: bool) -> None:
        if self.uses_log:
            batches = read_log(self._engine, self._path, follow=is_alive)
        else:
            batches = read_attached(self._engine, self._path)
        async with aclosing(batches):
            async for records in batches:
                self._heard_s = monotonic_s()
                for token, kind, fields in records:
                    for listener in self._listeners.get(token, ()):
                        listener.on_record(kind, fields)
                if not self.uses_log and not self._hearing.is_set():
                    self._on_attached()
                    if not await self._is_alive():  # The engine would wait for its next start.
                        return

    def _on_attached(self) -> None:
        self._connections += 1
        self._hearing.set()
        for listeners in self._listeners.values():
            for listener in listeners:
                listener.on_record(ATTACHED, b"")

    def _crashed(self, error: BaseException) -> None:
        self._lose(BackendError(f"cannot follow container {self._handle}: {error!r}"))

    def _lose(self, reason: BackendError) -> None:
        self._lost = self._lost or reason
        self._hang_up()
        for listeners in self._listeners.values():
            for listener in listeners:
                listener.on_lost()
        self._listeners.clear()
