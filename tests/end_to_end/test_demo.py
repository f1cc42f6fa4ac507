import json
import os
import subprocess
import sys
import zipfile

from tests.support.agent import REP
from tests.support.reference import ROOT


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
