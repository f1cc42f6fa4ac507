"""Finds stacks, and their versions, in the files that a configuration names. All of it blocks."""

import os
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from rep.model.config import Config

C = TypeVar("C", bound=Config)

_VERSION_FILE = "etc/stack-version"
_MAX_VERSION_BYTES = 256


def with_extra_stacks(config: C) -> C:
    """Adds a stack for each `NAME.tar` below `extra_root_fs_dir`, in place of any of that name."""
    if not config.extra_root_fs_dir:
        return config
    directory = Path(config.extra_root_fs_dir).expanduser().absolute()
    files = (Path(folder, name) for folder, _, names in os.walk(directory) for name in names)
    found = {
        tar.stem: str(tar)
        for tar in sorted(files)
        if tar.suffix.lower() == ".tar" and tar.stem.strip() and ":" not in tar.stem
    }
    stacks = tuple(map(":".join, (config.stacks | found).items()))
    return replace(config, extra_root_fs_dir=str(directory), preloaded_root_fs=stacks)


def stack_versions(config: Config) -> dict[str, str]:
    """The version of each stack that is an uncompressed tar with an `/etc/stack-version`."""
    found = ((stack, _version(source)) for stack, source in config.stacks.items())
    return {stack: version for stack, version in found if version}


def _version(source: str) -> str:
    with suppress(OSError, tarfile.TarError), tarfile.open(source, "r:") as tar:
        for member in tar:
            is_it = member.isfile() and member.name.lstrip("./") == _VERSION_FILE
            if is_it and (file := tar.extractfile(member)):
                return file.read(_MAX_VERSION_BYTES).decode(errors="replace").strip()
    return ""
