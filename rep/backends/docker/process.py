"""One supervised process, as its records tell of it."""

import asyncio
import binascii
import json
import re
from collections.abc import Mapping
from contextlib import suppress

from rep.backends.docker.link import Link, is_set_within, new_token
from rep.backends.protocol import (
    BackendError,
    BackendUnavailableError,
    Cursor,
    Output,
    Signal,
    Stream,
)
from rep.model.cause import Cause, CauseKind
from rep.model.gaps import Gap

GAP = Gap.LOST_BY_ENGINE

_POLL_S = 15.0
_ALL_PIECES = 2**53
"""A number past any stream's last piece. Skipping to it marks the rest as lost, once."""
_LAUNCHER_KILLED = "the process's supervisor was killed"
_CAUSES = {
    "exec: {path}: no such file or directory": CauseKind.PROGRAM_NOT_FOUND,
    "exec: {path}: executable file not found in $PATH": CauseKind.PROGRAM_NOT_FOUND,
    "exec: {path}: bad interpreter: no such file or directory": CauseKind.PROGRAM_NOT_FOUND,
    "exec: {path}: permission denied": CauseKind.NOT_EXECUTABLE,
    "exec: {path}: exec format error": CauseKind.NOT_EXECUTABLE,
}


class DockerProcess:
    """Follows one process by its records, and delivers each piece of its output once."""

    def __init__(
        self,
        link: Link,
        output: Output,
        cursor: Cursor,
        *,
        process_id: str,
        path: str,
        directory: str,
    ):
        self._link = link
        self._output = output
        self._id = process_id
        self._names = {"path": path, "dir": directory}
        self._token = new_token()
        self._cursor = cursor
        self._pieces = dict(zip(Stream, cursor.marks or (0, 0), strict=True))
        self._started = asyncio.Event()
        self._ended = asyncio.Event()
        self._status: int | None = None
        self._failure = ""

    @property
    def ended(self) -> bool:
        return self._status is not None

    async def start(self, script: str) -> None:
        """Starts the process, or attaches to the one that has its id."""
        self._link.listen(self._token, self)
        try:
            holder = (await self._link.ask(f"start {self._id} {script}", self._token)).text
            if holder != self._token:
                self._link.unlisten(self._token, self)
                self._token = holder
                self._link.listen(holder, self)
                self._link.reread()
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
            self._link.unlisten(self._token, self)
            raise

    async def wait(self) -> int:
        while not await is_set_within(self._ended, min(_POLL_S, self._link.timeout_s / 4)):
            # The log may have been rotated past the `exit` record.
            with suppress(BackendUnavailableError):
                await self._link.ask(f"report {self._token}")
        if self._status is None:
            self._link.check()
            raise launch_error(self._failure, self._names)
        return self._status

    async def signal(self, signal: Signal) -> None:
        if self._status is None:
            await self._link.ask(f"signal {self._token} {signal.value}")

    async def forget(self) -> None:
        self._link.unlisten(self._token, self)
        if not self._link.stopped:
            await self._link.ask(f"forget {self._token} {self._id}")

    def on_record(self, kind: bytes, fields: bytes) -> None:
        try:
            match kind, fields.split():
                case b"stdout" | b"stderr", [number, data]:
                    piece = (
                        bytes([int(data[1:])]) if data[:1] == b"#" else binascii.a2b_base64(data)
                    )
                    self._deliver(Stream(kind.decode()), int(number), piece)
                case b"cut", [stream]:
                    self._close(Stream(stream.decode()), kind)
                case b"exit", [status, stdout_pieces, stderr_pieces]:
                    self._close(Stream.STDOUT, stdout_pieces)
                    self._close(Stream.STDERR, stderr_pieces)
                    self._status = int(status)
                    self._ended.set()
                case b"failed", _:
                    self._failure = fields.decode(errors="replace")
                    self._ended.set()
                case b"started", _:
                    pass
                case _:
                    return
        except ValueError:
            return  # Only the container's own root can write a malformed record.
        self._started.set()

    def on_lost(self) -> None:
        self._started.set()
        self._ended.set()

    def _deliver(self, stream: Stream, number: int, piece: bytes) -> None:
        if number > self._pieces[stream]:
            self._skip_to(stream, number - 1)
            self._advance(stream, number, piece)

    def _close(self, stream: Stream, pieces: bytes) -> None:
        """Marks whatever is missing of a stream that the supervisor says had so many pieces."""
        # The first supervisor counted 0 for a relay that had died or hung.
        miscounted = pieces == b"0" and self._pieces[stream] and self._link.supervisor_version < 2
        self._skip_to(stream, _ALL_PIECES if pieces == b"cut" or miscounted else int(pieces))

    def _skip_to(self, stream: Stream, number: int) -> None:
        if number > self._pieces[stream]:
            self._advance(stream, number, GAP)

    def _advance(self, stream: Stream, number: int, piece: bytes) -> None:
        self._pieces[stream] = number
        self._cursor.marks = tuple(self._pieces.values())
        self._output(stream, piece)


def launch_error(reason: str, names: Mapping[str, str]) -> BackendError:
    """The error for one of the supervisor's reasons, with the user's text that those leave out."""
    text = re.sub(
        r"\{(path|dir)\}", lambda name: json.dumps(names[name[1]], ensure_ascii=False), reason
    )
    return BackendError(text, Cause(_CAUSES[reason]) if reason in _CAUSES else None)
