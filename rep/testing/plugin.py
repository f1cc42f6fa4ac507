"""The pytest plug-in. Every pytest run imports it, so it imports nothing heavy."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

from rep.testing.cell import RepCell
from rep.testing.cluster import RepCluster

if TYPE_CHECKING:
    from rep.simulation.generate import GeneratedLog


def pytest_configure(config: pytest.Config) -> None:
    for name in ("rep_cell", "rep_cluster"):
        config.addinivalue_line("markers", f"{name}(**settings): configures the {name} fixture")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Runs a test that takes `rep_trial` once with the name of each trial of `rep conformance`."""
    if "rep_trial" in metafunc.fixturenames:
        from rep.conformance.trials import TRIALS

        metafunc.parametrize("rep_trial", list(TRIALS))


@pytest.fixture
def rep_cell(request: pytest.FixtureRequest) -> Iterator[RepCell]:
    """A running cell on free ports. Configure it with `@pytest.mark.rep_cell(key=value)`."""
    with RepCell(**_settings(request, "rep_cell")) as cell:
        yield cell


@pytest.fixture
def rep_cluster(request: pytest.FixtureRequest) -> Iterator[RepCluster]:
    """`rep up` on a free port. Configure it with `@pytest.mark.rep_cluster(key=value)`."""
    with RepCluster(**_settings(request, "rep_cluster")) as cluster:
        yield cluster


@pytest.fixture
def rep_cell_factory(request: pytest.FixtureRequest) -> Iterator[Callable[..., RepCell]]:
    """A function that starts a cell with the settings that it is given, over the marker's."""
    marked = _settings(request, "rep_cell")
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(RepCell(**marked | settings))


@pytest.fixture
def rep_cluster_factory(request: pytest.FixtureRequest) -> Iterator[Callable[..., RepCluster]]:
    """A function that starts a cluster with the settings that it is given, over the marker's."""
    marked = _settings(request, "rep_cluster")
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(RepCluster(**marked | settings))


@pytest.fixture(scope="session")
def generate_log() -> "Callable[..., GeneratedLog]":
    """A function that plays a scenario of `rep lager generate`, and gives its log and its truth."""
    from rep.simulation import generate

    return generate.generate_log


def _settings(request: pytest.FixtureRequest, name: str) -> dict[str, object]:
    settings: dict[str, object] = {}
    for marker in reversed(list(request.node.iter_markers(name))):
        settings |= dict(*marker.args, **marker.kwargs)
    return settings
