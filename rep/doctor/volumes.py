"""Checks the volume drivers, and the host paths that workloads may mount."""

import asyncio
import os
from collections.abc import Iterator

from rep.cell.drivers import driver_paths, drivers_on_disk
from rep.doctor.finding import Finding
from rep.model.config import Config


def check_volumes(config: Config) -> Iterator[Finding]:
    """Activates each driver, which mounts nothing."""
    if config.backend == "sim":
        yield Finding("skip", "the sim backend mounts nothing")
        return
    found = asyncio.run(drivers_on_disk(driver_paths(config)))
    for name, why in sorted(found.problems.items()):
        fix = "Start it, or remove its file. Until then the cell does not offer it."
        yield Finding("fail", f"volume driver {name}: {why}", fix)
    names = ", ".join(sorted(found.drivers))
    if names and config.backend == "process":
        detail = f"the process backend has no volumes, so it does not offer {names}"
        yield Finding("warn", detail, "Use the docker backend.")
    elif names:
        yield Finding("ok", f"volume drivers: {names}")
    elif not found.problems:
        yield Finding("skip", "there is no volume driver in volman_driver_paths")
    for path in config.allowed_host_paths:
        if not os.access(path, os.F_OK):
            yield Finding(
                "warn", f"allowed_host_paths: {path} does not exist", "Create or drop it."
            )
