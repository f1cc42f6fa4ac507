"""The static busybox that every container gets, and the archive that carries it."""

import io
import struct
import tarfile
from collections.abc import Iterable
from pathlib import Path

DIRECTORY = "/.rep"
BUSYBOX = f"{DIRECTORY}/busybox"
APPLETS_DIR = f"{DIRECTORY}/bin"
SHELL = f"{APPLETS_DIR}/sh"
RUN_DIR = f"{DIRECTORY}/run"
DISK_DIR = f"{DIRECTORY}/disk"

NEEDED_APPLETS = frozenset(
    """cat chown dd du env head mkdir mkfifo nc nsenter rm setsid sh sleep start-stop-daemon stat
    tar""".split()  # noqa: SIM905
)
_SHELL_APPLETS = NEEDED_APPLETS | frozenset(
    "awk base64 cut date echo false grep ls netstat ps sed tail timeout tr true wc wget".split()  # noqa: SIM905
)

_ELF_MACHINES = {
    "amd64": 62,
    "arm64": 183,
    "arm": 40,
    "386": 3,
    "ppc64le": 21,
    "s390x": 22,
    "riscv64": 243,
}
_PT_INTERP = 3

_PASSWD = b"""\
root:x:0:0:root:/root:/bin/sh
vcap:x:2000:2000::/home/vcap:/bin/sh
nobody:x:65534:65534:nobody:/:/bin/false
"""
_GROUP = b"root:x:0:\nvcap:x:2000:\nnogroup:x:65534:\n"


def unfit(program: bytes, architecture: str) -> str | None:
    """Why `program` could not run in any image on an engine of this architecture, if so."""
    if not program:
        return "there is no such file"
    if not program.startswith(b"\x7fELF"):
        return "it is not a Linux program"
    try:
        order = "<" if program[5] == 1 else ">"
        layout = "18xH12xQ14xHH" if program[4] == 2 else "18xH8xI10xHH"
        machine, table, entry_size, entries = struct.unpack_from(order + layout, program)
        segments = [
            struct.unpack_from(f"{order}I", program, table + index * entry_size)[0]
            for index in range(entries)
        ]
    except (struct.error, IndexError, OverflowError):
        return "it is damaged"
    if machine != _ELF_MACHINES.get(architecture, machine):
        return f"it is not built for the engine's architecture, {architecture}"
    return "it is not statically linked" if _PT_INTERP in segments else None


def find_on_host(search_path: Iterable[str], architecture: str) -> bytes | None:
    for directory in search_path:
        for name in ("busybox", "busybox.static"):
            try:
                program = Path(directory, name).read_bytes()
            except OSError:
                continue
            if not unfit(program, architecture):
                return program
    return None


def stack_tar(busybox: bytes, applets: Iterable[str]) -> bytes:
    """The root filesystem of the builtin stack."""
    directories = ("bin", "etc", "home", "usr", "usr/bin", "var")
    return _tar(
        [
            *_toolbox_entries(busybox),
            *(_entry(name, tarfile.DIRTYPE) for name in directories),
            _entry("root", tarfile.DIRTYPE, mode=0o700),
            _entry("tmp", tarfile.DIRTYPE, mode=0o1777),
            _entry("home/vcap", tarfile.DIRTYPE, owner=2000),
            _entry("etc/passwd", content=_PASSWD, mode=0o644),
            _entry("etc/group", content=_GROUP, mode=0o644),
            _entry("usr/bin/env", tarfile.SYMTYPE),
            *(_entry(f"bin/{name}", tarfile.SYMTYPE) for name in sorted({"busybox", *applets})),
        ]
    )


_Entry = tuple[tarfile.TarInfo, bytes]


def _toolbox_entries(busybox: bytes) -> list[_Entry]:
    return [
        _entry(DIRECTORY, tarfile.DIRTYPE),
        _entry(BUSYBOX, content=busybox),
        # Mount points, which the engine could not make where the toolbox is read-only.
        _entry(RUN_DIR, tarfile.DIRTYPE, mode=0o700),
        _entry(DISK_DIR, tarfile.DIRTYPE),
        _entry(APPLETS_DIR, tarfile.DIRTYPE),
        *(_entry(f"{APPLETS_DIR}/{name}", tarfile.SYMTYPE) for name in sorted(_SHELL_APPLETS)),
    ]


def _entry(
    name: str,
    kind: bytes = tarfile.REGTYPE,
    *,
    content: bytes = b"",
    mode: int = 0o755,
    owner: int = 0,
) -> _Entry:
    """One member of a tar. Every link leads to the busybox."""
    info = tarfile.TarInfo(name.lstrip("/"))
    info.type, info.mode, info.size = kind, mode, len(content)
    info.uid = info.gid = owner
    if info.issym():
        info.linkname = BUSYBOX
    return info, content


def _tar(entries: Iterable[_Entry]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for info, content in entries:
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()
