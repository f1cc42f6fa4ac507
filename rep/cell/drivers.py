"""Keeps the cell's list of volume drivers up to date, from `volman_driver_paths`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rep.backends.protocol import Capability
from rep.executor.executor import Executor
from rep.executor.volumes.protocol import DriverError, FindDrivers, Found
from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait
from rep.model.config import DRIVER_PATHS, Config

_INTERVAL_S = 30
_SCAN_TIMEOUT_S = 10
_SUFFIXES = (".json", ".spec", ".sock")
"""In the order in which one driver's files are tried."""


class VolumeDrivers:
    """Looks for drivers at the cell's start, and then every half minute."""

    def __init__(
        self, find: FindDrivers, executor: Executor, config: Config, logger: Logger
    ) -> None:
        self._find = find
        self._volumes = executor.volumes
        self._can_mount = Capability.VOLUMES in executor.runtime.backend.capabilities
        self._config = config
        self._paths = driver_paths(config)
        self._logger = logger
        self._found = Found()
        self._logged: dict[str, str] = {}

    def usable(self, logger: Logger) -> tuple[str, ...]:
        """The names that the cell offers to auctioneers."""
        with logger.session("list-drivers").span("start", "end"):
            return (*sorted(self._volumes.drivers.active), *self._volumes.built_in)

    async def prepare(self) -> None:
        """Finds the drivers before the cell starts, as the containers that it adopts need them."""
        if self._find is not no_drivers:
            await self._look()

    async def run(self) -> None:
        with self._logger.span("start", "end"):
            self._logger.info("running-discovery")
            while True:
                await self._discover(self._logger.session("discover"))
                await asyncio.sleep(_INTERVAL_S)
                self._logger.info("running-re-discovery")

    async def purge_mounts(self, logger: Logger) -> None:
        """Unmounts the volumes that an earlier run has left, if no other cell uses the drivers.

        A cluster's cells share theirs, and those in the usual place may be a stock cell's.
        """
        config = self._config
        are_ours = config.bbs_address or config.volman_driver_paths != DRIVER_PATHS
        with logger.span("start", "end"):
            if are_ours and not self._volumes.in_cluster:
                await self._volumes.drivers.purge(logger)

    def log_stop(self, signal_name: str) -> None:
        self._logger.info("signalled", {"signal": signal_name})
        self._logger.info("end-after-signal")

    async def _look(self) -> None:
        """Looks for drivers once. If a disk hangs, those of the last look stay."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SCAN_TIMEOUT_S):
                self._found = await self._find(self._paths)
        if self._can_mount:
            self._volumes.drivers.activate(self._found.drivers)

    async def _discover(self, logger: Logger) -> None:
        if logger.has(Trait.DRIVER_PATHS_AS_DATA):
            logger.info("discovering-drivers", {"driver-paths": self._paths})
        else:
            logger.info(f"Discovering drivers in [{' '.join(self._paths)}]")
        await self._look()
        self._report(logger)

    def _report(self, logger: Logger) -> None:
        """Names each driver that cannot be used, once."""
        unusable = self._found.problems
        if not self._can_mount:
            unusable = dict.fromkeys((*self._found.drivers, *unusable), "")
        for name, why in sorted(unusable.items() - self._logged.items()):
            if not self._can_mount:
                logger.error("unsupported-feature", data={"feature": f"volume driver {name}"})
            else:
                logger.error("existing-driver-unreachable", DriverError(why), {"spec-name": name})
        self._logged = unusable


def driver_paths(config: Config) -> list[str]:
    return [path for path in config.volman_driver_paths.split(":") if path]


async def drivers_on_disk(paths: Sequence[str]) -> Found:
    if not (files := await asyncio.to_thread(_files, paths)):
        return Found()
    from rep.executor.volumes.discovery import activate  # Most cells never need it.

    return await activate(files)


async def no_drivers(_paths: Sequence[str]) -> Found:
    """Finds none, for a simulation, which has no disk."""
    return Found()


def _files(paths: Sequence[str]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        with suppress(OSError, ValueError):  # On most machines there is no such directory.
            entries = sorted(Path(path).absolute().iterdir())
            found += (each for suffix in _SUFFIXES for each in entries if each.suffix == suffix)
    return found
