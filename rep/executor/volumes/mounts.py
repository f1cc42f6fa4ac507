"""Has drivers mount and unmount volumes, so that each mount is undone at most once.

A driver only counts a volume's mounts, so one unmount too many would take it from another
container. A mount is therefore stored once it is made, and erased before it is undone.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rep.base.clock import monotonic_s
from rep.base.nursery import Nursery
from rep.executor.container import Container
from rep.executor.registry import Registry
from rep.executor.volumes.protocol import Driver, DriverError
from rep.lager.logger import Logger
from rep.output.meter import NO_METER, Meter

NOTE = "volume-mounts"
"""The key of the note that lists a container's mounts, each as DRIVER/VOLUME."""


class DriverMounts:
    """What outside drivers have mounted for one cell's containers."""

    def __init__(self, registry: Registry, logger: Logger, meter: Meter = NO_METER) -> None:
        self.active: Mapping[str, Driver] = {}
        """The drivers that answered at the last look."""
        self._seen: dict[str, Driver] = {}
        """Also those that answered earlier, which are still asked to unmount."""
        self._registry = registry
        self._meter = meter
        self._restored: set[str] = set()
        self._calls = Nursery(on_error=logger.internal_error)
        self._mounting: dict[str, asyncio.Task[None]] = {}

    def activate(self, drivers: Mapping[str, Driver]) -> None:
        self.active = drivers
        self._seen |= drivers

    def restore(self, record: Container) -> None:
        self._restored.update(record.notes.get(NOTE, ()))

    async def close(self) -> None:
        await self._calls.close()

    async def mount(
        self, record: Container, driver_name: str, volume: str, options: Mapping[str, Any] | None
    ) -> Path:
        """Mounts a volume, and adds it to the record's notes. Raises `DriverError`."""
        if (driver := self.active.get(driver_name)) is None:
            self._meter.count("VolmanMountErrors")
            why = f"Plugin '{driver_name}' not found in list of known plugins"
            raise DriverError(why, safe=why)
        if driver.unique_volume_ids:
            volume = "_".join(part.replace("_", "=") for part in (volume, record.guid))
        outcome: Path | DriverError = DriverError("the call was cut short")

        async def call() -> None:
            nonlocal outcome
            try:
                with self._metered("Mount", driver_name):
                    outcome = await driver.mount(volume, options)
            except DriverError as error:
                outcome = error
            else:
                await self._note(record, (*record.notes.get(NOTE, ()), f"{driver_name}/{volume}"))

        # The driver carries on if the container is stopped meanwhile, so the call does too.
        self._mounting[record.guid] = task = self._calls.spawn(call())
        await asyncio.wait([task])
        if isinstance(outcome, DriverError):
            raise outcome
        return outcome

    async def unmount_all(self, record: Container, logger: Logger) -> None:
        """Undoes a container's mounts, last first. A failure is only logged."""
        if task := self._mounting.pop(record.guid, None):
            await asyncio.wait([task])
        while mounts := record.notes.get(NOTE):
            await self._note(record, mounts[:-1])
            driver_name, _, volume = mounts[-1].partition("/")
            try:
                with self._metered("Unmount", driver_name):
                    if driver_name not in self._seen:
                        why = f"Plugin '{driver_name}' not found in list of known plugins"
                        raise DriverError(why)
                    await self._seen[driver_name].unmount(volume)
            except DriverError as error:
                logger.error("failed-to-unmount-volume", error)

    async def purge(self, logger: Logger) -> None:
        """Unmounts what the drivers have mounted, but for the volumes of restored containers."""
        for driver_name, driver in self.active.items():
            try:
                volumes = await driver.mounted()
            except DriverError as error:
                logger.error("failed-listing-volume-mount", error)
                continue
            for volume in volumes:
                try:
                    if f"{driver_name}/{volume}" not in self._restored:
                        await driver.unmount(volume)
                except DriverError as error:
                    logger.error("failed-to-unmount-volume", error, {"volume": volume})

    @contextmanager
    def _metered(self, verb: str, driver_name: str) -> Iterator[None]:
        """Reports how long a call to a driver takes, and counts it if it fails."""
        started_s = monotonic_s()
        try:
            yield
        except DriverError:
            self._meter.count(f"Volman{verb}Errors")
            raise
        finally:
            for name in (f"Volman{verb}Duration", f"Volman{verb}DurationFor{driver_name}"):
                self._meter.duration(name, monotonic_s() - started_s)

    async def _note(self, record: Container, mounts: tuple[str, ...]) -> None:
        record.notes = {**record.notes, NOTE: mounts}
        self._registry.save_notes(record)
        await self._registry.commit()
