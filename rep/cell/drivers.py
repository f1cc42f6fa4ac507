"""Looks for volume drivers. rep cannot use one, so it names each that it finds."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rep.lager.logger import Logger
from rep.lager.vocabulary import Trait
from rep.model.config import Config

FindDrivers = Callable[[Sequence[str]], Awaitable[set[str]]]

_INTERVAL_S = 30
_SCAN_TIMEOUT_S = 10
_SUFFIXES = (".sock", ".spec", ".json")


class VolumeDrivers:
    """Watches `volman_driver_paths`, and logs each new driver there as unsupported."""

    def __init__(self, find: FindDrivers, config: Config, logger: Logger) -> None:
        self._find = find
        self._paths = [path for path in config.volman_driver_paths.split(":") if path]
        self._logger = logger
        self._found: set[str] = set()

    def usable(self, logger: Logger) -> tuple[str, ...]:
        """The names that the cell offers to auctioneers: none, as it can mount no volume."""
        with logger.session("list-drivers").span("start", "end"):
            return ()

    async def run(self) -> None:
        with self._logger.span("start", "end"):
            self._logger.info("running-discovery")
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SCAN_TIMEOUT_S):
                        await self._discover(self._logger.session("discover"))
                await asyncio.sleep(_INTERVAL_S)
                self._logger.info("running-re-discovery")

    def purge_mounts(self, logger: Logger) -> None:
        """Unmounts the volumes of an earlier run: none, for the same reason."""
        with logger.span("start", "end"):
            pass

    def log_stop(self, signal_name: str) -> None:
        self._logger.info("signalled", {"signal": signal_name})
        self._logger.info("end-after-signal")

    async def _discover(self, logger: Logger) -> None:
        if logger.has(Trait.DRIVER_PATHS_AS_DATA):
            logger.info("discovering-drivers", {"driver-paths": self._paths})
        else:
            logger.info(f"Discovering drivers in [{' '.join(self._paths)}]")
        found = await self._find(self._paths)
        for name in sorted(found - self._found):
            logger.error("unsupported-feature", data={"feature": f"volume driver {name}"})
        self._found = found


async def drivers_on_disk(paths: Sequence[str]) -> set[str]:
    return await asyncio.to_thread(_scan, paths)


async def no_drivers(_paths: Sequence[str]) -> set[str]:
    """Finds none, for a simulation, which has no disk."""
    return set()


def _scan(paths: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        with suppress(OSError, ValueError):  # On most machines there is no such directory.
            found |= {entry.stem for entry in Path(path).iterdir() if entry.suffix in _SUFFIXES}
    return found
