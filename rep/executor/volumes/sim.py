"""A simulated volume driver."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rep.executor.volumes.protocol import DriverError, Found

_ROOT = Path("/var/vcap/data/volumes")


@dataclass(slots=True)
class SimDriver:
    """Counts mounts, and makes none."""

    name: str
    installed: bool = True
    unique_volume_ids: bool = False
    failing: set[str] = field(default_factory=set)
    """The calls that fail just now: `find`, `mount`, `unmount` or `mounted`."""
    counts: Counter[str] = field(default_factory=Counter)

    async def find(self, _paths: Sequence[str]) -> Found:
        """The `FindDrivers` of a machine that has this driver alone."""
        if not self.installed:
            return Found()
        if "find" in self.failing:
            return Found(problems={self.name: "connection refused"})
        return Found({self.name: self})

    async def mount(self, name: str, options: Mapping[str, Any] | None) -> Path:
        self._answer("mount")
        self.counts[name] += 1
        return _ROOT / self.name / name

    async def unmount(self, name: str) -> None:
        self._answer("unmount")
        if not self.counts[name]:
            raise DriverError(f"Volume '{name}' not found")
        self.counts -= Counter([name])

    async def mounted(self) -> list[str]:
        self._answer("mounted")
        return list(self.counts)

    def _answer(self, call: str) -> None:
        if call in self.failing:
            raise DriverError("simulated failure")
