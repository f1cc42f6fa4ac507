"""Evacuates a cell whose disk has become read-only, as Linux makes one that has failed."""

import asyncio
import os
from collections.abc import Awaitable, Callable

from rep.base.clock import ticks
from rep.lager.logger import Logger
from rep.model.config import Config

_TIMEOUT_S = 30


async def _mount_flags(path: str) -> int:
    return (await asyncio.to_thread(os.statvfs, path)).f_flag


class DiskCheck:
    """Watches `disk_health_check_paths`."""

    def __init__(
        self, config: Config, mount_flags: Callable[[str], Awaitable[int]] = _mount_flags
    ) -> None:
        self.problem = ""
        """Why it began an evacuation, if it has."""
        self._config = config
        self._mount_flags = mount_flags

    async def run(self, evacuate: Callable[[], None], root: Logger) -> None:
        # A logger of its own, so that it takes none of the root's session numbers.
        logger = root.with_data({}).session("disk-check").session("run")
        failures = dict.fromkeys(self._config.disk_health_check_paths, 0)
        async for _ in ticks(self._config.disk_health_check_interval):
            for path in list(failures):
                try:
                    why = await self._check(path, logger)
                except (FileNotFoundError, PermissionError) as error:  # A mistake, not a fault.
                    logger.error("not-checking-path", error, {"path": path})
                    del failures[path]
                    continue
                failures[path] = failures[path] + 1 if why else 0
                if failures[path] >= self._config.disk_health_check_failure_threshold:
                    self.problem = f"the cell evacuated, because {path} {why}"
                    logger.info("triggering-evacuation", {"path": path})
                    evacuate()
                    return

    async def _check(self, path: str, logger: Logger) -> str:
        """Says what is wrong with a path's disk. Empty if nothing is."""
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                flags = await self._mount_flags(path)
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:
            logger.error("failed-to-check-path", error, {"path": path})
            return f"cannot be read: {error.strerror or 'its disk does not answer'}"
        if flags & os.ST_RDONLY:
            logger.error("path-read-only", data={"path": path})
            return "is read-only"
        return ""
