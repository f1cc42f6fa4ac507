"""The command line, from a new process to its exit, beside the `docker` command."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from benchmarks.support.figure import Figure, UnavailableError

ROUNDS = 11

_Command = tuple[str, ...]
_REP = (sys.executable, "-m", "rep")
_BARE_CLICK = (sys.executable, "-c", "import click; click.Command('x').main(['--help'])")


def figures() -> Iterator[Figure]:
    # An installed package has its bytecode, even where a checkout may not write any.
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as cache, patch.dict(os.environ):
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.pop("REP_API", None)
        os.environ["PYTHONPYCACHEPREFIX"] = cache
        yield from _figures()


def _figures() -> Iterator[Figure]:
    ours, theirs = _medians_ms(_cpu_ms, (*_REP, "--help"), _BARE_CLICK)
    yield Figure("`rep --help`, CPU time", ours, "ms", at_most=150)
    yield Figure("The same", ours, "ms", "an empty click command", theirs)

    with cluster("--backend", "sim", "--cells", "1000") as api:
        listing = (*_REP, "cells", "--api", api)
        ours, theirs = _medians_ms(_cpu_ms, listing, (*listing, "--limit", "1", "--json"))
        yield Figure("`rep cells`, 1,000 rows, CPU time", ours, "ms", "one row", theirs, at_most=2)

    if (
        not shutil.which("docker")
        or subprocess.run(["docker", "ps"], capture_output=True).returncode
    ):
        raise UnavailableError("`rep run` needs a Docker engine")
    with cluster("--backend", "docker") as api:
        images = ("docker", "images", "--quiet", "--filter", "reference=rep-stack:builtin-*")
        stack = subprocess.check_output(images, text=True).split()[0]
        limits = ("--memory", "256m", "--pids-limit", "4096")
        ours, theirs = _medians_ms(
            _wall_ms,
            (*_REP, "run", "--api", api, "--", "true"),
            ("docker", "run", "--rm", *limits, stack, "true"),
        )
        yield Figure("`rep run -- true` on Docker, wall time", ours, "ms", at_most=1500)
        yield Figure("The same", ours, "ms", "`docker run --rm`", theirs)


def _medians_ms(measure: Callable[[_Command], float], *commands: _Command) -> list[float]:
    """In turns, so that a busy moment hits both. The first round only warms the caches."""
    rounds = [[measure(command) for command in commands] for _ in range(ROUNDS + 1)]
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
        up = (*_REP, "up", "-d", "--listen", "127.0.0.1:0", "--ready-file", str(ready), *state)
        subprocess.run((*up, *flags), check=True, stdout=subprocess.DEVNULL)
        try:
            yield json.loads(ready.read_text())["api_url"]
        finally:
            subprocess.run((*_REP, "down", *state), stdout=subprocess.DEVNULL)
