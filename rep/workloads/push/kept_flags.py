"""The flags that an app keeps from one push to the next, as it does in Cloud Foundry."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rep.model.urls import without_credentials
from rep.workloads.errors import WorkloadError
from rep.workloads.push.app import WEB, App
from rep.workloads.push.attributes import megabytes
from rep.workloads.push.buildpacks import reference

KeptFlags = Mapping[str, tuple[str, ...]]
"""The values of flags, by the attribute that each stands for."""

LETTERS = {
    "buildpacks": "-b",
    "stack": "-s",
    "command": "-c",
    "memory": "-m",
    "disk_quota": "-k",
    "health_check_type": "-u",
}


def kept_form(buildpack: str | Path) -> str:
    """A buildpack as it is kept: a path is absolute, and a URL has no token or password."""
    if isinstance(buildpack, Path):
        return str(buildpack.resolve())
    return buildpack if buildpack.startswith("ssh://git@") else without_credentials(buildpack)


def with_earlier_flags(app: App, earlier: KeptFlags) -> tuple[App, str]:
    """Gives an app the earlier flags for what this push leaves open. Also returns them as typed."""
    flags = {key: values for key, values in earlier.items() if key not in app.given}
    web = app.processes[WEB]
    for key, values in flags.items():
        match key:
            case "buildpacks":
                app = replace(app, buildpacks=tuple(_buildpack(app, each) for each in values))
            case "stack":
                app = replace(app, stack=values[0])
            case "command":
                web = replace(web, command=values[0])
            case "memory":
                web = replace(web, memory_mb=megabytes(values[0]))
            case "disk_quota":
                web = replace(web, disk_mb=megabytes(values[0]))
            case "health_check_type":
                web = replace(web, health=replace(web.health, type=values[0]))
    typed = (f"{LETTERS[key]} {shlex.quote(each)}" for key in flags for each in flags[key])
    # In one order, or else the same flags would make another release.
    kept = dict(sorted((flags | app.flags).items()))
    return replace(app, processes=app.processes | {WEB: web}, flags=kept), " ".join(typed)


def _buildpack(app: App, kept: str) -> str | Path:
    start, remedy = f"an earlier push of {app.name} had -b {kept}", "give -b again, or -b default"
    if "REDACTED" in kept:
        raise WorkloadError(f"{start}, whose credentials are not kept; {remedy}")
    try:
        return reference(kept, Path())
    except ValueError:
        raise WorkloadError(f"{start}, which is gone; {remedy}") from None
