"""`rep up`, from a new process to its ready file, beside an empty aiohttp server."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.support.figure import Figure, UnavailableError
from tests.support.engine import engine_problem

ROUNDS = 5

_BASELINE = "an empty aiohttp server"
_EMPTY_SERVER = """
import pathlib, sys
from aiohttp import web
ready = pathlib.Path(sys.argv[1], "ready")
web.run_app(web.Application(), host="127.0.0.1", port=0, print=ready.write_text)
"""


class _Start(NamedTuple):
    wall_s: float
    cpu_s: float
    rss_mb: float


def figures() -> Iterator[Figure]:
    for backend in ("sim", "process", "docker"):
        if backend == "docker" and (problem := engine_problem()):
            raise UnavailableError(problem)
        # In turns, so that a busy moment hits both. The first round only warms the caches.
        rounds = [(_start(backend), _start(None)) for _ in range(ROUNDS + 1)][1:]
        ours, empty = (
            _Start(*map(statistics.median, zip(*starts, strict=True)))
            for starts in zip(*rounds, strict=True)
        )
        yield Figure(f"Three `{backend}` cells, to ready", ours.wall_s, "s", at_most=2)
        yield Figure("The same", ours.wall_s, "s", _BASELINE, empty.wall_s)
        yield Figure(f"`{backend}`: CPU time", ours.cpu_s, "s", _BASELINE, empty.cpu_s)
        yield Figure(f"`{backend}`: memory", ours.rss_mb, "MB", at_most=120)
        yield Figure("The same", ours.rss_mb, "MB", _BASELINE, empty.rss_mb)


def _start(backend: str | None) -> _Start:
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        ready = Path(directory, "ready")
        arguments = ["-c", _EMPTY_SERVER, directory]
        if backend:
            arguments = ["-m", "rep", "up", "--backend", backend, "--listen", "127.0.0.1:0"]
            arguments += ["--state-dir", f"{directory}/state", "--ready-file", str(ready)]
        began_s = time.perf_counter()
        with psutil.Popen(
            [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            try:
                while not ready.exists():
                    if process.poll() is not None:
                        raise UnavailableError(process.stderr.read().decode())
                    time.sleep(0.005)
                wall_s = time.perf_counter() - began_s
                family = [process, *process.children(recursive=True)]
                rss_bytes = sum(each.memory_info().rss for each in family)
                return _Start(wall_s, sum(process.cpu_times()[:2]), rss_bytes / 1e6)
            finally:
                if process.poll() is None:
                    process.terminate()
