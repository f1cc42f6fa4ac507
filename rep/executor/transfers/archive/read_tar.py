"""Reads a V7, ustar, GNU or pax tar from start to end."""

import re
import tarfile
from collections.abc import Iterator
from typing import IO

from rep.executor.transfers.archive.entry import (
    BLOCK_BYTES,
    MAX_HEADER_BYTES,
    MAX_PADDING_BYTES,
    Entry,
    Kind,
    check_unpacked,
    corrupt,
    decode,
    read_chunks,
    read_exactly,
    refused,
    too_large,
)
from rep.executor.transfers.archive.sparse import Sparse, gnu_sparse, pax_sparse
from rep.executor.transfers.archive.tar_header import Header, padding, parse_header
from rep.executor.transfers.disk import CHUNK_BYTES

ZERO_BLOCK = bytes(BLOCK_BYTES)

_LISTED_DIRECTORY, _LABEL = b"D", b"V"  # From `tar --listed-incremental` and `tar --label`.
_KINDS = {
    tarfile.REGTYPE: Kind.FILE,
    tarfile.AREGTYPE: Kind.FILE,
    tarfile.CONTTYPE: Kind.FILE,
    tarfile.GNUTYPE_SPARSE: Kind.FILE,
    tarfile.DIRTYPE: Kind.DIRECTORY,
    _LISTED_DIRECTORY: Kind.DIRECTORY,
    tarfile.SYMTYPE: Kind.SYMLINK,
    tarfile.LNKTYPE: Kind.HARD_LINK,
    tarfile.CHRTYPE: Kind.SPECIAL,
    tarfile.BLKTYPE: Kind.SPECIAL,
    tarfile.FIFOTYPE: Kind.SPECIAL,
    _LABEL: Kind.SPECIAL,
}
_LONG_FIELDS = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_PAX_HEADERS = (tarfile.XHDTYPE, tarfile.SOLARIS_XHDTYPE)
_EXTENSIONS = {*_LONG_FIELDS, *_PAX_HEADERS, tarfile.XGLTYPE}
_PAX_RECORD = re.compile(rb"([0-9]{1,8}) ([^=]+)=")
_PAX_NUMBER = re.compile(r"(-?[0-9]{1,20})(\.[0-9]*)?")


def is_tar(head: bytes) -> bool:
    return head == ZERO_BLOCK or parse_header(head) is not None


def read_tar(stream: IO[bytes], archive_bytes: int) -> Iterator[Entry]:
    holes_bytes = 0
    while found := _next_entry(stream):
        entry, stored_bytes = found
        holes_bytes += max(0, entry.size - stored_bytes)
        # Headers take time too.
        check_unpacked(stream.tell() + stored_bytes + holes_bytes, archive_bytes)
        yield entry
        for _ in entry.content:
            pass
        read_exactly(stream, padding(stored_bytes))
    _read_to_end(stream)


def _next_entry(stream: IO[bytes]) -> tuple[Entry, int] | None:
    """The next entry, and how many bytes of the stream its content takes."""
    extended: dict[str, str] = {}
    header_bytes = 0
    while (block := read_exactly(stream, BLOCK_BYTES)) != ZERO_BLOCK:
        header = parse_header(block)
        if header is None or header.size < 0:
            raise corrupt("bad tar header")
        if header.type not in _EXTENSIONS:
            return _entry(header, block, extended, stream)
        header_bytes += BLOCK_BYTES + header.size
        if header_bytes > MAX_HEADER_BYTES:
            raise too_large(f"an entry has more than {MAX_HEADER_BYTES} bytes of headers")
        data = read_exactly(stream, header.size + padding(header.size))[: header.size]
        if header.type in _LONG_FIELDS:
            extended[_LONG_FIELDS[header.type]] = decode(data.partition(b"\0")[0])
        elif header.type in _PAX_HEADERS:  # Global headers hold comments, as git's do.
            extended.update(_pax_fields(data))
    return None


def _entry(
    header: Header, block: bytes, extended: dict[str, str], stream: IO[bytes]
) -> tuple[Entry, int]:
    name = extended.get("GNU.sparse.name") or extended.get("path") or header.name
    if header.type not in _KINDS:
        raise refused(name, f"has the unknown type {decode(header.type)!r}")
    kind = _KINDS[header.type]
    has_content = kind is Kind.FILE or header.type == _LISTED_DIRECTORY
    size = _pax_number(extended.get("size"), header.size) if has_content else 0
    if size < 0:
        raise corrupt("bad pax header")
    # Before there was a type for a directory, the slash marked one.
    if kind is Kind.FILE and name.endswith("/"):
        kind = Kind.DIRECTORY
    if header.type == tarfile.GNUTYPE_SPARSE:
        sparse: Sparse | None = gnu_sparse(block, size, stream)
    else:
        sparse = pax_sparse(extended, size, stream)
    entry = Entry(
        name=name,
        kind=kind,
        mode=header.mode,
        mtime=_pax_number(extended.get("mtime"), header.mtime),
        link=extended.get("linkpath") or header.link,
        size=sparse.size if sparse else size,
        content=sparse.content(stream) if sparse else read_chunks(stream, size),
    )
    return entry, sparse.stored_bytes if sparse else size


def _pax_fields(data: bytes) -> dict[str, str]:
    records = list(_pax_records(data))
    # The first sparse format repeats two keys, for what the next one has as a list.
    parts = [text for key, text in records if key in ("GNU.sparse.offset", "GNU.sparse.numbytes")]
    return dict(records) | ({"GNU.sparse.map": ",".join(parts)} if parts else {})


def _pax_records(data: bytes) -> Iterator[tuple[str, str]]:
    """Parses records of `<length> <key>=<value>` and a newline. The length counts all of one."""
    start = 0
    while start < len(data):
        record = _PAX_RECORD.match(data, start)
        end = start + int(record[1]) if record else 0
        if not record or end <= record.end() or data[end - 1 : end] != b"\n":
            raise corrupt("bad pax header")
        yield decode(record[2]), decode(data[record.end() : end - 1])
        start = end


def _pax_number(text: str | None, default: int) -> int:
    if not text:
        return default
    if not (number := _PAX_NUMBER.fullmatch(text)):
        raise corrupt("bad pax header")
    return int(number[1])


def _read_to_end(stream: IO[bytes]) -> None:
    if any(stream.read(BLOCK_BYTES)):
        raise corrupt("a blank header comes before the end")
    # gzip checks its CRC only at the very end.
    for _ in range(MAX_PADDING_BYTES // CHUNK_BYTES):
        if not stream.read(CHUNK_BYTES):
            return
    raise too_large(f"more than {MAX_PADDING_BYTES} bytes follow its end")
