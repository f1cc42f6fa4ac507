"""A `rep up` on Docker, for a benchmark to send commands to."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.support.figure import UnavailableError
from tests.support.engine import TOOLBOX, engine_problem

REP = (sys.executable, "-m", "rep")


@dataclass(frozen=True)
class LocalCluster:
    url: str
    directory: Path
    """For the benchmark's own files."""
    env: dict[str, str]
    """The variables that lead `rep` to this cluster."""

    def rep(self, *args: str) -> str:
        """Runs a command, and returns its output."""
        done = subprocess.run(
            [*REP, *args], env=self.env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextmanager
def local_cluster(*options: str) -> Iterator[LocalCluster]:
    if problem := engine_problem():
        raise UnavailableError(problem)
    with tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        env = os.environ | {"REP_STATE_DIR": f"{directory}/state", "REP_TOOLBOX_IMAGE": TOOLBOX}
        env["REP_API"] = url = f"http://{address}"
        cluster = LocalCluster(url, Path(directory), env)
        cluster.rep("up", "-d", "--backend", "docker", "--listen", address, *options)
        try:
            yield cluster
        finally:
            cluster.rep("down")
