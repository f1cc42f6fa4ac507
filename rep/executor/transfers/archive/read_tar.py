"""Reads a ustar, GNU or pax tar from start to end."""

import re
import tarfile
from collections.abc import Iterator
from io import BufferedIOBase

from rep.executor.transfers.archive.entry import (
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
from rep.executor.transfers.disk import CHUNK_BYTES

BLOCK_BYTES = 512
ZERO_BLOCK = bytes(BLOCK_BYTES)

_KINDS = {
    tarfile.REGTYPE: Kind.FILE,
    tarfile.AREGTYPE: Kind.FILE,
    tarfile.CONTTYPE: Kind.FILE,
    tarfile.DIRTYPE: Kind.DIRECTORY,
    tarfile.SYMTYPE: Kind.SYMLINK,
    tarfile.LNKTYPE: Kind.HARD_LINK,
    tarfile.CHRTYPE: Kind.SPECIAL,
    tarfile.BLKTYPE: Kind.SPECIAL,
    tarfile.FIFOTYPE: Kind.SPECIAL,
}
_LONG_FIELDS = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_EXTENSIONS = {*_LONG_FIELDS, tarfile.XHDTYPE, tarfile.XGLTYPE}
_PAX_RECORD = re.compile(rb"([0-9]{1,8}) ([^=]+)=")
_PAX_NUMBER = re.compile(r"(-?[0-9]{1,20})(\.[0-9]*)?")


def is_tar(head: bytes) -> bool:
    return head == ZERO_BLOCK or _parse_header(head) is not None


def padding(size: int) -> int:
    return -size % BLOCK_BYTES


def read_tar(stream: BufferedIOBase, archive_bytes: int) -> Iterator[Entry]:
    while entry := _next_entry(stream):
        check_unpacked(stream.tell() + entry.size, archive_bytes)  # Headers take time too.
        yield entry
        for _ in entry.content:
            pass
        read_exactly(stream, padding(entry.size))
    _read_to_end(stream)


def _parse_header(block: bytes) -> tarfile.TarInfo | None:
    try:
        return tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return None


def _next_entry(stream: BufferedIOBase) -> Entry | None:
    extended: dict[str, str] = {}
    header_bytes = 0
    while (block := read_exactly(stream, BLOCK_BYTES)) != ZERO_BLOCK:
        header = _parse_header(block)
        if header is None or header.size < 0:
            raise corrupt("bad tar header")
        if header.type not in _EXTENSIONS:
            return _entry(header, extended, stream)
        header_bytes += BLOCK_BYTES + header.size
        if header_bytes > MAX_HEADER_BYTES:
            raise too_large(f"an entry has more than {MAX_HEADER_BYTES} bytes of headers")
        data = read_exactly(stream, header.size + padding(header.size))[: header.size]
        if header.type in _LONG_FIELDS:
            extended[_LONG_FIELDS[header.type]] = decode(data.partition(b"\0")[0])
        elif header.type == tarfile.XHDTYPE:  # Global headers hold comments, as git's do.
            extended.update(_pax_records(data))
    return None


def _entry(header: tarfile.TarInfo, extended: dict[str, str], stream: BufferedIOBase) -> Entry:
    name = extended.get("path") or header.name
    if header.type == tarfile.GNUTYPE_SPARSE or any("GNU.sparse." in key for key in extended):
        raise refused(extended.get("GNU.sparse.name", name), "is sparse, which is not supported")
    if header.type not in _KINDS:
        raise refused(name, f"has the unknown type {decode(header.type)!r}")
    kind = _KINDS[header.type]
    size = _pax_number(extended.get("size"), header.size) if kind is Kind.FILE else 0
    if size < 0:
        raise corrupt("bad pax header")
    return Entry(
        name=name,
        kind=kind,
        mode=header.mode,
        mtime=_pax_number(extended.get("mtime"), int(header.mtime)),
        link=extended.get("linkpath") or header.linkname,
        size=size,
        content=read_chunks(stream, size),
    )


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


def _read_to_end(stream: BufferedIOBase) -> None:
    if any(stream.read(BLOCK_BYTES)):
        raise corrupt("a blank header comes before the end")
    # gzip checks its CRC only at the very end.
    for _ in range(MAX_PADDING_BYTES // CHUNK_BYTES):
        if not stream.read(CHUNK_BYTES):
            return
    raise too_large(f"more than {MAX_PADDING_BYTES} bytes follow its end")
