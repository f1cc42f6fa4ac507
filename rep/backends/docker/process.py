"""One supervised process, as its records tell of it."""

import asyncio
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress

from rep.backends.docker.link import Link, is_set_within, new_token
from rep.backends.docker.remains import Remains
from rep.backends.protocol import (
    BackendError,
    BackendUnavailableError,
    ContainerNotFoundError,
    Cursor,
    Output,
    ProcessSpec,
)
from rep.model.cause import Cause, CauseKind
from rep.model.gaps import Gap

GAP = Gap.LOST_IN_CONTAINER

_POLL_S = 15.0
_LAUNCHER_KILLED = "the process's supervisor was killed"
_CAUSES = {
    "exec: {path}: no such file or directory": CauseKind.PROGRAM_NOT_FOUND,
    "exec: {path}: executable file not found in $PATH": CauseKind.PROGRAM_NOT_FOUND,
    "exec: {path}: bad interpreter: no such file or directory": CauseKind.PROGRAM_NOT_FOUND,
    "exec: {path}: permission denied": CauseKind.NOT_EXECUTABLE,
    "exec: {path}: exec format error": CauseKind.NOT_EXECUTABLE,
}


class DockerProcess(ABC):
    """Starts one process and follows it by its records. A subclass delivers its output."""

    def __init__(
        self,
        link: Link,
        remains: Remains,
        output: Output,
        cursor: Cursor,
        *,
        spec: ProcessSpec,
        directory: str,
    ):
        self._link = link
        self._remains = remains
        self._output = output
        self._cursor = cursor
        self._id = spec.id
        not_the_workloads = spec.is_check or spec.is_auxiliary  # So it never gets the console.
        self._verb = "check" if not_the_workloads and not link.uses_log else "start"
        self._names = {"path": spec.path, "dir": directory}
        self._token = new_token()
        self._started = asyncio.Event()
        self._over = asyncio.Event()
        """It has exited or failed, or its container is lost."""
        self._finished = asyncio.Event()
        """It is over and its output is delivered, or its container is lost."""
        self._status: int | None = None
        self._failure = ""

    @property
    def ended(self) -> bool:
        return self._status is not None

    async def start(self, script: str) -> None:
        """Starts the process, or attaches to the one that has its id."""
        self._link.listen(self._token, self)
        try:
            holder = (await self._link.ask(f"{self._verb} {self._id} {script}", self._token)).text
            if holder != self._token:
                self._let_go()
                self._token = holder
                self._link.listen(holder, self)
                self._fetch_output()
                await self._link.ask(f"report {holder}")
            if not await is_set_within(self._started, self._link.timeout_s):
                await self._link.ask(f"report {holder}")
            self._link.check()
            if self._failure and self._failure != _LAUNCHER_KILLED:  # That one may have run.
                await self.forget()
            if self._failure or not self._started.is_set():
                reason = self._failure or f"process {self._id} did not start in time"
                raise launch_error(reason, self._names)
        except BaseException:
            self._let_go()
            raise

    @abstractmethod
    async def recover(self) -> None:
        """Takes the output and the status from a dead container, if the process had exited."""

    async def until_ended(self) -> None:
        await self._poll_until(self._over)
        if self._status is None:
            await self.wait()

    async def wait(self) -> int:
        await self._poll_until(self._finished)
        await self._collect()
        if self._status is None:
            self._link.check()
            raise launch_error(self._failure, self._names)
        return self._status

    async def signal(self, signal: int) -> None:
        if self._status is None:
            await self._link.ask(f"signal {self._token} {signal:d}")

    async def forget(self) -> None:
        self._let_go()
        if not self._link.stopped:
            await self._link.ask(f"forget {self._token} {self._id}")

    def on_record(self, kind: bytes, fields: bytes) -> None:
        # Only the container's own root can write a malformed record.
        with suppress(ValueError):
            words = fields.split()
            if kind == b"exit":
                status, _, _ = words
                self._status = int(status)
            elif kind == b"failed":
                self._failure = fields.decode(errors="replace")
            if kind in (b"failed", b"exit"):
                self._over.set()
            if kind in (b"started", b"failed", b"exit"):
                self._started.set()
            self._take(kind, words)

    def on_lost(self) -> None:
        for event in (self._started, self._over, self._finished):
            event.set()

    async def _poll_until(self, event: asyncio.Event) -> None:
        """Waits, and asks meanwhile: no record tells of a killed launcher or a dead connection."""
        while not await is_set_within(event, min(_POLL_S, self._link.timeout_s / 4)):
            with suppress(BackendUnavailableError, ContainerNotFoundError):
                await self._link.ask(f"report {self._token}")

    def _let_go(self) -> None:
        self._link.unlisten(self._token, self)

    @abstractmethod
    def _take(self, kind: bytes, words: list[bytes]) -> None:
        """Acts on what a record says of the output, and sets `_finished` in the end."""

    @abstractmethod
    def _fetch_output(self) -> None:
        """Begins to deliver whatever output there is beyond the cursor."""

    @abstractmethod
    async def _collect(self) -> None:
        """Delivers what is still owed once `_finished` is set."""


def launch_error(reason: str, names: Mapping[str, str]) -> BackendError:
    """The error for one of the supervisor's reasons, with the user's text that those leave out."""
    text = re.sub(
        r"\{(path|dir)\}", lambda name: json.dumps(names[name[1]], ensure_ascii=False), reason
    )
    return BackendError(text, Cause(_CAUSES[reason]) if reason in _CAUSES else None)
