"""An archive's entry, whatever the format, and the limits on an archive."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import IO

import msgspec

from rep.executor.transfers.disk import CHUNK_BYTES
from rep.executor.transfers.protocol import TransferError

BLOCK_BYTES = 512
"""The unit of a tar."""

MAX_ENTRIES = 1_000_000
MAX_UNPACKED_BYTES = 64 * 1024**3
MAX_EXPANSION = 100
FREE_EXPANSION_BYTES = 2 * 1024**3
"""An archive may unpack to this much, however small it is: a file of zeros shrinks 1,000 times."""
MAX_HEADER_BYTES = 1024**2
"""The limit on all the pax and long-name headers of one entry."""
MAX_PADDING_BYTES = 64 * 1024**2
"""The limit on what follows a tar's end marker."""
MAX_DICTIONARY_BYTES = 256 * 1024**2
"""The limit on the memory that xz, LZMA or zstd may ask for. `xz -9` asks for 64 MiB."""
MAX_PATH_BYTES = 4094
"""The longest name or link that busybox's tar reads. A directory's name ends with a slash."""
MAX_NAME_BYTES = 255
MAX_DEPTH = 256
MAX_INDEX_BYTES = 128 * 1024**2
"""The limit on all names and link targets together, which vetting has to remember."""


class Kind(Enum):
    FILE = auto()
    DIRECTORY = auto()
    SYMLINK = auto()
    HARD_LINK = auto()
    SPECIAL = auto()


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: Kind
    mode: int
    mtime: int
    link: str = ""
    size: int = 0
    content: Iterable[bytes] = ()
    """Exactly `size` bytes, or an error. It can be read once, before the next entry."""


def corrupt(detail: str) -> TransferError:
    return TransferError(f"corrupt archive: {detail}")


def too_large(detail: str) -> TransferError:
    return TransferError(f"archive too large: {detail}")


def check_entries(count: int) -> None:
    if count > MAX_ENTRIES:
        raise too_large(f"more than {MAX_ENTRIES} entries")


def check_unpacked(unpacked_bytes: int, archive_bytes: int) -> None:
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise too_large(f"more than {MAX_UNPACKED_BYTES} bytes unpacked")
    if unpacked_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * archive_bytes):
        raise too_large(
            f"more than {FREE_EXPANSION_BYTES} bytes unpacked, "
            f"and more than {MAX_EXPANSION} times its own size"
        )


def refused(name: str, reason: str) -> TransferError:
    return TransferError(f"archive entry {name[:300]!r} {reason}")


def decode(raw: bytes) -> str:
    """Decodes a name. Bytes that are not UTF-8 survive the round trip through `encode`."""
    return raw.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise corrupt("it ends early")
    return data


def read_chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    while size > CHUNK_BYTES:
        yield read_exactly(stream, CHUNK_BYTES)
        size -= CHUNK_BYTES
    if size:
        yield read_exactly(stream, size)
