"""Has `docker compose config` read a project, with its overrides, includes and anchors."""

import json
import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rep.workloads.errors import WorkloadError
from rep.workloads.other_tools import COMPOSE_FILES
from rep.workloads.transfers import Table

_COMMANDS = (("docker", "compose"), ("docker-compose",))
_TIMEOUT_S = 120


@dataclass(frozen=True, slots=True, kw_only=True)
class Project:
    """Two readings of one project. Relative paths in both start at `directory`."""

    directory: Path
    resolved: Table
    """As Compose would run it now. Any text in it may hold the value of a caller's variable."""
    written: Table
    """With each `${VARIABLE}` and `$$` still in place. It holds only the files' own text."""


def read_project(arguments: Sequence[str]) -> Project:
    """Reads Compose files, of which later ones override, or else the files of one directory."""
    paths = [Path(each).absolute() for each in arguments or (".",)]
    if len(paths) == 1 and paths[0].is_dir():
        directory, paths = paths[0].resolve(), []
        # Compose would go on to look in the parents, where relative paths mean something else.
        if not any((directory / name).exists() for name in COMPOSE_FILES):
            raise WorkloadError(f"there is no {COMPOSE_FILES[0]} in {directory}; name a file")
    else:
        directory = paths[0].parent.resolve()
    for argument, path in zip(arguments, paths, strict=False):
        if not path.is_file():
            raise WorkloadError(f"there is no file {argument}")
    program, usage = _find_compose()
    files = [f"--file={path}" for path in paths]
    config = [*program, *files, "config", "--format", "json", "--no-path-resolution"]
    unread = [flag for flag in ["--no-env-resolution"] if flag in usage]
    return Project(
        directory=directory,
        # Its output is a Compose file again, so it doubles each $.
        resolved=_parsed(_output([*config, *unread], directory).replace("$$", "$")),
        written=_parsed(_output([*config, "--no-interpolate", "--no-normalize"], directory)),
    )


def _find_compose() -> tuple[tuple[str, ...], str]:
    """The command that runs Compose, and the help of its `config`."""
    for program in _COMMANDS:
        with suppress(WorkloadError):
            # Releases from before that flag may put the values of `env_file` in any reading.
            if "--variables" in (usage := _output([*program, "config", "--help"], Path())):
                return program, usage
    raise WorkloadError(
        "Compose does the reading, and neither `docker compose` nor `docker-compose` is there "
        "in version 2.26 or newer; install one"
    )


def _output(command: list[str], directory: Path) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=directory,
            env=os.environ | {"PWD": str(directory.absolute())},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except OSError as error:
        raise WorkloadError(f"cannot run {command[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired:
        raise WorkloadError(f"Compose gave no answer in {_TIMEOUT_S} s") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        said = "\n".join(line for line in lines if "level=warning" not in line)
        raise WorkloadError(f"Compose cannot read the project: {said}")
    return done.stdout.decode(errors="replace")


def _parsed(text: str) -> Table:
    try:
        project: Table = json.loads(text)
    except ValueError:
        raise WorkloadError("Compose did not print the JSON that was asked of it") from None
    return project
