"""Runs the Docker backend's tests, the demo and the tutorial against engines in virtual machines.

    python -m tests.engines [ENGINE...] [-- PYTEST ARGUMENTS]

docs/docker.md says what it needs.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.engines.disk import Disk
from tests.engines.engines import ENGINES
from tests.engines.guest import REGISTRY_PORT, running

TESTS = (
    "tests/backends/test_contract.py",
    "tests/backends/test_sessions.py",
    "tests/backends/docker/test_supervisor.py",
    "tests/backends/docker/test_output.py",
    "tests/backends/docker/test_engine.py",
    "tests/backends/docker/test_images.py::TestPulls",
    "tests/backends/docker/test_images.py::TestPullPolicy",
    "tests/backends/docker/test_images.py::TestPlatforms",
    "tests/backends/docker/test_images.py::TestToolbox::test_it_is_pulled",
    "tests/backends/docker/test_toolbox_volume.py",
    "tests/backends/docker/test_unpacking.py",
    "tests/backends/docker/test_volumes.py",
    "tests/end_to_end/test_demo.py",
    "tests/end_to_end/test_mounted_files.py",
    "tests/cli/test_attach.py",
    "tests/cli/test_build.py::test_a_build_runs_changes_nothing_when_unchanged_and_fails_clearly",
    "tests/cli/test_versions.py",
    "tests/cli/test_tutorial.py",
)
PROGRAMS = ("mmdebstrap", "mke2fs", "ssh", "docker", "qemu-system-x86_64", "qemu-system-aarch64")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rep", "engines")


def main(words):
    split = words.index("--") if "--" in words else len(words)
    names, arguments = words[:split] or list(ENGINES), words[split + 1 :] or TESTS
    if unknown := set(names) - ENGINES.keys():
        sys.exit(f"no such engine: {', '.join(unknown)}. There are {', '.join(ENGINES)}")
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        sys.exit(f"not installed: {', '.join(missing)}. docs/docker.md names the packages")
    if not (os.environ.get("TOOLBOX") and os.environ.get("TOOLBOX_TAR")):
        sys.exit("a guest has no registry, so set TOOLBOX and TOOLBOX_TAR. See docs/docker.md")
    os.nice(10)
    passed = {name: test(ENGINES[name], arguments) for name in names}
    for name, good in passed.items():
        print(f"{name}: {'passed' if good else 'FAILED'}")
    sys.exit(not all(passed.values()))


def test(engine, arguments):
    disk = Disk(CACHE, engine.architecture)
    disk.build()
    with (
        tempfile.TemporaryDirectory(prefix="rep-guest-", dir="/tmp") as home,
        running(disk, engine, Path(home)) as url,
    ):
        environ = os.environ | {
            "CI": "true",  # No test may skip for want of an engine.
            "DOCKER_HOST": url,
            "GUEST_REGISTRY_PORT": str(REGISTRY_PORT),
            "TMPDIR": f"{home}/shared",
            "TOOLBOX_TAR": os.environ["TOOLBOX_TAR"].replace("{arch}", engine.architecture),
        }
        subprocess.run(["docker", "version"], env=environ, check=True, timeout=120)
        selection = ("-m", "docker and not local_engine", "--timeout=1800")
        done = subprocess.run([sys.executable, "-m", "pytest", *selection, *arguments], env=environ)
    return done.returncode == 0


if __name__ == "__main__":
    main(sys.argv[1:])
