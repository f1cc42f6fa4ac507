"""Checks a host path against `allowed_host_paths`."""

import asyncio
import os
import posixpath
import shlex
from collections.abc import Sequence
from pathlib import Path

from rep.base.errors import RepError

_TIMEOUT_S = 10


class HostPathError(RepError):
    """A host path may not be mounted, or does not exist."""


async def allowed_path(written: str, allowed: Sequence[str], *, on_disk: bool) -> Path:
    """Gives the path with its links resolved, or raises `HostPathError`.

    A simulated machine has no disk, and so no links. Without `on_disk` only the text counts.
    """
    if not on_disk:
        return require_inside(Path(posixpath.normpath(written)), written, allowed)
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            return await asyncio.to_thread(_on_disk, written, allowed)
    except TimeoutError:
        raise HostPathError(f"host path {written}: its disk does not answer") from None


def _on_disk(written: str, allowed: Sequence[str]) -> Path:
    # First the refusal, which must not tell whether a forbidden path exists.
    path = require_inside(Path(os.path.realpath(written)), written, allowed)
    try:
        path.stat()
    except OSError as error:
        raise HostPathError(f"host path {written}: {error.strerror}") from error
    return path


def require_inside(path: Path, written: str, allowed: Sequence[str]) -> Path:
    """Gives back a path that has no links in it, or raises `HostPathError`."""
    if any(path.is_relative_to(each) for each in allowed):
        return path
    leads = "" if path == Path(written) else f", which leads to {path},"
    raise HostPathError(
        f"host path {written}{leads} is outside allowed_host_paths. To allow it, "
        f"start the cluster with `rep up --allow-host-path {shlex.quote(str(path))}`"
    )
