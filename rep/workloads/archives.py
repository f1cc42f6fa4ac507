"""Packs a local directory, or a file, into an archive that a container can download."""

import gzip
import hashlib
import os
import posixpath
import stat
import tarfile
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from rep.config.documents import DocumentError, read_text

IGNORE_FILE = ".repignore"
MAX_ENTRIES = 200_000
MAX_IGNORE_BYTES = 2**20
MAX_IGNORE_LINES = 10_000

_ALWAYS_IGNORED = (".git", ".hg", ".svn", ".DS_Store", f"/{IGNORE_FILE}")
_OTHERS_IGNORE_FILES = (".dockerignore", ".cfignore")
_ARCHIVE_SUFFIXES = (".zip", ".jar", ".war", ".tar", ".tgz", ".tar.gz")


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """Which of a directory's files are packed, and how. The defaults are a workload file's."""

    ignore_file: str = IGNORE_FILE
    first_patterns: tuple[str, ...] = _ALWAYS_IGNORED
    last_patterns: tuple[str, ...] = ()
    """Like `first_patterns`, but the ignore file cannot undo them with `!`."""
    without: frozenset[Path] = frozenset()
    verbatim: bool = False
    """Whether modes are kept whole, and a link may lead anywhere."""

    def ignorer(self, text: str) -> Callable[[str], bool]:
        """Given the ignore file's text, returns a test of whether a relative path is left out."""
        from pathspec import GitIgnoreSpec

        # Unlike git, forgives indentation: a secret that is not ignored is the worse surprise.
        lines = [line.lstrip() for line in _composed(text).splitlines()]
        if len(lines) > MAX_IGNORE_LINES:
            raise ValueError(f"is over the limit of {MAX_IGNORE_LINES:,} lines")
        spec = GitIgnoreSpec.from_lines([*self.first_patterns, *lines, *self.last_patterns])
        # Names are matched as composed UTF-8, whatever the locale and however macOS stores accents.
        return lambda name: spec.match_file(_composed(os.fsencode(name).decode(errors="replace")))


_DEFAULT_RULES = Rules()


@dataclass(frozen=True, slots=True)
class _Entry:
    name: str
    path: Path
    status: os.stat_result
    verbatim: bool = False
    link: str = ""

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.status.st_mode)

    @property
    def mode(self) -> int:
        """The mode to pack. As in git, only the execute bit counts, so the umask has no effect."""
        if self.verbatim:
            return self.status.st_mode & 0o777
        return 0o644 if self.is_file and not self.status.st_mode & stat.S_IXUSR else 0o755


