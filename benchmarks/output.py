"""Output through `rep run` on Docker, beside `docker logs -f`.

Each side is timed from its first command until 100 MB, in lines of 100 bytes, are in a file.
"""

import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support.figure import Figure
from benchmarks.support.local_cluster import REP, local_cluster
from tests.support.engine import docker, ensure_image

ROUNDS = 3
SIZE_BYTES = 100_000_000

_WRITE = f"yes $(printf %099d 0) | head -c {SIZE_BYTES}"


def figures() -> Iterator[Figure]:
    with local_cluster() as cluster:
        image, out = ensure_image("rep-benchmark/output:v1"), cluster.directory / "out"
        run = [*REP, "run", "--memory", "64M", "--", _WRITE]
        rounds = [
            (_seconds(run, out, cluster.env), _docker_seconds(image, out)) for _ in range(ROUNDS)
        ]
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
