"""The pytest plug-in. Every pytest run imports it, so it imports nothing heavy."""

from collections.abc import Iterator

import pytest

from rep.testing.cell import RepCell


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "rep_cell(**settings): configures the rep_cell fixture")


@pytest.fixture
def rep_cell(request: pytest.FixtureRequest) -> Iterator[RepCell]:
    """A running cell on free ports. Configure it with `@pytest.mark.rep_cell(key=value)`."""
    settings: dict[str, object] = {}
    for marker in reversed(list(request.node.iter_markers("rep_cell"))):
        settings |= marker.kwargs
    with RepCell(**settings) as cell:
        yield cell
