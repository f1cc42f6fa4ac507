"""Where a definition's `volume_mounted_files` appear, and which paths they may have."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from rep.model.actions import File
from rep.model.definitions import Definition
from rep.model.validation import Problem

SERVICE_BINDINGS = "/etc/cf-service-bindings"
SECRETS = "/run/secrets"
_SECRET = ".rep-secrets/"
"""Starts the path of a file that belongs in `SECRETS`. Its content is in base64."""
NOTE = "mounted-files"
"""The note that has the directory in which the cell keeps a container's files."""

_MAX_PATH_BYTES = 1024
_MAX_NAME_BYTES = 255
_MAX_DEPTH = 32


def secret_file(name: str, content: bytes) -> File:
    return File(_SECRET + name, base64.b64encode(content).decode())


def secret_name(file: File) -> str:
    """The file's name in `SECRETS`, or an empty string if it is no secret."""
    return file.path.removeprefix(_SECRET) if file.path.startswith(_SECRET) else ""


def secret_names(definition: Definition) -> list[str]:
    return [name for file in definition.volume_mounted_files if (name := secret_name(file))]


def by_directory(files: Sequence[File]) -> dict[str, tuple[File, ...]]:
    """Sorts a definition's files into the directories in which a container has them."""
    directories = {
        SERVICE_BINDINGS: tuple(file for file in files if not secret_name(file)),
        SECRETS: tuple(File(name, file.content) for file in files if (name := secret_name(file))),
    }
    return {directory: held for directory, held in directories.items() if held}


def content_of(file: File, directory: str) -> bytes:
    """The bytes of a file that `by_directory` gave. Raises `ValueError`."""
    if directory == SECRETS:
        return base64.b64decode(file.content, validate=True)
    return file.content.encode()


def relative_path(file: File) -> PurePosixPath:
    """The file's path within its directory. As in Diego, a leading slash means that directory."""
    return PurePosixPath(file.path.lstrip("/"))


def file_problems(files: Sequence[File]) -> Iterator[Problem]:
    """Yields each path that is not that of a file inside the directory."""
    directories: set[PurePosixPath] = set()
    paths: set[PurePosixPath] = set()
    for i, file in enumerate(files):
        path = relative_path(file)
        why = _why_invalid(path)
        if not why and (path in directories or paths.intersection(path.parents)):
            why = "conflicts with an earlier path: a name cannot be both a file and a directory"
        if why:
            yield Problem(f"volume_mounted_files[{i}].path", why)
        else:
            paths.add(path)
            directories.update(path.parents)


def _why_invalid(path: PurePosixPath) -> str:
    if not path.parts:
        return "required"
    if ".." in path.parts:
        return 'must stay inside its directory, with no ".."'
    if "\0" in (text := str(path)):
        return "must not have a NUL"
    if len(text.encode()) > _MAX_PATH_BYTES or len(path.parts) > _MAX_DEPTH:
        return f"over {_MAX_PATH_BYTES} bytes, or over {_MAX_DEPTH} levels deep"
    if any(len(name.encode()) > _MAX_NAME_BYTES for name in path.parts):
        return f"has a name of over {_MAX_NAME_BYTES} bytes"
    return ""
