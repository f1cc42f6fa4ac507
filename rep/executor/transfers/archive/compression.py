"""Reads gzip, bzip2, xz and zstd as streams, in bounded memory.

The standard library's files would do, but `LZMAFile` takes as much memory as its input asks for,
and `GzipFile` fails on trailing bytes that `gzip` itself ignores.
"""

import bz2
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, TYPE_CHECKING, Protocol

from rep.executor.transfers.archive.entry import MAX_DICTIONARY_BYTES, corrupt
from rep.executor.transfers.disk import CHUNK_BYTES

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_INPUT_BYTES = 64 * 1024


class Decompressor(Protocol):
    """What `bz2`, `lzma` and `zstd` give to decompress one stream."""

    @property
    def eof(self) -> bool: ...

    @property
    def needs_input(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _GzipDecompressor:
    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self.eof, self.needs_input, self.unused_data = False, True, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        self.needs_input = len(output) < max_length
        return output


def _zstd_decompressor() -> Decompressor:
    # Imported here, as a Python 3.14 that was built without zstd can still read the others.
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    window_log = MAX_DICTIONARY_BYTES.bit_length() - 1
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: window_log})


_FORMATS: dict[bytes, Callable[[], Decompressor]] = {
    b"\x1f\x8b": _GzipDecompressor,
    b"BZh": bz2.BZ2Decompressor,
    # The decoder needs a little more than its dictionary.
    b"\xfd7zXZ\0": partial(lzma.LZMADecompressor, memlimit=MAX_DICTIONARY_BYTES + 2**20),
    b"\x28\xb5\x2f\xfd": _zstd_decompressor,
    # Frames with no content, in which tools such as pzstd keep an index.
    **{bytes([first]) + b"\x2a\x4d\x18": _zstd_decompressor for first in range(0x50, 0x60)},
}
_MAGIC_BYTES = max(map(len, _FORMATS))


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_FORMATS))


def decompressed(file: IO[bytes]) -> Iterator[bytes]:
    """Yields a compressed file's content, from all its members. Other trailing bytes are left."""
    data = b""
    while True:
        # Zeros may pad a member.
        while len(data := data.lstrip(b"\0")) < _MAGIC_BYTES and (more := file.read(_INPUT_BYTES)):
            data += more
        new = next((new for magic, new in _FORMATS.items() if data.startswith(magic)), None)
        if new is None:
            return
        decompressor = new()
        yield from one_stream(decompressor, file, data)
        data = decompressor.unused_data


def one_stream(decompressor: Decompressor, file: IO[bytes], data: bytes = b"") -> Iterator[bytes]:
    """Yields the content of the stream that starts with `data` and goes on in `file`."""
    while not decompressor.eof:
        if decompressor.needs_input and not (data := data or file.read(_INPUT_BYTES)):
            raise corrupt("it ends early")
        try:
            output = decompressor.decompress(data, CHUNK_BYTES)
        except Exception as error:  # Each library has an error of its own.
            raise corrupt(f"it cannot be decompressed: {error}") from error
        data = b""
        yield output


def as_file(chunks: Iterator[bytes]) -> IO[bytes]:
    """A file that reads the chunks, and cannot seek."""
    return io.BufferedReader(_Chunks(chunks), CHUNK_BYTES)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        target, rest = memoryview(buffer), self._rest or memoryview(next(self._chunks, b""))
        size = min(len(target), len(rest))
        target[:size], self._rest = rest[:size], rest[size:]
        self._position += size
        return size
