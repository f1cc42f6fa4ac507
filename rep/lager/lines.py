"""Reads a log as people keep it: compressed, re-encoded, wrapped or prefixed.

Bytes flow through four stages, each a generator, so memory does not grow with the file:
blocks, gunzipped, as UTF-8, split into lines. `Unwrapper` then takes off what collectors added,
and `Mender` restores the lines that they split.
"""

import codecs
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, count, repeat
from pathlib import Path
from typing import BinaryIO

from rep.base.errors import RepError
from rep.lager.damage import Mender
from rep.lager.wrappers import MAX_LINE_BYTES, RECORD_START, Line, Unwrapper

__all__ = [
    "HEAD_START",
    "MAX_LINE_BYTES",
    "Line",
    "LogReadError",
    "RawLine",
    "Source",
    "name_of",
    "read_lines",
    "scan_lines",
]

Source = str | os.PathLike[str] | BinaryIO
RawLine = tuple[int, str, bytes]
"""The fields of a `Line` in a plain tuple, which is quicker to make."""

HEAD_START = len(b'{"timestamp":"2016-12-23T10:27:42.619482123Z')
"""From here to its data, a record's bytes are the same each time that its message is logged."""

_BLOCK_BYTES = 2**17
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = {
    b"PK\x03\x04": "zip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ": "xz",
    b"BZh91AY": "bzip2",
}
_SNIFF_BYTES = 8
_FRAME = re.compile(rb"\s*(\d{1,7}) (?=<\d{1,3}>)")
_FRAME_BYTES = 32


class LogReadError(RepError):
    """The log cannot be opened or decoded, or holds nothing to work with."""


def read_lines(source: Source) -> Iterator[Line]:
    """Every line of a path, of stdin (`-`) or of a binary file, blank ones included.

    A line longer than `MAX_LINE_BYTES` is cut there. Raises `LogReadError`.
    """
    return map(Line._make, scan_lines(source))


def scan_lines(source: Source) -> Iterator[RawLine]:
    """Like `read_lines`, for the loops whose speed matters."""
    return chain.from_iterable(_read(source))


def _read(source: Source) -> Iterator[Iterable[RawLine]]:
    try:
        with _open(source) as file:
            # `read1` gives what a pipe holds now, where `read` would wait for a full block.
            read = getattr(file, "read1", file.read)
            yield from _batches(iter(partial(read, _BLOCK_BYTES), b""))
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


def _batches(blocks: Iterator[bytes]) -> Iterator[Iterable[RawLine]]:
    """Yields the lines in batches. Each must be used up before the next is asked for."""
    unwrapper, mender, number = Unwrapper(), Mender(), 1

    def mended(lines: Iterable[Line]) -> Iterator[Line]:
        return chain.from_iterable(map(mender.feed, lines))

    for first, *rest in _split(_unframed(_as_utf8(_decompressed(blocks)))):
        yield mended(unwrapper.feed(number, first))
        if unwrapper.is_idle and mender.is_idle and _are_bare_records(rest):
            yield zip(count(number + 1), repeat(""), rest)
        else:
            yield mended(chain.from_iterable(map(unwrapper.feed, count(number + 1), rest)))
        number += 1 + len(rest)
    yield mended(unwrapper.flush())
    yield mender.flush()


def _are_bare_records(lines: list[bytes]) -> bool:
    """Whether each line ends as a record does, and has a record's start only at its own."""
    return all(map(bytes.endswith, lines, repeat(b"}}"))) and not any(
        map(bytes.rfind, lines, repeat(RECORD_START))
    )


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


def _unframed(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Ends each message of a capture of syslog over TCP, which has lengths and no line ends."""
    head, blocks = _peek(blocks)
    if _FRAME.match(head) and b"\n" not in head.rstrip():
        data = b""
        for block in blocks:
            data, at, messages = data + block, 0, []
            while (frame := _FRAME.match(data, at)) and frame.end() + int(frame[1]) <= len(data):
                at = frame.end() + int(frame[1])
                messages.append(data[frame.end() : at].rstrip() + b"\n")
            yield b"".join(messages)
            data = data[at:]
            if not frame and len(data) > _FRAME_BYTES:
                break
        yield data
    yield from blocks


def _split(blocks: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Splits blocks into lists of lines, each cut at `MAX_LINE_BYTES`."""
    head, blocks = _peek(blocks)
    if b"\n" not in head and b"}\r{" in head:  # Lines that end in a bare CR.
        blocks = (block.replace(b"\r", b"\n") for block in blocks)
    unended = bytearray()
    for block in blocks:
        first, *lines = block.split(b"\n")
        # A file that was truncated under its writer starts with a hole of zeros, of any size.
        unended += (first if unended else first.lstrip(b"\0"))[: MAX_LINE_BYTES - len(unended)]
        if lines:
            yield [bytes(unended), *lines[:-1]]
            unended[:] = lines[-1]
    if unended:
        yield [bytes(unended)]
