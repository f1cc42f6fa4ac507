"""Requests through the router, beside the same to the instance's published port.

The app is this machine's nginx, in a container. The load comes from wrk, on kept connections.
"""

import json
import re
import shutil
import statistics
import subprocess
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from benchmarks.support.figure import Figure, UnavailableError
from benchmarks.support.local_cluster import local_cluster
from tests.support.engine import USERS, busybox_rootfs, ensure_image

ROUNDS = 15
CONNECTIONS = 32

_NGINX = b"""
daemon off; master_process off; pid /tmp/pid; user root root; events {}
http {
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp;
    uwsgi_temp_path /tmp; scgi_temp_path /tmp;
    server { listen 8080; return 200 "hello"; }
}
"""
_POST = 'wrk.method = "POST"\nwrk.body = string.rep("x", 100)\n'


def figures() -> Iterator[Figure]:
    if not ((nginx := shutil.which("nginx")) and shutil.which("wrk")):
        raise UnavailableError("it needs nginx and wrk")
    with local_cluster() as cluster:
        command = f"{nginx} -e stderr -c /etc/nginx.conf"
        workload = {"name": "app", "image": _image(nginx), "command": command, "ports": 8080}
        (file := cluster.directory / "app.json").write_text(json.dumps(workload))
        cluster.rep("apply", str(file))
        with urllib.request.urlopen(f"{cluster.url}/api/lrps/app", timeout=30) as reply:
            own = f"http://127.0.0.1:{json.load(reply)['actual'][0]['ports'][0]['host_port']}"
        (script := cluster.directory / "post.lua").write_text(_POST)
        rounds = [
            (_rate(own), _rate(cluster.url), _rate(cluster.url, "--script", str(script)))
            for _ in range(ROUNDS)
        ]
    direct, get, post = map(statistics.median, zip(*rounds, strict=True))
    work = f"The router, {CONNECTIONS} connections, GET"
    yield Figure(work, get, "/s", "the published port", direct, at_least=0.3)
    yield Figure("The same, POST of 100 bytes", post, "/s", "GET", get, at_least=0.9)


def _image(nginx: str) -> str:
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", nginx], text=True))
    files = {path.lstrip("/"): Path(path).read_bytes() for path in (nginx, *libraries)}
    rootfs = busybox_rootfs(files={**USERS, **files, "etc/nginx.conf": _NGINX})
    return ensure_image("rep-benchmark/nginx:v1", rootfs=rootfs)


def _rate(url: str, *options: str) -> float:
    load = ["--threads=1", f"--connections={CONNECTIONS}", "--duration=1s"]
    command = ["wrk", *load, "--header", "Host: app.localhost", *options, url]
    report = subprocess.check_output(command, text=True, timeout=60)
    assert not re.search("Non-2xx|Socket errors", report), report
    return float(re.findall(r"Requests/sec: *([\d.]+)", report)[0])
