"""Who holds the cell's memory, disk and slots. Actual usage plays no part."""

from functools import lru_cache

from rep.backends.protocol import Capacity
from rep.executor.errors import ExecutorError, GuidNotAvailableError, InsufficientResourcesError
from rep.model.auction import Resources
from rep.model.config import Config

MB = 2**20
_MAX_MB = 2**31 - 1


class Ledger:
    """Counts what each container has reserved, and what is left."""

    def __init__(self, total: Resources) -> None:
        self.total = total
        self._available: Resources | None = total
        self._free = (total.memory_mb, total.disk_mb, total.containers)
        self._held: dict[str, tuple[int, int]] = {}

    @property
    def available(self) -> Resources:
        """What is free. Never negative, though a cell that restarts smaller may be overfull."""
        if self._available is None:
            memory_mb, disk_mb, slots = self._free
            self._available = Resources(max(0, memory_mb), max(0, disk_mb), max(0, slots))
        return self._available

    def reserve(self, guid: str, *, memory_mb: int, disk_mb: int) -> None:
        """Takes resources if they are free. Raises an `ExecutorError` that says why not."""
        if memory_mb < 0 or disk_mb < 0:
            raise ExecutorError("sizes must not be negative")
        if guid in self._held:
            raise GuidNotAvailableError
        free_memory_mb, free_disk_mb, free_slots = self._free
        if memory_mb and memory_mb > free_memory_mb:
            raise InsufficientResourcesError(shortfall("memory", memory_mb, max(0, free_memory_mb)))
        if disk_mb and disk_mb > free_disk_mb:
            raise InsufficientResourcesError(shortfall("disk", disk_mb, max(0, free_disk_mb)))
        if free_slots <= 0:
            raise InsufficientResourcesError(f"all {self.total.containers} slots are taken")
        self.take(guid, memory_mb=memory_mb, disk_mb=disk_mb)

    def take(self, guid: str, *, memory_mb: int, disk_mb: int) -> None:
        """Takes resources whether or not they are free, as for a restored container."""
        self._held[guid] = _sizes(memory_mb, disk_mb)
        self._add(-memory_mb, -disk_mb, -1)

    def release(self, guid: str) -> None:
        self._add(*self._held.pop(guid), 1)

    def _add(self, memory_mb: int, disk_mb: int, slots: int) -> None:
        free = self._free
        self._free = (free[0] + memory_mb, free[1] + disk_mb, free[2] + slots)
        self._available = None


@lru_cache(maxsize=64)
def _sizes(memory_mb: int, disk_mb: int) -> tuple[int, int]:
    """One pair for all the containers of a size."""
    return memory_mb, disk_mb


def shortfall(resource: str, wanted_mb: int, free_mb: int) -> str:
    return f"needs {wanted_mb} MB of {resource}, and {free_mb} MB is free"


def total_resources(config: Config, runtime: Capacity) -> Resources:
    """The configured sizes, with `"auto"` taken from the runtime."""
    auto_disk_mb = (runtime.disk_bytes - config.max_cache_size_in_bytes) // MB
    auto_disk_mb -= config.auto_disk_capacity_overhead_mb
    memory_mb = runtime.memory_bytes // MB if config.memory_mb == "auto" else int(config.memory_mb)
    disk_mb = auto_disk_mb if config.disk_mb == "auto" else int(config.disk_mb)
    if disk_mb <= 0:
        raise ExecutorError(
            f"auto disk limit must result in a positive number, but the disk has only "
            f"{runtime.disk_bytes // MB} MB: set disk_mb, or lower max_cache_size_in_bytes"
        )
    return Resources(min(memory_mb, _MAX_MB), min(disk_mb, _MAX_MB), config.max_containers)
