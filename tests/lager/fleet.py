"""The logs of three cells on a bad day."""

import tempfile
from functools import cache
from pathlib import Path

from rep.simulation.generate import generate_log

SECOND = 10**9
_SCENARIO = """
duration = "6m"
cell_groups = [{ count = 3, zone = "z1" }]
apps = [{ name = "web", instances = 6 }]
faults = [
    { at = "40s", kind = "crash", cells = "cell-0", count = 2 },
    { at = "1m", kind = "engine-outage", cells = "cell-2", for = "30s" },
    { at = "2m", kind = "crash", cells = "cell-2" },
    { at = "3m", kind = "vanish", cells = "cell-1" },
]
"""


@cache
def fleet():
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "bad-day.toml")).write_text(_SCENARIO)
        return generate_log(path, seed=1, vocabulary="2024", wrap="syslog")


def write_logs(directory):
    """Writes each cell's log as `bosh logs` unpacks them, under one name."""
    paths = []
    for cell_id, log in sorted(fleet().logs.items()):
        paths.append(directory / f"vm-of-{cell_id}" / "rep" / "rep.stdout.log")
        paths[-1].parent.mkdir(parents=True)
        paths[-1].write_bytes(log)
    return paths
