"""The output of a process under the supervisor of format 1, which an older rep left running.

That supervisor sends output through the engine's log, in records of these kinds:

    stdout N DATA        The Nth piece of the stream, from 1, and the same for `stderr`.
                         DATA is base64, or `#` and one byte in decimal.
    named ID             Precedes `exit`, for whoever reads a dead container's log.
    exit STATUS OUT ERR  Follows the process's own output, of OUT and ERR pieces.
    forgotten
"""

import binascii
from contextlib import aclosing

from rep.backends.docker.process import GAP, DockerProcess
from rep.backends.protocol import Stream

_ALL_PIECES = 2**53
"""A number past any stream's last piece. Skipping to it marks the rest as lost, once."""


class LoggedProcess(DockerProcess):
    """Delivers each piece once, however often the log is read. The cursor counts the pieces."""

    async def recover(self) -> None:
        if holder := await self._exited_holder():
            async with aclosing(self._remains.log()) as batches:
                async for records in batches:
                    for token, kind, fields in records:
                        if token == holder:
                            self.on_record(kind, fields)

    async def _exited_holder(self) -> bytes | None:
        """The token of the process that has this id, if that has exited."""
        named = exited = None
        async with aclosing(self._remains.log()) as batches:
            async for records in batches:
                for token, kind, fields in records:
                    if kind == b"named" and fields == self._id.encode():
                        named, exited = token, None
                    elif token == named and kind == b"exit":
                        exited = token
                    elif token == named and kind == b"forgotten":
                        named = exited = None
        return exited

    def _take(self, kind: bytes, words: list[bytes]) -> None:
        match kind, words:
            case b"stdout" | b"stderr", [number, data]:
                piece = bytes([int(data[1:])]) if data[:1] == b"#" else binascii.a2b_base64(data)
                stream = Stream(kind.decode())
                self._started.set()  # Its `started` may have been rotated away.
                self._advance(stream, int(number) - 1, GAP)
                self._advance(stream, int(number), piece)
            case b"exit", [_, *counts]:
                self._finished.set()
                for stream, count in zip(Stream, map(int, counts), strict=True):
                    # It counts 0 for a relay that has died or hung.
                    is_unknown = count == 0 and self._delivered()[stream]
                    self._advance(stream, _ALL_PIECES if is_unknown else count, GAP)
            case b"failed", _:
                self._finished.set()

    def _fetch_output(self) -> None:
        self._link.reread()

    async def _collect(self) -> None:
        """Does nothing: the link reads a dead container's log to its end."""

    def _delivered(self) -> dict[Stream, int]:
        return dict(zip(Stream, self._cursor.marks or (0, 0), strict=True))

    def _advance(self, stream: Stream, number: int, piece: bytes) -> None:
        """Delivers `piece` for all the pieces up to `number`, unless they are delivered."""
        if number > (delivered := self._delivered())[stream]:
            self._cursor.marks = tuple((delivered | {stream: number}).values())
            self._output(stream, piece)
