import json
import os
import subprocess
import sys
import zipfile

import pytest

from rep.lager import read_records
from rep.testing import assert_conforms
from tests.support.agent import REP
from tests.support.reference import REFERENCE, ROOT


def demo(*args, **environ):
    done = subprocess.run(
        [*REP, "demo", *args], env=os.environ | environ, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("Done: every resource came back.\n")
    return done


def test_the_demo_pushes_an_app_and_keeps_its_log(backend, tmp_path):
    (tmp_path / "tmp").mkdir()
    log = tmp_path / "rep.log"
    shown = demo("--backend", backend, "--log-file", log, TMPDIR=str(tmp_path / "tmp")).stdout
    position = 0
    for phase in ("download", "upload", "destroy", "failed", "passed", "Hello from", "stopped"):
        position = shown.index(phase, position)
    assert json.loads(log.read_text().splitlines()[-1])["message"] == "rep.exited"
    assert_conforms(log, strict=True)
    assert not list((tmp_path / "tmp").iterdir())


def test_with_no_engine_the_demo_says_so_and_uses_processes(tmp_path):
    done = demo(DOCKER_HOST=f"unix://{tmp_path}/none.sock")
    assert "none.sock" in done.stderr
    assert "does not isolate" in done.stdout


def test_the_demo_can_be_simulated():
    assert "runs nothing" in demo("--backend=sim").stdout


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    packed = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    files = (path for path in (ROOT / "rep").rglob("*") if path.is_file())
    wanted = {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
    assert wanted <= set(packed)


def shape(value):
    """Keys, in their order, and types."""
    if isinstance(value, dict):
        return [(key, shape(item)) for key, item in value.items()]
    return [shape(value[0])] if isinstance(value, list) else type(value)


@pytest.mark.reference
def test_the_demo_logs_every_message_of_a_real_push(backend, tmp_path):
    def first_of_each(path):
        found = {}
        for record in read_records(path):
            depth = record.session.count(".")
            found.setdefault(record.message, (record.level, depth, shape(record.data)))
        return found

    demo("--backend", backend, "--log-file", tmp_path / "rep.log")
    real, ours = first_of_each(REFERENCE / "cf-push.log"), first_of_each(tmp_path / "rep.log")
    assert len(real) == 81
    assert {message: ours.get(message) for message in real} == real
