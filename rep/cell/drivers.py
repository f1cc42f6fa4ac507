"""Looks for volume drivers. rep cannot use one, so it names each that it finds."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rep.lager.logger import Logger

FindDrivers = Callable[[Sequence[str]], Awaitable[set[str]]]

_INTERVAL_S = 30
_SCAN_TIMEOUT_S = 10
_SUFFIXES = (".sock", ".spec", ".json")


async def sync_drivers(find: FindDrivers, *, paths: Sequence[str], logger: Logger) -> None:
    known: set[str] = set()
    with logger.span("start", "end"):
        while True:
            discovery = logger.session("discover")
            discovery.info(f"Discovering drivers in [{' '.join(paths)}]")
            with suppress(TimeoutError):
                async with asyncio.timeout(_SCAN_TIMEOUT_S):
                    found = await find(paths)
                for name in sorted(found - known):
                    discovery.error(
                        "unsupported-feature", data={"feature": f"volume driver {name}"}
                    )
                known = found
            await asyncio.sleep(_INTERVAL_S)


async def drivers_on_disk(paths: Sequence[str]) -> set[str]:
    return await asyncio.to_thread(_scan, paths)


async def no_drivers(_paths: Sequence[str]) -> set[str]:
    """For a simulation, which has no disk."""
    return set()


def _scan(paths: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        with suppress(OSError, ValueError):  # On most machines there is no such directory.
            found |= {entry.stem for entry in Path(path).iterdir() if entry.suffix in _SUFFIXES}
    return found
