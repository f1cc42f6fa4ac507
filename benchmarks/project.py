"""A project of five workloads, with `rep apply` and with `docker compose up --wait`."""

import json
import secrets
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.cli import REP, as_installed, cluster
from benchmarks.support.figure import Figure, UnavailableError
from rep.executor.creation import DEFAULT_MAX_PIDS
from rep.model.config import Config
from tests.support.engine import engine_problem, ensure_image

ROUNDS = 5

_IMAGE = "rep-test/plain:v1"
_DEPENDS_ON = {"db": [], "cache": [], "api": ["db", "cache"], "worker": ["db"], "web": ["api"]}
_SERVE = (
    "trap exit TERM; env | grep ^PAGE= | cut -c6- >/tmp/index.html; httpd -f -p 8080 -h /tmp & wait"
)
_CHECK = ["wget", "-q", "-O", "/dev/null", "http://127.0.0.1:8080/"]
_PAGES = ("first", "changed")


def figures() -> Iterator[Figure]:
    if problem := engine_problem():
        raise UnavailableError(problem)
    compose = _find_compose()
    ensure_image(_IMAGE)
    with as_installed(), tempfile.TemporaryDirectory(prefix="rep-benchmark-") as directory:
        file = Path(directory, "project.json")
        # The first round only warms the caches.
        rounds = [(*_ours(file), *_theirs(file, compose)) for _ in range(ROUNDS + 1)][1:]
    first, change, their_first, their_change = map(statistics.median, zip(*rounds, strict=True))
    baseline = "`docker compose up --wait`"
    yield Figure("Five workloads, the first apply", first, "s", baseline, their_first, at_most=1)
    yield Figure("A change to one, until it serves", change, "s", baseline, their_change, at_most=1)


def _ours(file: Path) -> list[float]:
    """The seconds for each of the pages, in a new cluster."""
    taken_s = []
    with cluster("--backend", "docker") as api:
        for page in _PAGES:
            file.write_text(json.dumps([_workload(name, page) for name in _DEPENDS_ON]))
            taken_s.append(_seconds(*REP, "apply", "--api", api, str(file)))
            assert _page(api) == page
    return taken_s


def _theirs(file: Path, compose: tuple[str, ...]) -> list[float]:
    taken_s = []
    command = (*compose, "-f", str(file), "-p", f"rep-benchmark-{secrets.token_hex(4)}")
    try:
        for page in _PAGES:
            services = {name: _service(name, page) for name in _DEPENDS_ON}
            file.write_text(json.dumps({"services": services}))
            taken_s.append(_seconds(*command, "up", "--wait"))
            address = subprocess.check_output((*command, "port", "web", "8080"), text=True)
            assert _page(f"http://{address.strip()}") == page
    finally:
        subprocess.run((*command, "down"), capture_output=True)
    return taken_s


def _workload(name: str, page: str) -> dict[str, Any]:
    return {
        "name": name,
        "image": _IMAGE,
        "command": ["sh", "-c", _SERVE],
        "env": {"PAGE": page if name == "web" else name},
        "ports": [8080] if name == "web" else [],
        "check": {"command": _CHECK},
        "depends_on": _DEPENDS_ON[name],
        "memory": "64M",
    }


def _service(name: str, page: str) -> dict[str, Any]:
    interval_s = Config().unhealthy_monitoring_interval
    return {
        "image": _IMAGE,
        "command": ["sh", "-c", _SERVE],
        "environment": {"PAGE": page if name == "web" else name},
        "ports": ["127.0.0.1::8080"] if name == "web" else [],
        "healthcheck": {"test": ["CMD", *_CHECK], "interval": f"{interval_s:g}s"},
        "depends_on": {each: {"condition": "service_healthy"} for each in _DEPENDS_ON[name]},
        "mem_limit": "64M",
        "pids_limit": DEFAULT_MAX_PIDS,
    }


def _find_compose() -> tuple[str, ...]:
    for command in (("docker", "compose"), ("docker-compose",)):
        with suppress(FileNotFoundError):
            if b"--wait" in subprocess.run((*command, "up", "--help"), capture_output=True).stdout:
                return command
    raise UnavailableError("the baseline needs Docker Compose 2")


def _seconds(*command: str) -> float:
    began_s = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began_s


def _page(url: str) -> str:
    request = urllib.request.Request(url, headers={"Host": "web.localhost"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=30) as reply:
        return str(reply.read().decode().strip())
