import re
from pathlib import Path

from tests.diego.harness.scenario import recordings


def test_every_recorded_scenario_is_replayed():
    sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert set(re.findall(r'replays\("([\w-]+)"\)', sources)) == set(recordings())
