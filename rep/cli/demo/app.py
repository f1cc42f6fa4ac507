"""The demo's app, and the bodies for `/work` that build and run it.

In Cloud Foundry, building an app is called staging, and the archive that results a droplet.
"""

import io
import shlex
import sys
import zipfile
from typing import Any

STAGING_GUID = "staging-hello"
PROCESS_GUID = "hello"
GREETING = "Hello from a Diego cell"

# $CONTAINER_ROOT is empty on Docker, and the container's directory on the process backend.
_BUILD = """set -e
cd "$CONTAINER_ROOT/tmp/app"
mkdir -p ../build/app/public ../cache
echo "<h1>$(cat greeting.txt)</h1>" > ../build/app/public/index.html
cp start.sh ../build/app/
cp greeting.txt ../cache/
tar -czf ../droplet -C ../build app
tar -czf ../output-cache -C ../cache greeting.txt
printf '{"start_command":"sh app/start.sh"}' > ../result.json
echo "built public/index.html"
"""
_START = """cd app/public
sleep 1  # A real app takes a while to boot, so its first health checks fail.
eval "exec $WEB_SERVER"
"""
_PYTHON_SERVER = (
    "import http.server as h, os, socketserver as s; "
    "s.TCPServer(('127.0.0.1', int(os.environ['PORT'])), h.SimpleHTTPRequestHandler)"
    ".serve_forever()"
)
_PYTHON_CHECK = (
    "import os, socket, sys; "
    "sys.exit(socket.socket().connect_ex(('127.0.0.1', int(os.environ['PORT']))) and 1)"
)


def package() -> bytes:
    """The app's source, as a zip file."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in (("greeting.txt", GREETING), ("build.sh", _BUILD), ("start.sh", _START)):
            archive.writestr(name, text)
    return data.getvalue()


def staging_work(blobs_url: str) -> dict[str, Any]:
    """A task that downloads the source, builds it, and uploads the droplet."""

    def upload(artifact: str, path: str, name: str) -> dict[str, Any]:
        to = f"{blobs_url}/{name}"
        return {"upload": {"artifact": artifact, "from": path, "to": to, "user": "vcap"}}

    download = {"artifact": "app", "from": f"{blobs_url}/app", "to": "/tmp/app", "user": "vcap"}
    build = _sh('sh "$CONTAINER_ROOT/tmp/app/build.sh"')
    uploads = [
        upload("droplet", "/tmp/droplet", "droplet"),
        {"try": {"action": upload("build cache", "/tmp/output-cache", "build-cache")}},
    ]
    steps = [
        {"download": download},
        {"emit_progress": {"action": build, "failure_message_prefix": "Staging failed"}},
        {"parallel": {"actions": uploads}},
    ]
    action = {"timeout": {"timeout_ms": 60_000, "action": {"serial": {"actions": steps}}}}
    definition = {"action": action, "result_file": "/tmp/result.json", "log_source": "STG"}
    return _task(STAGING_GUID, definition)


def lrp_work(blobs_url: str, *, start_command: str, backend: str) -> dict[str, Any]:
    """An LRP instance that downloads the droplet and serves it."""
    if backend == "process":  # The host may have no busybox, but it has this Python.
        server = shlex.join([sys.executable, "-I", "-c", _PYTHON_SERVER])
        check = shlex.join([sys.executable, "-I", "-c", _PYTHON_CHECK])
    else:
        server = "httpd -f -p 8080"
        check = "wget -q -O /dev/null http://127.0.0.1:8080/"
    droplet = {"artifact": "droplet", "from": f"{blobs_url}/droplet", "to": ".", "user": "vcap"}
    # Cloud Foundry runs an SSH daemon beside each app. A sleep stands in for it.
    processes = [_sh(f"exec {start_command}"), _sh("exec sleep 3600")]
    definition = {
        "env": [{"name": "WEB_SERVER", "value": server}],
        "setup": {"download": {**droplet, "cache_key": f"droplets-{PROCESS_GUID}"}},
        "action": {"codependent": {"actions": processes}},
        "monitor": _sh(check),
        "start_timeout_ms": 60_000,
        "ports": [8080],
        "log_source": "APP",
    }
    item = {"process_guid": PROCESS_GUID, "index": 0, "domain": "cf-apps", **_reservation()}
    return {"LRPs": [{**item, "definition": definition}]}


def visit_work(guid: str, url: str) -> dict[str, Any]:
    """A task that fetches the app's page from inside Docker's network."""
    action = _sh(f"wget -q -O /tmp/page {shlex.quote(url)}")
    return _task(guid, {"action": action, "result_file": "/tmp/page"})


def _task(guid: str, definition: dict[str, Any]) -> dict[str, Any]:
    item = {"TaskGuid": guid, "Domain": "cf-app-staging", **_reservation()}
    return {"Tasks": [{**item, "definition": definition}]}


def _reservation() -> dict[str, Any]:
    return {"RootFs": "preloaded:cflinuxfs4", "MemoryMB": 128, "DiskMB": 512, "MaxPids": 128}


def _sh(script: str) -> dict[str, Any]:
    return {"run": {"path": "/bin/sh", "args": ["-c", script], "user": "vcap"}}
