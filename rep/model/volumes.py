"""Named volumes and host paths: the two volume drivers that are built into the cell.

Each is one of a definition's `volume_mounts`, like a volume of any other driver. Its `volume_id`
is the volume's name, or the path on the host.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import PurePosixPath
from typing import Any

from msgspec import Struct

from rep.model.attachments import VolumeMount, volume_mounts
from rep.model.definitions import Definition
from rep.model.validation import InvalidDefinitionError

NAMED, HOST = "rep-volume", "rep-host"
"""The names of the two drivers."""
NAME_RULE = "up to 100 letters, digits, dots, hyphens or underscores, with a letter or digit first"
ONE_WRITER = "only one instance may write a named volume, unless it has :shared after its path"
MAX_PATH_BYTES = 4095

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
_SHARED = '{"shared":true}'
_RESERVED = PurePosixPath("/.rep")


class Access(Enum):
    """How a container has a named volume."""

    READ = auto()
    WRITE_SHARED = auto()
    WRITE_ALONE = auto()


class Volume(Struct, frozen=True, kw_only=True):
    """A named volume that exists."""

    name: str
    created_at: int
    used_by: tuple[str, ...] = ()
    """The LRPs and unfinished tasks that mount it."""
    engine_name: str = ""
    """What `docker volume` calls it."""


def mount_table(
    driver: str, source: str, target: str, *, writable: bool, shared: bool = False
) -> dict[str, Any]:
    """An item of `volume_mounts`."""
    return {
        "driver": driver,
        "container_dir": target,
        "mode": "rw" if writable else "r",
        "shared": {"volume_id": source, "mount_config": _SHARED if shared else ""},
    }


def source_of(mount: VolumeMount) -> str:
    return mount.shared.volume_id if mount.shared else ""


def target_of(mount: VolumeMount) -> str:
    return posixpath.normpath("/" + mount.container_dir.lstrip("/"))


def options_of(mount: VolumeMount) -> dict[str, Any] | None:
    """The options for the mount's driver. Raises `ValueError`, which does not quote them."""
    with suppress(ValueError, RecursionError):
        options = json.loads((mount.shared and mount.shared.mount_config) or "null")
        if isinstance(options, dict | None):
            return options
    raise ValueError("mount_config is not a JSON object")


def access_of(mount: VolumeMount) -> Access:
    if mount.mode != "rw":
        return Access.READ
    with suppress(ValueError):
        if (options_of(mount) or {}).get("shared") is True:
            return Access.WRITE_SHARED
    return Access.WRITE_ALONE


def is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def why_invalid(mount: VolumeMount) -> str:
    """What is wrong with a named volume or a host path, if anything."""
    source, target = source_of(mount), PurePosixPath(target_of(mount))
    if mount.driver == NAMED and not is_name(source):
        return f'"{source[:120]}" cannot name a volume; use {NAME_RULE}'
    if mount.driver == HOST and not _is_path(source):
        return f'"{source[:300]}" is not an absolute path on the host'
    if not _is_path(mount.container_dir):
        return f'"{mount.container_dir[:300]}" is not an absolute path in the container'
    if target == target.parent or target.is_relative_to(_RESERVED):
        return f"nothing can be mounted at {target}"
    return ""


def own_mounts(definition: Definition) -> Iterator[VolumeMount]:
    """Yields a definition's named volumes and host paths."""
    with suppress(InvalidDefinitionError):  # A BBS may have stored it unchecked.
        yield from (each for each in volume_mounts(definition) if each.driver in (NAMED, HOST))


def writes_alone(definition: Definition) -> bool:
    """Whether it writes a named volume that it does not share, so that two cannot run at once."""
    return bool(definition.volume_mounts) and any(map(is_unshared, own_mounts(definition)))


def is_unshared(mount: VolumeMount) -> bool:
    return mount.driver == NAMED and access_of(mount) is Access.WRITE_ALONE


def written(definition: Definition) -> list[str]:
    """Its named volumes and host paths as a workload file has them, such as `data:/db:ro`."""
    endings = {Access.READ: ":ro", Access.WRITE_SHARED: ":shared", Access.WRITE_ALONE: ""}
    return [
        f"{source_of(mount)}:{mount.container_dir}{endings[access_of(mount)]}"
        for mount in own_mounts(definition)
    ]


def _is_path(text: str) -> bool:
    return text.startswith("/") and "\0" not in text and len(text.encode()) <= MAX_PATH_BYTES
