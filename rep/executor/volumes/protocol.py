"""What a cell asks of a volume driver: a program beside it that mounts storage, such as NFS."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from rep.base.errors import RepError


class DriverError(RepError):
    """A driver has refused, or cannot be reached. The text may hold a password."""

    def __init__(self, text: str, *, safe: str = "") -> None:
        super().__init__(text)
        self.safe = safe
        """What the workload's owner may be told of it."""


class Driver(Protocol):
    """A driver counts the mounts of each volume. Every failure is a `DriverError`."""

    @property
    def unique_volume_ids(self) -> bool:
        """Whether it wants another name for each container's mount of one volume."""

    async def mount(self, name: str, options: Mapping[str, Any] | None) -> Path:
        """Creates the volume if need be, and mounts it. The path has no links in it."""

    async def unmount(self, name: str) -> None: ...

    async def mounted(self) -> list[str]:
        """The names of the volumes that it has mounted."""


@dataclass(frozen=True, slots=True)
class Found:
    """What one look for drivers has found, by the drivers' names."""

    drivers: dict[str, Driver] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    """Why each of the others cannot be used."""


FindDrivers = Callable[[Sequence[str]], Awaitable[Found]]
"""Takes the directories to look in."""
