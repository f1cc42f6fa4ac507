"""Reads a log as people keep it: compressed, re-encoded, wrapped or prefixed.

Bytes flow through four stages, each a generator, so memory does not grow with the file:
blocks, gunzipped, as UTF-8, split into lines. `Unwrapper` then takes off what collectors added.
"""

import codecs
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from rep.base.errors import RepError
from rep.lager.wrappers import MAX_LINE_BYTES, RECORD_START, Line, Unwrapper

__all__ = ["MAX_LINE_BYTES", "Line", "LogReadError", "Source", "name_of", "read_lines"]

Source = str | os.PathLike[str] | BinaryIO

_BLOCK_BYTES = 2**17
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = {
    b"PK\x03\x04": "zip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
    b"BZh91AY": "bzip2",
}
_SNIFF_BYTES = 8


class LogReadError(RepError):
    """The log cannot be opened or decoded, or holds nothing to work with."""


def read_lines(source: Source) -> Iterator[Line]:
    """Every line of a path, of stdin (`-`) or of a binary file, blank ones included.

    A line longer than `MAX_LINE_BYTES` is cut there. Raises `LogReadError`.
    """
    try:
        with _open(source) as file:
            # `read1` gives what a pipe holds now, where `read` would wait for a full block.
            read = getattr(file, "read1", file.read)
            yield from _lines(iter(partial(read, _BLOCK_BYTES), b""))
    except OSError as error:
        raise LogReadError(f"cannot read {name_of(source)}: {error.strerror or error}") from error
    except (zlib.error, LogReadError) as error:
        reason = "its gzip data is damaged" if isinstance(error, zlib.error) else error
        raise LogReadError(f"cannot read {name_of(source)}: {reason}") from error


def name_of(source: Source) -> str:
    """What to call a source in a message."""
    if isinstance(source, str | os.PathLike):
        return "stdin" if source == "-" else os.fspath(source)
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else "the log"


def _lines(blocks: Iterator[bytes]) -> Iterator[Line]:
    unwrapper = Unwrapper()
    for number, text in enumerate(_split(_as_utf8(_decompressed(blocks))), start=1):
        if text.startswith(RECORD_START):
            # Twice as fast as `Line(...)`, on the path that nearly every line takes.
            yield tuple.__new__(Line, (number, "", text.rstrip()))
        else:
            yield from unwrapper.feed(number, text)
    yield from unwrapper.flush()


def _open(source: Source) -> AbstractContextManager[BinaryIO]:
    if not isinstance(source, str | os.PathLike):
        return nullcontext(source)
    if source != "-":
        return Path(source).open("rb")
    if sys.stdin is None:
        raise OSError("it is closed")
    return nullcontext(sys.stdin.buffer)


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Returns the first bytes, and an iterator that still yields all the blocks."""
    head = b""
    for block in blocks:
        head += block
        if len(head) >= _SNIFF_BYTES:
            return head, chain([head], blocks)
    return head, iter([head])


def _decompressed(blocks: Iterator[bytes]) -> Iterator[bytes]:
    head, blocks = _peek(blocks)
    for magic, name in _OTHER_ARCHIVES.items():
        if head.startswith(magic):
            raise LogReadError(f"it is a {name} file; unpack it first")
    return _gunzipped(blocks) if head.startswith(_GZIP) else blocks


def _gunzipped(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Decompresses gzip. Unlike `gzip.open`, yields all there is of a file still being written."""
    member = None
    for data in blocks:
        while True:
            if member is None:
                if not (data := data.lstrip(b"\0")):  # Padding may follow a member.
                    break
                member = zlib.decompressobj(zlib.MAX_WBITS | 16)
            yield (plain := member.decompress(data, _BLOCK_BYTES))
            if member.eof:
                data, member = member.unused_data, None
            elif not (data := member.unconsumed_tail) and not plain:
                break


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    head, blocks = _peek(blocks)
    if encoding := _utf16_flavour(head[:1024]):
        return (text.encode() for text in codecs.iterdecode(blocks, encoding, errors="replace"))
    return blocks


def _utf16_flavour(head: bytes) -> str | None:
    """Detects UTF-16 and its byte order: by a BOM, or because every second byte is zero."""
    even, odd, most = head[0::2].count(0), head[1::2].count(0), len(head) // 4
    if head.startswith(codecs.BOM_UTF16_LE) or (odd > most and even < odd / 4):
        return "utf-16-le"
    if head.startswith(codecs.BOM_UTF16_BE) or (even > most and odd < even / 4):
        return "utf-16-be"
    return None


def _split(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Splits blocks into lines, each cut at `MAX_LINE_BYTES`."""
    head, blocks = _peek(blocks)
    if b"\n" not in head and b"}\r{" in head:  # Lines that end in a bare CR.
        blocks = (block.replace(b"\r", b"\n") for block in blocks)
    unended = bytearray()
    for block in blocks:
        first, *lines = block.split(b"\n")
        # A file that was truncated under its writer starts with a hole of zeros, of any size.
        unended += (first if unended else first.lstrip(b"\0"))[: MAX_LINE_BYTES - len(unended)]
        if lines:
            yield bytes(unended)
            unended[:] = lines.pop()
            yield from lines
    if unended:
        yield bytes(unended)
