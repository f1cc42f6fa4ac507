"""Versions: each apply that changes a workload is one, with a number and with what it pins."""

from collections.abc import Iterator
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from rep.model.definitions import DesiredLRP
from rep.model.records import Task

D = TypeVar("D", Task, DesiredLRP)

VersionState = Literal["current", "starting", "waiting", "failed", "serving", "good", "skipped"]


class Pins(Struct, frozen=True):
    """What the names in a definition stood for when it was applied."""

    image_id: str = ""
    urls: dict[str, str] = {}
    """For each download of a blob that can be overwritten, the URL of a copy that cannot."""

    def has_other_image(self, other: "Pins") -> bool:
        """Whether both name an image, and not the same one."""
        return bool(self.image_id and other.image_id and self.image_id != other.image_id)

    def redirected(self, definition: D) -> D:
        """Returns the definition with its downloads turned to the copies."""
        if not self.urls:
            return definition
        fields = msgspec.to_builtins(definition)
        for download in downloads(fields):
            download["from"] = self.urls.get(download["from"], download["from"])
        return msgspec.convert(fields, type(definition))


NO_PINS = Pins()


class VersionTag(Struct, frozen=True, kw_only=True):
    """What is stored beside a definition. One that was never applied is version 1."""

    number: int = 1
    applied_at: int = 0
    rollback_of: int = 0
    changes: tuple[str, ...] = ()
    pins: Pins = NO_PINS


FIRST_VERSION = VersionTag()


class Version(Struct, frozen=True, kw_only=True):
    """A version in a workload's history. It has no value of the definition that may be secret."""

    number: int
    applied_at: int
    """0 if the workload was created in another way."""
    state: VersionState
    """The newest is `waiting`, `starting`, `current` or `failed`.

    An earlier one is `good`, `failed` or `skipped`, or is `serving` in place of the newest.
    """
    reason: str = ""
    """Why it failed."""
    rootfs: str
    image_id: str = ""
    changes: tuple[str, ...] = ()
    """The names of what differs from the version before."""
    rollback_of: int = 0
    """The version that this one went back to, or 0."""


def downloads(fields: Any) -> Iterator[dict[str, Any]]:
    """Yields each download and cached dependency of a definition that is in plain values."""
    if isinstance(fields, dict):
        if isinstance(fields.get("from"), str) and isinstance(fields.get("cache_key"), str):
            yield fields
        fields = tuple(fields.values())
    if isinstance(fields, list | tuple):
        for each in fields:
            yield from downloads(each)
