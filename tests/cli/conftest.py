import pytest

from rep.cli import waiting
from tests.cli.terminal import running_cluster


@pytest.fixture(scope="session")
def _process_cluster(tmp_path_factory):
    with running_cluster("process", tmp_path_factory.mktemp("cluster")) as terminal:
        yield terminal


@pytest.fixture(scope="session")
def _docker_cluster(tmp_path_factory):
    with running_cluster("docker", tmp_path_factory.mktemp("cluster")) as terminal:
        yield terminal


@pytest.fixture
def backend():
    return "process"


@pytest.fixture
def rep(request, backend, tmp_path, monkeypatch):
    """A `Terminal` in a fresh directory. Tests share its cluster, which is emptied after each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(waiting, "UNPLACED_GRACE_S", 0.1)  # These cells never run out of room.
    terminal = request.getfixturevalue(f"_{backend}_cluster")
    yield terminal
    if names := terminal("ps", "--all", "--quiet").stdout.split():
        terminal("rm", "--detach", *names)