@dataclass(frozen=True, slots=True)
class Archive:
    """The local files to pack, listed but not yet read. Its methods raise `ValueError`."""

    path: Path
    entries: tuple[_Entry, ...]
    ready_made: bool = False
    """`path` is an archive already, and is sent as it is."""
    ignore_file: str = IGNORE_FILE

    @classmethod
    def of(cls, path: Path, *, rules: Rules = _DEFAULT_RULES) -> Self:
        """Lists `path`, leaving out what the rules and the ignore file name."""
        with _reading(path):
            path = path.resolve()
            if path.is_dir():
                entries = _limited(_walk(path, "", _ignorer(path, rules), rules), rules)
                return cls(path, tuple(entries), ignore_file=rules.ignore_file)
            entry = _Entry(path.name, path, path.stat())
            if not entry.is_file:
                raise ValueError(f"{path} is neither a file nor a directory")
            return cls(path, (entry,), path.name.lower().endswith(_ARCHIVE_SUFFIXES))

    @property
    def size_bytes(self) -> int:
        return sum(entry.status.st_size for entry in self.entries if entry.is_file)

    @property
    def foreign_ignore_file(self) -> str:
        """The name of another tool's ignore file, if there is one and no `.repignore`; else ""."""
        names = {entry.name for entry in self.entries}
        found = next((name for name in _OTHERS_IGNORE_FILES if name in names), "")
        return "" if not found or (self.path / IGNORE_FILE).exists() else found

    def digest(self) -> str:
        """A hash of names, modes, links and content. It omits times, so every checkout agrees."""
        whole = hashlib.sha256()
        with _reading(self.path):
            for entry in self.entries:
                content = "/" if stat.S_ISDIR(entry.status.st_mode) else f">{entry.link}"
                if entry.is_file:
                    with entry.path.open("rb") as file:
                        content = hashlib.file_digest(file, "sha256").hexdigest()
                whole.update(os.fsencode(f"{entry.name}\0{entry.mode}\0{content}\0"))
        return whole.hexdigest()

    def write(self, out: IO[bytes], progress: Callable[[int, int], None]) -> None:
        """Writes the archive to `out`, and fails if a file has changed since it was listed.

        Files keep their times. With a fixed one, a web server would call an edited file unchanged.
        """
        with _reading(self.path):
            if self.ready_made:
                with self.path.open("rb") as file:
                    while data := file.read(2**20):
                        out.write(data)
            else:
                self._write_tar(out, progress)
            for entry in self.entries:
                if entry.is_file and _version(entry.path.stat()) != _version(entry.status):
                    raise ValueError(
                        f"{entry.path} changed while it was packed; "
                        f"try again, or list it in {self.ignore_file}"
                    )

    def _write_tar(self, out: IO[bytes], progress: Callable[[int, int], None]) -> None:
        done_bytes, all_bytes = 0, self.size_bytes
        with (
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=out, mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w") as tar,
        ):
            for entry in self.entries:
                info = tarfile.TarInfo(entry.name)
                info.mode, info.mtime = entry.mode, max(0, int(entry.status.st_mtime))
                if entry.is_file:
                    info.size = entry.status.st_size
                    with entry.path.open("rb") as file:
                        tar.addfile(info, file)
                    progress(done_bytes := done_bytes + info.size, all_bytes)
                else:
                    info.type = tarfile.SYMTYPE if entry.link else tarfile.DIRTYPE
                    info.linkname = entry.link
                    tar.addfile(info)


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _walk(
    directory: Path, prefix: str, ignored: Callable[[str], bool], rules: Rules
) -> Iterator[_Entry]:
    for path in sorted(directory.iterdir(), key=lambda path: os.fsencode(path.name)):
        name, status = prefix + path.name, path.lstat()
        is_dir = stat.S_ISDIR(status.st_mode)
        if path in rules.without or ignored(f"{name}/" if is_dir else name):
            continue
        if stat.S_ISLNK(status.st_mode):
            link = str(path.readlink()) if rules.verbatim else _link(path, prefix)
            yield _Entry(name, path, status, link=link)
        elif is_dir:
            yield _Entry(name, path, status, rules.verbatim)
            yield from _walk(path, f"{name}/", ignored, rules)
        elif stat.S_ISREG(status.st_mode):
            yield _Entry(name, path, status, rules.verbatim)


def _link(path: Path, prefix: str) -> str:
    """A symbolic link's target. Refuses a relative one that leaves the directory."""
    target = str(path.readlink())
    if posixpath.normpath(posixpath.join(prefix, target)).partition("/")[0] == "..":
        raise ValueError(
            f"{path} is a link to outside the directory; copy its target in, "
            f"or list it in {IGNORE_FILE}"
        )
    return target


def _limited(entries: Iterator[_Entry], rules: Rules) -> Iterator[_Entry]:
    for count, entry in enumerate(entries, 1):
        if count > MAX_ENTRIES:
            raise ValueError(f"holds over {MAX_ENTRIES:,} files; list some in {rules.ignore_file}")
        yield entry


def _ignorer(directory: Path, rules: Rules) -> Callable[[str], bool]:
    """Reads the ignore file, and returns a test of whether a relative path is left out."""
    path = directory / rules.ignore_file
    try:
        text = read_text(path, str(path), limit_bytes=MAX_IGNORE_BYTES) if path.is_file() else ""
        return rules.ignorer(text)
    except DocumentError as error:
        raise ValueError(str(error)) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turns a failure to read files into a `ValueError`."""
    try:
        yield
    except OSError as error:
        raise ValueError(
            f"cannot read {error.filename or path}: {error.strerror or error}"
        ) from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply") from None
