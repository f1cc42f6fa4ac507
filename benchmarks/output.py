"""Output through `rep run` on Docker, beside `docker logs -f`.

Each side is timed from its first command until 100 MB, in lines of 100 bytes, are in a file.
"""

import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support.figure import Figure, UnavailableError
from tests.support.engine import TOOLBOX, docker, engine_problem, ensure_image

ROUNDS = 3
SIZE_BYTES = 100_000_000

_WRITE = f"yes $(printf %099d 0) | head -c {SIZE_BYTES}"


def figures() -> Iterator[Figure]:
    if problem := engine_problem():
        raise UnavailableError(problem)
    image = ensure_image("rep-benchmark/output:v1")
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        out = Path(directory, "out")
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        env = os.environ | {"REP_STATE_DIR": f"{directory}/state", "REP_TOOLBOX_IMAGE": TOOLBOX}
        env["REP_API"] = f"http://{address}"
        rep = [sys.executable, "-m", "rep"]
        up = [*rep, "up", "-d", "--backend", "docker", "--listen", address]
        subprocess.run(up, env=env, check=True, capture_output=True, timeout=120)
        try:
            run = [*rep, "run", "--memory", "64M", "--", _WRITE]
            rounds = [(_seconds(run, out, env), _docker_seconds(image, out)) for _ in range(ROUNDS)]
        finally:
            subprocess.run([*rep, "down"], env=env, check=True, capture_output=True, timeout=120)
    ours_s, theirs_s = map(statistics.median, zip(*rounds, strict=True))
    work = "100 MB of output through `rep run`"
    yield Figure(work, ours_s, "s", "`docker run -d`, `docker logs -f`", theirs_s, at_most=0.5)


def _seconds(command: list[str], out: Path, env: dict[str, str] | None = None) -> float:
    started_s = time.monotonic()
    with out.open("wb") as file:
        subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, stdout=file, check=True, timeout=600
        )
    taken_s = time.monotonic() - started_s
    assert out.stat().st_size == SIZE_BYTES, out.stat().st_size
    return taken_s


def _docker_seconds(image: str, out: Path) -> float:
    started_s = time.monotonic()
    container = docker("run", "-d", "--memory=64m", "--pids-limit=100", image, "sh", "-c", _WRITE)
    try:
        return time.monotonic() - started_s + _seconds(["docker", "logs", "-f", container], out)
    finally:
        docker("rm", "--force", container)
