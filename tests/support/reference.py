"""Recordings of the real Diego. They live beside the checkout, and may be absent."""

import json
from pathlib import Path

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT.parent / "shared" / "reference"
CAPTURES = REFERENCE / "captures"


def capture_lines(name):
    return [json.loads(line) for line in (CAPTURES / name).read_text().splitlines()]
