"""Runs the tutorial's commands, and checks their output against what the page shows."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.reference import ROOT

STEP = re.compile(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.S | re.M)
# What differs from run to run. Counts of crashes, failures and instances running do not.
VARYING = re.compile(
    r"(?<=cell-)\d|(?<=z)\d|(?<=0/)[\d.]+[GM]|\b\d+s\b|\S*\d+\.\d+\.\d+\.\d+\S*?:\d+"
    r"|^\d+(?= answered)|(?<=evacuating )\d+ instances?|(?<=hello/)\d(?= \|)",
    re.M,
)


def missing(shown, output):
    def lines(text):
        return [" ".join(line.split()) for line in VARYING.sub("*", text).splitlines()]

    return [line for line in lines(shown) if line not in lines(output)]


@pytest.mark.docker
@pytest.mark.timeout(400)
def test_the_tutorial(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    page = (ROOT / "docs/tutorial.md").read_text().replace(":8889", f":{port}")
    environ = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "REP_LISTEN": f"127.0.0.1:{port}",
        "REP_API": f"http://127.0.0.1:{port}",
        "no_proxy": "*",
    }
    (home := tmp_path / "empty").mkdir()

    def shell(script):
        merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(
            ["sh", "-ec", script], cwd=home, env=environ, stdin=subprocess.DEVNULL, **merged
        )

    steps = STEP.findall(page)
    assert len(steps) == page.count("```sh")
    assert sum(bool(shown) for _, shown in steps) == page.count("```text")
    try:
        for script, shown in steps:
            done, deadline = shell(script), time.monotonic() + 90
            # Like the reader, it looks again where the page says "in a few seconds".
            only_looks = script.startswith(("rep ps", "curl"))
            while only_looks and missing(shown, done.stdout) and time.monotonic() < deadline:
                time.sleep(0.25)  # Polling any faster would starve the cluster of CPU.
                done = shell(script)
            assert (done.returncode, missing(shown, done.stdout)) == (0, []), script + done.stdout
    finally:
        shell("touch stop; rep down --now")
    assert len((home / "codes").read_text().split()) >= 5
