import compileall
import gc
import os
import sys

import pytest
from hypothesis import settings

from tests.support.engine import TOOLBOX, engine_problem, provide_toolbox
from tests.support.reference import REFERENCE, ROOT
from tests.support.stack import STACK_TAR

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

NO_ENGINE = "no Docker engine"


def in_ci():
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


def pytest_configure(config):
    # Tests start `rep` hundreds of times, and compiling it is half of what a start costs.
    if sys.dont_write_bytecode and not hasattr(config, "workerinput"):
        compileall.compile_dir(ROOT / "rep", quiet=2)


def pytest_collection_modifyitems(config, items):
    # The recordings are no part of this repository, so without them there is nothing to run.
    if not REFERENCE.is_dir():
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("reference")])
        items[:] = [item for item in items if not item.get_closest_marker("reference")]


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would scan all the modules and tests again.


def pytest_runtest_setup(item):
    if not item.get_closest_marker("docker"):
        return
    if problem := engine_problem():
        if in_ci():
            pytest.fail(f"CI must have a Docker engine. {problem}", pytrace=False)
        pytest.skip(NO_ENGINE)
    provide_toolbox()
    if item.get_closest_marker("stack") and not STACK_TAR:
        (pytest.fail if in_ci() else pytest.skip)("STACK_TAR must name a tar from .ci/stack")


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum(NO_ENGINE in str(report.longrepr) for report in skipped):
        terminalreporter.write_line(f"{count} Docker tests skipped. {engine_problem()}", bold=True)


@pytest.fixture(autouse=True)
def _isolated_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("REP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state-home"))
    monkeypatch.setenv("REP_TOOLBOX_IMAGE", TOOLBOX)


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    """Lifts the short time-outs that a busy machine would run into, and that no test needs."""
    for name in (
        "api.volumes._LEAVING_S",
        "executor.volumes.client.ACTIVATE_TIMEOUT_S",
        "executor.volumes.client.QUERY_TIMEOUT_S",
        "web.client._SLOW_S",
    ):
        monkeypatch.setattr(f"rep.{name}", 30)


@pytest.fixture
def _patient_close(monkeypatch):
    """Gives a busy engine the time to remove what a closing backend leaves."""
    for module in ("names", "toolbox_volume"):
        monkeypatch.setattr(f"rep.backends.docker.{module}._CLOSE_S", 60)
