"""What earlier releases left running in users' engines."""

from tests.support.reference import ROOT

RELEASED_SUPERVISOR = (ROOT / "tests/store/formats/1/supervisor.sh").read_text()
