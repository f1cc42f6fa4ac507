"""Tells an archive's format by its content, and gives it to the reader of that format."""

import io
import re
import tempfile
from collections.abc import Generator, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING

from rep.executor.transfers.archive.compression import as_file, decompressed, is_compressed
from rep.executor.transfers.archive.entry import BLOCK_BYTES, Entry, check_unpacked
from rep.executor.transfers.archive.read_tar import is_tar, read_tar
from rep.executor.transfers.archive.read_zip import is_zip, read_zip
from rep.executor.transfers.disk import CHUNK_BYTES, Checkpoint
from rep.executor.transfers.protocol import TransferError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_MAX_COMPRESSIONS = 2
"""The archive's own, and a server's `Content-Encoding` around that."""

_MISTAKES = {
    rb"\Z": "it is empty",
    rb"(\xef\xbb\xbf)?\s*<": "it is a web page or XML, such as a login page or an error",
    rb"version https://git-lfs": "it is a Git LFS pointer, and not the file itself",
    rb"7z\xbc\xaf|Rar!": "7z and RAR are not supported; use zip or tar",
}


def read_entries(archive: Path, checkpoint: Checkpoint) -> Generator[Entry, None, None]:
    """Yields an archive's entries, not yet vetted. It may use a scratch file beside the archive."""
    size_bytes = archive.stat().st_size
    with _open(archive, checkpoint) as file:
        stream, head = file, _head(file)
        for _ in range(_MAX_COMPRESSIONS):
            # Tar first: it has a checksum, and its first name may look like any magic number.
            if not is_tar(head) and is_compressed(head):
                head, stream = _peeked(_bounded(decompressed(stream), size_bytes, checkpoint))
        if is_tar(head):
            yield from read_tar(stream, size_bytes)
        elif stream is file:
            yield from _read_zip(file, size_bytes)
        else:
            with tempfile.TemporaryFile(dir=archive.parent) as copy:  # A zip is read from its end.
                copy.writelines(_chunks(stream))
                yield from _read_zip(copy, size_bytes)


def read_decompressed(path: Path, checkpoint: Checkpoint) -> Iterator[bytes]:
    """Yields a compressed file's content, within the limits on an archive."""
    with _open(path, checkpoint) as file:
        yield from _bounded(decompressed(file), path.stat().st_size, checkpoint)


def _read_zip(file: IO[bytes], archive_bytes: int) -> Iterator[Entry]:
    if is_zip(file):
        return read_zip(file, archive_bytes)
    head = _head(file)
    why = next((why for start, why in _MISTAKES.items() if re.match(start, head)), None)
    raise TransferError(f"unknown archive format: {why or 'it is neither a zip nor a tar'}")


def _bounded(
    chunks: Iterator[bytes], archive_bytes: int, checkpoint: Checkpoint
) -> Iterator[bytes]:
    size_bytes = 0
    for chunk in chunks:
        checkpoint()
        check_unpacked(size_bytes := size_bytes + len(chunk), archive_bytes)
        yield chunk


def _peeked(chunks: Iterator[bytes]) -> tuple[bytes, IO[bytes]]:
    """The first block of the chunks, and a file that reads them all."""
    start = b""
    while len(start) < BLOCK_BYTES and (chunk := next(chunks, None)) is not None:
        start += chunk
    return start[:BLOCK_BYTES], as_file(chain([start], chunks))


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(CHUNK_BYTES), b"")


def _head(file: IO[bytes]) -> bytes:
    file.seek(0)
    head = file.read(BLOCK_BYTES)
    file.seek(0)
    return head


def _open(path: Path, checkpoint: Checkpoint) -> IO[bytes]:
    return io.BufferedReader(_StoppableFile(path, checkpoint))


class _StoppableFile(io.FileIO):
    """A file that calls the checkpoint on each read, as a reader may go long with no output."""

    def __init__(self, path: Path, checkpoint: Checkpoint) -> None:
        super().__init__(path)
        self._checkpoint = checkpoint

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        self._checkpoint()
        return super().readinto(buffer)
