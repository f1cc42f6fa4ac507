"""Load on an HTTP server. It comes from curl, because wrk and hey cannot show a certificate."""

import asyncio
import tempfile
import time
from statistics import quantiles
from typing import NamedTuple

from tests.diego.harness.certificates import Certificates

_REPORT = "%{stderr}%{http_code} %{num_connects} %{time_total}\n"


class Load(NamedTuple):
    per_second: float
    p99_ms: float
    """Of the requests that found their connection open."""


async def load(url: str, *, connections: int, requests: int, identity: Certificates) -> Load:
    """A closed loop of GETs on kept HTTP/1.1 connections."""
    command = ["curl", "--disable", "--no-progress-meter", "--http1.1", "--noproxy", "*"]
    command += ["--cacert", identity.ca, "--cert", identity.cert, "--key", identity.key]
    if connections > 1:
        command += ["--parallel", "--parallel-immediate", "--parallel-max", str(connections)]
    command += ["--max-time", "30", "--write-out", _REPORT, f"{url}#[1-{requests}]"]
    with tempfile.TemporaryFile("w+") as report:
        started = time.perf_counter()
        curl = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.DEVNULL, stderr=report
        )
        await curl.wait()
        seconds = time.perf_counter() - started
        report.seek(0)
        replies = [line.split() for line in report]
    if failed := [reply for reply in replies if reply[0] != "200"]:
        raise SystemExit(f"{url}: {' '.join(failed[0])}")
    times = [float(total) for _, connects, total in replies if connects == "0"]
    return Load(len(replies) / seconds, 1000 * quantiles(times, n=100)[-1])
