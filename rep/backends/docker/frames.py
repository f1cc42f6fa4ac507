"""The framing in which the engine multiplexes a process's stdout and stderr."""

import struct
from collections.abc import AsyncIterator
from typing import Protocol

STDOUT = 1
_HEADER = struct.Struct(">B3xI")


class Reader(Protocol):
    async def read(self, n: int, /) -> bytes: ...


async def demultiplex(reader: Reader) -> AsyncIterator[tuple[bytes, bytes]]:
    """Yields what has arrived of stdout and of stderr. A frame cut short is dropped."""
    buffer = b""
    while data := await reader.read(256 * 1024):
        buffer += data
        stdout: list[bytes] = []
        stderr: list[bytes] = []
        at = 0
        while (start := at + _HEADER.size) <= len(buffer):
            stream, size = _HEADER.unpack_from(buffer, at)
            if start + size > len(buffer):
                break
            at = start + size
            (stdout if stream == STDOUT else stderr).append(buffer[start:at])
        buffer = buffer[at:]
        yield b"".join(stdout), b"".join(stderr)
