"""Reads the content of a zip's entry, in bounded memory, and checks it."""

import bz2
import copy
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from rep.executor.transfers.archive.compression import one_stream
from rep.executor.transfers.archive.entry import (
    MAX_DICTIONARY_BYTES,
    corrupt,
    read_exactly,
    refused,
    too_large,
)
from rep.executor.transfers.disk import CHUNK_BYTES

# `zipfile` would decompress these two without a bound.
_OWN_METHODS = (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, *_OWN_METHODS)


def read_content(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Iterator[bytes]:
    """Yields exactly the entry's size in bytes. For a bad header, raises what `zipfile` does."""
    is_own = member.compress_type in _OWN_METHODS
    read = _decompressed if is_own else _inflated
    file = archive.open(_as_stored(member) if is_own else member)
    left = member.file_size
    with file, suppress(zipfile.BadZipFile, zlib.error):
        for chunk in read(file, member):
            left -= len(chunk)
            yield chunk
        if not left:
            return
    raise refused(name, "is corrupt: its size or CRC is wrong")


def _inflated(file: IO[bytes], member: zipfile.ZipInfo) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")


def _as_stored(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """An entry for which `zipfile` gives the compressed bytes, unchecked."""
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    return stored


def _decompressed(file: IO[bytes], member: zipfile.ZipInfo) -> Iterator[bytes]:
    is_bzip2 = member.compress_type == zipfile.ZIP_BZIP2
    chunks = one_stream(bz2.BZ2Decompressor() if is_bzip2 else _lzma_decompressor(file), file)
    left, crc = member.file_size, 0
    # LZMA need not mark its end, so only the size tells.
    while left and (chunk := next(chunks, None)) is not None:
        chunk = chunk[:left]
        left, crc = left - len(chunk), zlib.crc32(chunk, crc)
        yield chunk
    if crc != member.CRC:
        raise zipfile.BadZipFile


def _lzma_decompressor(file: IO[bytes]) -> lzma.LZMADecompressor:
    """Reads LZMA's header: a version, a length, three settings in a byte, the dictionary's size."""
    header = read_exactly(file, 9)
    settings, size = header[4], int.from_bytes(header[5:], "little")
    if size > MAX_DICTIONARY_BYTES:
        raise too_large(f"it needs more than {MAX_DICTIONARY_BYTES} bytes of memory")
    options = {"lc": settings % 9, "lp": settings // 9 % 5, "pb": settings // 45, "dict_size": size}
    try:
        return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1} | options])
    except lzma.LZMAError as error:
        raise corrupt("bad LZMA header") from error
