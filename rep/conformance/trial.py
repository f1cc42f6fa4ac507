"""What a trial is."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from rep.conformance.play import Play
from rep.conformance.results import Level, Result

Script = Callable[[Play], Awaitable[None]]
Cells = dict[str, Any]
"""A group of cells: the keys of one of `cell_groups`, less those that every trial shares."""


@dataclass(frozen=True, slots=True)
class Trial:
    """One thing that an auctioneer must or should do, with a fleet and a script that test it."""

    name: str
    level: Level
    summary: str
    fleet: tuple[Cells, ...]
    script: Script

    def cell_groups(self) -> list[Cells]:
        """The fleet's settings.

        It has a stack of its own, so that work which an auctioneer has kept from an earlier
        trial takes no room in this one.
        """
        shared = {
            "name": self.name,
            "zone": "z1",
            "memory_mb": 1024,
            "disk_mb": 4096,
            "preloaded_root_fs": [f"{self.name}-fs:builtin"],
            "supported_providers": [],
        }
        return [shared | group for group in self.fleet]

    def unplayed(self, reason: str) -> Result:
        """Its result in a run that has broken down."""
        return Result(
            name=self.name, level=self.level, summary=self.summary, outcome="failed", reason=reason
        )


def trial(level: Level, *fleet: Cells) -> Callable[[Script], Trial]:
    """Makes a trial of a script. Its name and its docstring are what users see."""

    def make(script: Script) -> Trial:
        summary = " ".join((inspect.getdoc(script) or "").split())
        return Trial(script.__name__.replace("_", "-"), level, summary, fleet, script)

    return make
