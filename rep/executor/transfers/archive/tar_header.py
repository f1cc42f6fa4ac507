"""Parses and writes the 512 bytes of a tar's header, several times as fast as `tarfile`."""

import struct
import tarfile

import msgspec

from rep.executor.transfers.archive.entry import BLOCK_BYTES, Entry, Kind, decode, encode

# Name, mode, size, time, checksum, type, link, magic, and the start of a long ustar name.
_READ = struct.Struct("100s 8s 16x 12s 12s 8s c 100s 8s 80x 155s 12x")
# Name, mode, owner, size and time; then, after the checksum, type, link and magic.
_BEFORE_CHECKSUM = struct.Struct("100s 8s 16s 12s 12s")
_AFTER_CHECKSUM = struct.Struct("c 100s 8s 247x")

_GNU_MAGIC = b"ustar  \0"
_ROOT = b"0000000\0" * 2
_NAME_BYTES = 100
_BLANK_CHECKSUM = sum(b" " * 8)
"""What the checksum's own field counts for."""
_LARGEST_OCTAL = 8**11 - 1
_TYPES = {
    Kind.FILE: tarfile.REGTYPE,
    Kind.DIRECTORY: tarfile.DIRTYPE,
    Kind.SYMLINK: tarfile.SYMTYPE,
    Kind.HARD_LINK: tarfile.LNKTYPE,
}


class Header(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    type: bytes
    mode: int
    size: int
    mtime: int
    link: str


def padding(size: int) -> int:
    return -size % BLOCK_BYTES


def parse_header(block: bytes) -> Header | None:
    """The header in a block, or None if it is not one."""
    try:
        name, mode, size, mtime, checksum, type_, link, magic, prefix = _READ.unpack(block)
        unsigned = _sum(block) - sum(checksum) + _BLANK_CHECKSUM
        # Some old writers added the bytes up as signed.
        if (stated := _number(checksum)) != unsigned and stated != _signed_checksum(block):
            return None
        name = name.partition(b"\0")[0]
        if prefix[0] and magic != _GNU_MAGIC:  # GNU keeps times there.
            name = prefix.partition(b"\0")[0] + b"/" + name
        return Header(
            name=decode(name),
            type=type_,
            mode=_number(mode),
            size=_number(size),
            mtime=_number(mtime),
            link=decode(link.partition(b"\0")[0]),
        )
    except (struct.error, ValueError):
        return None


def gnu_header(entry: Entry) -> bytes:
    """All that comes before a vetted entry's content in a GNU tar. 0:0 owns it."""
    type_ = _TYPES[entry.kind]
    name = encode(f"{entry.name}/" if type_ == tarfile.DIRTYPE else entry.name)
    link = encode(entry.link)
    size = entry.size if type_ == tarfile.REGTYPE else 0
    blocks = _block(name, type_, size, entry.mode, entry.mtime, link)
    if len(name) > _NAME_BYTES:
        blocks = _long(tarfile.GNUTYPE_LONGNAME, name) + blocks
    if len(link) > _NAME_BYTES:
        blocks = _long(tarfile.GNUTYPE_LONGLINK, link) + blocks
    return blocks


def _long(type_: bytes, text: bytes) -> bytes:
    size = len(text) + 1
    return _block(b"././@LongLink", type_, size, 0, 0, b"") + text + bytes(1 + padding(size))


def _block(name: bytes, type_: bytes, size: int, mode: int, mtime: int, link: bytes) -> bytes:
    size_field = b"%011o" % size if size <= _LARGEST_OCTAL else b"\x80" + size.to_bytes(11)
    before = _BEFORE_CHECKSUM.pack(name, b"%07o" % mode, _ROOT, size_field, b"%011o" % mtime)
    after = _AFTER_CHECKSUM.pack(type_, link, _GNU_MAGIC)
    return b"%b%06o\0 %b" % (before, _sum(before + after) + _BLANK_CHECKSUM, after)


def _sum(data: bytes) -> int:
    return sum(data.translate(None, b"\0"))  # Most are zeros, and quicker dropped than added.


def _signed_checksum(block: bytes) -> int:
    return sum(struct.unpack("148b 8x 356b", block), _BLANK_CHECKSUM)


def _number(field: bytes) -> int:
    """Parses a field: octal, or binary if it is too large for that or negative."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    if field[0] == 0xFF:
        return int.from_bytes(field, signed=True)
    return int(field.partition(b"\0")[0].strip() or b"0", 8)
