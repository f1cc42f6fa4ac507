"""Gets a buildpack from a directory, a zip, a zip's URL or a git URL, and checks that it is one."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from rep.base.errors import RepError
from rep.cli.status import Status
from rep.model.urls import without_credentials
from rep.workloads.archives import Archive
from rep.workloads.push.package import Packable

MAX_DOWNLOAD_BYTES = 2 * 2**30
_SILENCE_S = 20
_GIT_TIMEOUT_S = 600
_SCRIPT = re.compile(r"(?:[^/]+/)?bin/(?:detect|supply|finalize|compile)")


class FetchError(RepError):
    """A buildpack could not be fetched from its URL."""


@dataclass(frozen=True, slots=True)
class _ZipFile:
    """A zip, which is sent as it is. Its digest is the file's, to compare with a published one."""

    path: Path

    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def write(self, out: IO[bytes], progress: Callable[[int, int], None]) -> None:
        with self.path.open("rb") as file:
            shutil.copyfileobj(file, out)


def shown(source: str | Path) -> str:
    return str(source.resolve()) if isinstance(source, Path) else without_credentials(source)


@contextmanager
def fetched(source: str | Path, status: Status) -> Iterator[Packable]:
    """Yields the buildpack at a path or a URL. Raises `RepError`, also for an error in packing."""
    try:
        with tempfile.TemporaryDirectory(prefix="rep-buildpack-") as directory:
            path = source if isinstance(source, Path) else _get(source, Path(directory), status)
            yield _content(path)
    except ValueError as error:
        raise RepError(
            f"the buildpack {shown(source)}: {without_credentials(str(error))}"
        ) from None


def _get(url: str, directory: Path, status: Status) -> Path:
    parts = urlsplit(url)
    if not parts.path.lower().endswith(".zip"):
        status.transfer(f"Cloning {shown(url)}", always=True)(0, 0)
        _clone(url, directory / "clone")
        return directory / "clone"
    if parts.scheme == "file":
        return Path(unquote(parts.path))
    _download(url, directory / "zip", status.transfer(f"Fetching {shown(url)}", always=True))
    return directory / "zip"


def _content(path: Path) -> Packable:
    if path.is_dir():
        archive = Archive.of(path)
        _require_scripts(entry.name for entry in archive.entries)
        return archive
    try:
        with zipfile.ZipFile(path) as zipped:
            _require_scripts(zipped.namelist())
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    except zipfile.BadZipFile:
        raise ValueError("is neither a directory nor a zip") from None
    return _ZipFile(path)


def _require_scripts(names: Iterable[str]) -> None:
    if not any(_SCRIPT.fullmatch(name.removeprefix("./")) for name in names):
        raise ValueError("has no bin/detect, bin/supply, bin/finalize or bin/compile")


def _download(url: str, into: Path, progress: Callable[[int, int], None]) -> None:
    import requests

    try:
        with requests.get(url, stream=True, timeout=_SILENCE_S) as reply, into.open("wb") as file:
            if reply.status_code != 200:
                raise FetchError(f"cannot fetch {shown(url)}: status {reply.status_code}")
            length = reply.headers.get("Content-Length", "")
            total = int(length) if length.isdecimal() else 0
            for chunk in reply.iter_content(2**18):
                if max(total, file.tell() + len(chunk)) > MAX_DOWNLOAD_BYTES:
                    raise ValueError(f"is over the limit of {MAX_DOWNLOAD_BYTES // 2**30} GiB")
                file.write(chunk)
                progress(file.tell(), total)
    except requests.RequestException as error:
        raise FetchError(f"cannot fetch {shown(url)}: {_first_cause(error)}") from None


def _first_cause(error: BaseException) -> str:
    """The error at the bottom of those that `requests` wraps around it."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return without_credentials(getattr(error, "strerror", None) or str(error))


def _clone(url: str, into: Path) -> None:
    remote, _, ref = url.partition("#")
    if ref.startswith("-"):
        raise ValueError("must have a branch, a tag or a commit after its #")
    branch = [f"--branch={ref}"] if ref else []
    try:
        _git(url, "clone", "--depth=1", "--recursive", *branch, "--", remote, str(into))
    except FetchError:  # The ref may be a commit, or the server may not do shallow clones.
        shutil.rmtree(into, ignore_errors=True)
        _git(url, "clone", "--", remote, str(into))
        _git(url, "-C", str(into), "checkout", ref or "HEAD", "--")
        _git(url, "-C", str(into), "submodule", "update", "--init", "--recursive")


def _git(url: str, *args: str) -> None:
    try:
        done = subprocess.run(
            ["git", "-c", "core.autocrlf=false", *args],
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_TIMEOUT_S,
        )
    except FileNotFoundError:
        raise ValueError("is a git URL, and git is not installed") from None
    except subprocess.TimeoutExpired:
        raise ValueError(f"git has not cloned it in {_GIT_TIMEOUT_S} s") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        said = next((line for line in lines if line.startswith(("fatal:", "error:"))), "git failed")
        raise FetchError(f"cannot clone {shown(url)}: {without_credentials(said)}")
