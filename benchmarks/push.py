"""A second `rep push` of a small app, until the new version serves."""

import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cli import cluster
from benchmarks.support.figure import Figure, UnavailableError
from tests.cli.terminal import REP, Terminal
from tests.support.engine import engine_problem
from tests.support.stack import STACK_TAR, stack_image

ROUNDS = 5

_EXAMPLE = Path(__file__).parents[1] / "config/cf-app"
_ALLOWANCE_S = 3


def figures() -> Iterator[Figure]:
    if problem := engine_problem() or ("" if STACK_TAR else "it needs STACK_TAR"):
        raise UnavailableError(problem)
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as name:
        source = Path(shutil.copytree(_EXAMPLE, Path(name, "source")))
        with cluster("--backend", "docker") as url:
            rep = Terminal(url)
            push = (*REP, "push", "notes", "--api", rep.url, "--stack-image", stack_image())
            push += ("--no-manifest", "-p", "app", "-b", "./buildpack", "-m", "64M")
            subprocess.run(push, cwd=source, check=True, capture_output=True)
            rounds = [
                (*_push_s(rep, push, source, f"Note {n}"), _scripts_s(source))
                for n in range(ROUNDS)
            ]
    serves_s, exits_s, scripts_s = map(statistics.median, zip(*rounds, strict=True))
    allowed = "twice its buildpack's scripts, plus 3 s", 2 * scripts_s + _ALLOWANCE_S
    yield Figure("A second push, until the new page is served", serves_s, "s", *allowed, at_most=1)
    yield Figure("The same, until `rep push` exits", exits_s, "s")


def _push_s(rep: Terminal, push: tuple[str, ...], source: Path, text: str) -> tuple[float, float]:
    """Changes the app and pushes it. Returns the time until it serves, and until the exit."""
    (source / "app/index.txt").write_text(text)
    began_s = time.perf_counter()
    with subprocess.Popen(push, cwd=source, stdout=subprocess.DEVNULL) as process:
        while text not in rep.page("notes"):
            if process.poll():
                raise UnavailableError("the push failed")
            time.sleep(0.025)
        serves_s = time.perf_counter() - began_s
    return serves_s, time.perf_counter() - began_s


def _scripts_s(source: Path) -> float:
    """How long the buildpack's scripts take by themselves, on this machine."""
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as name:
        build = shutil.copytree(source / "app", f"{name}/app")
        for directory in ("cache", "deps/0", "profile"):
            Path(name, directory).mkdir(parents=True)
        places = (build, f"{name}/cache", f"{name}/deps", "0", f"{name}/profile")
        began_s = time.perf_counter()
        for script, count in (("supply", 4), ("finalize", 5), ("release", 1)):
            command = (source / "buildpack/bin" / script, *places[:count])
            subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - began_s
