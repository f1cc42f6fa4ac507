"""Checks a workload's `build` key, and says exactly what to build."""

import re
from dataclasses import dataclass
from pathlib import Path

from rep.workloads.errors import BadKeyError, blaming
from rep.workloads.transfers import local_path
from rep.workloads.workload import Build, Workload

_REMOTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://|git@")


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    """The inputs of one build. Workloads with equal recipes share the build."""

    context: Path
    dockerfile: Path
    args: tuple[str, ...]
    """Each is `NAME=value`, or a bare name, for which the builder takes the caller's value."""
    target: str
    platform: str


def recipe_of(workload: Workload) -> Recipe | None:
    """What a workload builds, if anything. Raises `BadKeyError`."""
    if (build := workload.short.build) is None:
        return None
    if isinstance(build, str):
        build = Build(context=build)
    if is_remote(build.context):
        raise BadKeyError("build", "must be a directory here, not a URL; clone it first")
    args = build.args
    if isinstance(args, dict):
        args = [f"{name}={value}" for name, value in args.items()]
    if any(not arg.partition("=")[0] or "\0" in arg for arg in args):
        raise BadKeyError("build.args", "each needs a name and plain text, as in VERSION=1.2")
    if build.target and not re.fullmatch(r"[\w.-]+", build.target):
        raise BadKeyError("build.target", "must name a stage of the Dockerfile, as after AS")
    with blaming("build"):
        context = local_path(build.context or ".", workload.base).resolve()
        if not context.is_dir():
            raise ValueError(
                f'"{build.context}" is not a directory; '
                "to name a Dockerfile, write {context: DIR, dockerfile: FILE}"
            )
    with blaming("build.dockerfile"):
        dockerfile = local_path(build.dockerfile or _usual_dockerfile(context), context)
    return Recipe(
        context=context,
        dockerfile=dockerfile,
        args=tuple(args),
        target=build.target,
        platform=workload.short.platform,
    )


def is_remote(context: str) -> bool:
    return _REMOTE.match(context) is not None


def _usual_dockerfile(context: Path) -> str:
    for name in ("Dockerfile", "dockerfile", "Containerfile"):
        if (context / name).exists():
            return name
    raise ValueError(f"there is no Dockerfile in {context}; write one, or name another file")
