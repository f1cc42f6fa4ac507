"""Samples what containers use."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace

from rep.backends.docker import reports
from rep.backends.docker.config import VOLUMES_LABEL
from rep.backends.docker.engine import Engine, Json
from rep.backends.docker.execs import execute
from rep.backends.protocol import BackendError, Usage
from rep.base.clock import monotonic_s
from rep.lager.logger import Logger

_CONCURRENT_DISK_WALKS = 4
_CONCURRENT_SAMPLES = 50
"""Many, as older engines answer only on a one-second tick. Not all, as each holds a connection."""

# du fails when a file vanishes under it, and still gives the total.
_MEASURE = '$0 du -skxc "$@" 2>/dev/null; true'


async def sample(
    engine: Engine, listed: Mapping[str, Json], logger: Logger, *, disk: bool = True
) -> dict[str, Usage]:
    """Samples the containers that run. One that the engine does not report on is left out."""
    walks = asyncio.Semaphore(_CONCURRENT_DISK_WALKS)
    running = {handle: each for handle, each in listed.items() if each["State"] == "running"}
    samples: dict[str, Usage] = {}

    async def sample_one(handle: str, container: Json) -> None:
        try:
            async with walks:
                disk_bytes = await _disk_bytes(engine, container) if disk else 0
            params = {"stream": "0", "one-shot": "1"}
            stats = await engine.get(f"/containers/{container['Id']}/stats", params)
        except BackendError as error:
            logger.debug("failed-to-sample", {"handle": handle, "error": str(error)})
        else:
            if usage := reports.usage(stats, disk_bytes=disk_bytes):
                samples[handle] = replace(usage, at_s=monotonic_s())

    async def take_turns() -> None:
        while running:
            await sample_one(*running.popitem())

    async with asyncio.TaskGroup() as group:
        for _ in range(min(len(running), _CONCURRENT_SAMPLES)):
            group.create_task(take_turns())
    return samples


async def _disk_bytes(engine: Engine, container: Json) -> int:
    """The writable layer, and the image's volumes, which the engine does not count."""
    inspected = await engine.get(f"/containers/{container['Id']}/json", {"size": "1"})
    total = max(0, int(inspected.get("SizeRw") or 0))
    if volumes := json.loads(container["Labels"].get(VOLUMES_LABEL, "[]")):
        report = b""

        async def keep(data: bytes) -> None:
            nonlocal report
            report = (report + data)[-100:]

        await execute(engine, container["Id"], _MEASURE, volumes, stdout=keep)
        match report.split():
            case [*_, kilobytes, b"total"] if kilobytes.isdigit():
                total += int(kilobytes) * 1024
    return total
