"""Packs an app's source as `cf push` does. Also packs the scripts that stage and start it."""

import gzip
import hashlib
import io
import re
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import IO, Protocol

from rep.base.text import one_line
from rep.config.documents import decode_text
from rep.workloads.archives import MAX_ENTRIES, MAX_IGNORE_BYTES, Archive, Rules

MAX_UNPACKED_BYTES = 8 * 2**30

_RULES = Rules(
    ignore_file=".cfignore",
    first_patterns=(),
    last_patterns=(
        *(".cfignore", ".gitignore", ".git", ".hg", ".svn", "_darcs", ".DS_Store"),
        *("manifest.yml", "manifest.yaml"),
    ),
    verbatim=True,
)
_LEADING = re.compile(r"\A(\.?/)+")
_MAX_LINK_BYTES = 4096
_LIFECYCLE = ("builder", "launcher")


class Packable(Protocol):
    """Files that can be sent to the cluster as an archive. The methods raise `ValueError`."""

    def digest(self) -> str: ...

    def write(self, out: IO[bytes], progress: Callable[[int, int], None]) -> None: ...


class Package:
    """An app's files: those of a directory, or of a zip, jar or war. Raises `ValueError`."""

    def __init__(self, path: Path, *, without: frozenset[Path]) -> None:
        self.content: Packable
        if path.is_file():
            self.content = zipped = _Zip(path)
            self.files = [each.filename for each in zipped.members if not each.is_dir()]
        else:
            self.content = archive = Archive.of(path, rules=replace(_RULES, without=without))
            self.files = [each.name for each in archive.entries if each.is_file or each.link]
        if not self.files:
            raise ValueError(f"{path.resolve()} has no files to push, beyond those it ignores")


class Lifecycle:
    """The builder and the launcher, as an archive."""

    def __init__(self) -> None:
        scripts = files(__package__).joinpath("lifecycle")
        self._scripts = {name: (scripts / f"{name}.sh").read_bytes() for name in _LIFECYCLE}

    def digest(self) -> str:
        return hashlib.sha256(b"\0".join(self._scripts.values())).hexdigest()

    def write(self, out: IO[bytes], progress: Callable[[int, int], None]) -> None:
        with tarfile.open(fileobj=out, mode="w") as tar:
            for name, content in self._scripts.items():
                info = tarfile.TarInfo(name)
                info.size, info.mode = len(content), 0o755
                tar.addfile(info, io.BytesIO(content))


class _Zip:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as archive:
            members = archive.infolist()
            if len(members) > MAX_ENTRIES:
                raise ValueError(f"{path} holds over {MAX_ENTRIES:,} files")
            text = ""
            if _RULES.ignore_file in archive.namelist():
                with archive.open(_RULES.ignore_file) as file:
                    text = decode_text(file.read(MAX_IGNORE_BYTES))
        for each in members:  # As some tools write them: `lib\a`, `./lib/a` or `/lib/a`.
            each.filename = _LEADING.sub("", each.filename.replace("\\", "/"))
        ignored = _RULES.ignorer(text)
        self.members = [each for each in members if each.filename and not ignored(each.filename)]
        self._require_inside()
        self._size_bytes = sum(each.file_size for each in self.members)
        if self._size_bytes > MAX_UNPACKED_BYTES:
            raise ValueError(f"{path} unpacks to over {MAX_UNPACKED_BYTES // 2**30} GiB")

    def _require_inside(self) -> None:
        """The cell would refuse such a member too, but only once staging has begun."""
        links = {PurePosixPath(each.filename) for each in self.members if _is_link(each)}
        for each in self.members:
            path = PurePosixPath(each.filename)
            if ".." in path.parts or (links and not links.isdisjoint(path.parents)):
                why = 'which leads through ".." or a link, and so may be outside the app'
                raise ValueError(f'{self._path} holds "{one_line(each.filename[:200])}", {why}')

    def digest(self) -> str:
        with self._opened(), self._path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def write(self, out: IO[bytes], progress: Callable[[int, int], None]) -> None:
        done_bytes = 0
        with (
            self._opened() as archive,
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=out, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w") as tar,
        ):
            for member in self.members:
                info = tarfile.TarInfo(member.filename)
                info.mtime = max(0, int(time.mktime((*member.date_time, 0, 0, -1))))
                with archive.open(member) as file:
                    if member.is_dir():
                        info.type, info.mode = tarfile.DIRTYPE, 0o755
                    elif _is_link(member):
                        info.type = tarfile.SYMTYPE
                        info.linkname = file.read(_MAX_LINK_BYTES).decode(errors="surrogateescape")
                    else:
                        info.size, info.mode = member.file_size, 0o744
                    tar.addfile(info, file)
                progress(done_bytes := done_bytes + member.file_size, self._size_bytes)

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self._path) as archive:
                yield archive
        except OSError as error:
            raise ValueError(f"cannot read {self._path}: {error.strerror or error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            why = f"is not a directory, nor a zip, jar or war that can be read ({error})"
            raise ValueError(f"{self._path} {why}") from None


def _is_link(member: zipfile.ZipInfo) -> bool:
    return stat.S_ISLNK(member.external_attr >> 16)
