"""The command line, from a new process to its exit, beside the `docker` command."""

import json
import os
import resource
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.support.figure import Figure, UnavailableError
from rep.web.client import Client
from tests.support.engine import docker, engine_problem

ROUNDS = 11

_Command = tuple[str, ...]
REP = (sys.executable, "-m", "rep")
_BARE_CLICK = (sys.executable, "-c", "import click; click.Command('x').main(['--help'])")
_LIBRARIES = (sys.executable, "-c", "import click, http.client, msgspec, os; os._exit(0)")


def figures() -> Iterator[Figure]:
    with as_installed():
        yield from _listings()
        yield from _tasks()


@contextmanager
def as_installed() -> Iterator[None]:
    """An installed package has its bytecode, even where a checkout may not write any."""
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as cache, patch.dict(os.environ):
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.pop("REP_API", None)
        os.environ["PYTHONPYCACHEPREFIX"] = cache
        if toolbox := os.environ.get("TOOLBOX"):
            os.environ["REP_TOOLBOX_IMAGE"] = toolbox
        yield


def _listings() -> Iterator[Figure]:
    ours, theirs = _cpu_medians_ms((*REP, "--help"), _BARE_CLICK)
    yield Figure("`rep --help`, CPU time", ours, "ms", at_most=150)
    yield Figure("The same", ours, "ms", "an empty click command", theirs)

    with cluster("--backend", "sim", "--cells", "1000") as api:
        listing = (*REP, "cells", "--api", api)
        ours, theirs = _cpu_medians_ms(listing, (*listing, "--limit", "1", "--json"))
        yield Figure("`rep cells`, 1,000 rows, CPU time", ours, "ms", "one row", theirs, at_most=2)


def _tasks() -> Iterator[Figure]:
    if problem := engine_problem():
        raise UnavailableError(problem)
    with cluster("--backend", "docker") as api:
        ours, removed, theirs, libraries = _task_medians_ms(api)
        baseline = "`docker run --rm`"
        yield Figure("`rep run -- true` on Docker", ours, "ms", baseline, theirs, at_most=1)
        yield Figure("The same, until its container is removed", removed, "ms", baseline, theirs)
        work = "Python, importing only click, msgspec and `http.client`"
        yield Figure(work, libraries, "ms", baseline, theirs)

        _wall_ms((*REP, "run", "--api", api, "--instances", "1", "--", "sleep", "3600"))
        network = docker("network", "create", f"rep-benchmark-{secrets.token_hex(4)}")
        try:
            ours, _, theirs, _ = _task_medians_ms(api, "--network", network)
        finally:
            docker("network", "rm", network)
        work = "`rep run -- true` in a cluster that has an LRP"
        yield Figure(work, ours, "ms", "`docker run --rm --network`", theirs, at_most=1)


def _task_medians_ms(api: str, *docker_flags: str) -> list[float]:
    """Times `rep run` to its exit and to its container's end, `docker run`, and `_LIBRARIES`."""
    stack = docker("images", "--quiet", "--filter", "reference=rep-stack:builtin-*").split()[0]
    limits = ("--memory", "256m", "--pids-limit", "4096")

    def one_round() -> tuple[float, ...]:
        name, start = f"true-{secrets.token_hex(4)}", time.perf_counter()
        ours = _wall_ms((*REP, "run", "--api", api, "--name", name, "--", "true"))
        Client(api).send("GET", "output", name, follow=True)  # The baseline gets an idle engine.
        removed = (time.perf_counter() - start) * 1000
        theirs = _wall_ms(("docker", "run", "--rm", *limits, *docker_flags, stack, "true"))
        return ours, removed, theirs, _wall_ms(_LIBRARIES)

    rounds = [one_round() for _ in range(ROUNDS + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def _cpu_medians_ms(*commands: _Command) -> list[float]:
    """In turns, so that a busy moment hits both. The first round only warms the caches."""
    rounds = [[_cpu_ms(command) for command in commands] for _ in range(ROUNDS + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def _cpu_ms(command: _Command) -> float:
    """For a command that waits for nothing, this is its wall time on an idle machine."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def _wall_ms(command: _Command) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return (time.perf_counter() - start) * 1000


@contextmanager
def cluster(*flags: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        ready, state = Path(directory, "ready.json"), ("--state-dir", f"{directory}/state")
        up = (*REP, "up", "-d", "--listen", "127.0.0.1:0", "--ready-file", str(ready), *state)
        subprocess.run((*up, *flags), check=True, stdout=subprocess.DEVNULL)
        try:
            yield json.loads(ready.read_text())["api_url"]
        finally:
            subprocess.run((*REP, "down", *state), stdout=subprocess.DEVNULL)
