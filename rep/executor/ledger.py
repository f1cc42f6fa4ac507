"""Who holds the cell's memory, disk and slots. Actual usage plays no part."""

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
        self.available = total
        """What is free. Never negative, though a cell that restarts smaller may be overfull."""
        self._free = (total.memory_mb, total.disk_mb, total.containers)
        self._held: dict[str, tuple[int, int]] = {}

    def reserve(self, guid: str, *, memory_mb: int, disk_mb: int) -> None:
        """Takes resources if they are free. Raises an `ExecutorError` that says why not."""
        if memory_mb < 0 or disk_mb < 0:
            raise ExecutorError("sizes must not be negative")
        if guid in self._held:
            raise GuidNotAvailableError
        free = self.available
        if memory_mb > free.memory_mb:
            raise InsufficientResourcesError(shortfall("memory", memory_mb, free.memory_mb))
        if disk_mb > free.disk_mb:
            raise InsufficientResourcesError(shortfall("disk", disk_mb, free.disk_mb))
        if not free.containers:
            raise InsufficientResourcesError(f"all {self.total.containers} slots are taken")
        self.take(guid, memory_mb=memory_mb, disk_mb=disk_mb)

    def take(self, guid: str, *, memory_mb: int, disk_mb: int) -> None:
        """Takes resources whether or not they are free, as for a restored container."""
        self._held[guid] = (memory_mb, disk_mb)
        self._add(-memory_mb, -disk_mb, -1)

    def release(self, guid: str) -> None:
        self._add(*self._held.pop(guid), 1)

    def _add(self, memory_mb: int, disk_mb: int, slots: int) -> None:
        free = self._free
        self._free = free = (free[0] + memory_mb, free[1] + disk_mb, free[2] + slots)
        self.available = Resources(max(0, free[0]), max(0, free[1]), max(0, free[2]))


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
