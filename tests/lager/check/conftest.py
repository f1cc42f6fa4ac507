import asyncio
import json

import looptime
import pytest

from tests.lager.check.samples import log_of_2016, log_of_2024
from tests.support.reference import CAPTURES, REFERENCE


def _recorded(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.endswith("}}")]


@pytest.fixture(scope="session")
def log_2016():
    def new_loop():
        return looptime.patch_event_loop(asyncio.new_event_loop(), _enabled=True)

    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(log_of_2016())


@pytest.fixture(
    params=[
        "2016",
        "2024",
        pytest.param("recorded 2016", marks=pytest.mark.reference),
        pytest.param("recorded 2024", marks=pytest.mark.reference),
    ]
)
def logs(request, log_2016):
    """Conforming logs of one vocabulary. Tests must not change them in place."""
    match request.param:
        case "2016":
            return [log_2016]
        case "2024":
            return [log_of_2024()]
        case "recorded 2016":
            return [_recorded(REFERENCE / "cf-push.log")]
    return [_recorded(path) for path in sorted((CAPTURES / "logs").glob("*.log"))]
