"""Runs the tutorial's commands, and checks their output against what the page shows."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from rep.model.config import Config
from tests.diego.harness.programs import reserved_port
from tests.support.engine import docker, ensure_image
from tests.support.reference import ROOT

STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
# What differs from run to run. Counts of crashes, failures and instances running do not.
VARYING = re.compile(
    r"(?<=cell-)\d|(?<=z)\d|(?<=0/)[\d.]+[GM]|\b\d+[sm]\b|\S*\d+\.\d+\.\d+\.\d+\S*?:\d+"
    r"|^\d+(?= answered)|\b[0-9a-f]{8,12}\b|(?<=web/)\d(?= crashed)",
    re.M,
)
# Like the reader, the test looks again where the page says "a few seconds later".
ONLY_LOOKS = re.compile(r"(rep (ps|logs|history).*\n|curl -s http.*\n)+")


def missing(shown, output):
    def lines(text):
        return [" ".join(line.split()) for line in VARYING.sub("*", text).splitlines()]

    return [line for line in lines(shown) if line not in lines(output)]


def clone(directory):
    """Copies the project, on a base image that the engine has without a registry."""
    project = shutil.copytree(ROOT / "config/guestbook", directory / "config/guestbook")
    first, rest = (project / "web/Dockerfile").read_text().split("\n", 1)
    assert first == f"FROM {Config().toolbox_image}"  # So a new user pulls one image in all.
    (project / "web/Dockerfile").write_text(f"FROM {ensure_image('rep-test/base:v1')}\n{rest}")
    return directory


@pytest.mark.docker
@pytest.mark.timeout(900)
def test_the_tutorial(tmp_path, request):
    if "Podman" in docker("version"):
        pytest.skip("Podman has no names")
    request.addfinalizer((held := ExitStack()).close)
    port = held.enter_context(reserved_port())
    page = (ROOT / "docs/tutorial.md").read_text().replace(":8889", f":{port}")
    page = page.replace("~/.local/state", "$XDG_STATE_HOME").replace("~/", f"{tmp_path}/")
    environ = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "REP_LISTEN": f"127.0.0.1:{port}",
        "REP_API": f"http://127.0.0.1:{port}",
        "no_proxy": "*",
    }
    (cwd := tmp_path / "cwd").write_text(str(clone(tmp_path / "clone")))

    def shell(script):
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = ["sh", "-ec", f'cd "$(cat {cwd})"\n{script}\npwd >{cwd}']
        return subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, **merged)

    steps = STEP.findall(page)
    assert len(steps) == page.count("```sh")
    assert sum(bool(shown) for _, shown in steps) == page.count("```text")
    try:
        for script, shown in steps:
            instances = "kill -9" in script and shell("rep ps --quiet web").stdout
            done, deadline = shell(script), time.monotonic() + 90
            only_looks = ONLY_LOOKS.fullmatch(script)
            while only_looks and missing(shown, done.stdout) and time.monotonic() < deadline:
                time.sleep(0.25)  # Polling any faster would starve the cluster of CPU.
                done = shell(script)
            assert (done.returncode, missing(shown, done.stdout)) == (0, []), script + done.stdout
            if instances:
                assert shell("rep ps --quiet web").stdout == instances
    finally:
        shell("touch stop; rep down --now")
    assert len((tmp_path / "guestbook/codes").read_text().split()) >= 5
