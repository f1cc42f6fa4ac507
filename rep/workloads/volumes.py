"""Turns the items of `volumes`, such as `data:/var/lib/db`, into Diego's `volume_mounts`."""

import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from rep.base.errors import did_you_mean
from rep.model import gojson
from rep.model.attachments import VolumeMount
from rep.model.volumes import HOST, NAMED, mount_table, why_invalid
from rep.workloads.errors import BadKeyError, blaming
from rep.workloads.transfers import Table, local_path
from rep.workloads.workload import Workload

_OPTIONS = ("ro", "rw", "shared")


def add_volumes(fields: Table, workload: Workload) -> None:
    for i, text in enumerate(workload.short.volumes):
        with blaming(f"volumes[{i}]"):
            fields.setdefault("volume_mounts", []).append(_mount(text, workload.base))


def has_host_path(workload: Workload) -> bool:
    return any(_mount(text, workload.base)["driver"] == HOST for text in workload.short.volumes)


def mounted_below(workdir: str, workload: Workload) -> Iterator[str]:
    """The paths, from `workdir`, that volumes cover. A copy of `dir` would overwrite their data."""
    top = PurePosixPath(posixpath.normpath(workdir))
    for i, text in enumerate(workload.short.volumes):
        target = PurePosixPath(posixpath.normpath(_mount(text, workload.base)["container_dir"]))
        if top.is_relative_to(target):
            why = f"covers {top}, so `dir` would overwrite what is in it; keep one, or set workdir"
            raise BadKeyError(f"volumes[{i}]", why)
        if target.is_relative_to(top):
            yield str(target.relative_to(top))


def _mount(text: str, base: Path) -> Table:
    parts = [part.strip() for part in text.split(":")]
    if len(parts) not in (2, 3) or not all(parts):
        raise ValueError(
            f'"{text[:300]}" is not SOURCE:PATH or SOURCE:PATH:OPTION, '
            "such as data:/var/lib/db or ./src:/app/src:ro"
        )
    source, target, *rest = parts
    options = {option.strip().lower() for option in rest[0].split(",")} if rest else set()
    if unknown := sorted(options - set(_OPTIONS)):
        hint = did_you_mean(unknown[0], _OPTIONS) or f"; use one of {', '.join(_OPTIONS)}"
        raise ValueError(f'unknown option "{unknown[0][:100]}"{hint}')
    if {"ro", "rw"} <= options:
        raise ValueError("cannot be both ro and rw")
    driver = HOST if source.startswith((".", "/", "~")) else NAMED
    if driver == HOST:
        source = str(local_path(source, base).resolve())
    elif "/" in source or "$" in source:
        example = "nothing is expanded here" if "$" in source else f"write ./{source[:300]}"
        raise ValueError(f"a host path starts with . or / or ~; {example}")
    writable = "ro" not in options
    shared = "shared" in options and writable and driver == NAMED
    table = mount_table(driver, source, target, writable=writable, shared=shared)
    if why := why_invalid(gojson.convert(table, VolumeMount)):
        raise ValueError(why)
    return table
