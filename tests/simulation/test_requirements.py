"""`rep simulate --require`"""

import json
import re
from pathlib import Path

import pytest

from rep.simulation.requirements import FIGURES

# `web` is down for the presence's 15 s and 4 s to start again. `huge` never fits.
OUTAGE = {
    "duration": "2m",
    "apps": [{"name": "web", "memory_mb": 512}, {"name": "huge", "memory_mb": 4096}],
    "tasks": [{"name": "job", "memory_mb": 1, "at": "10s", "count": 3, "takes": "1s"}],
    "faults": [{"at": "1m", "kind": "vanish", "cells": "cell-0"}],
}


def flags(*conditions):
    return [word for each in conditions for word in ("--require", each)]


def test_each_figure_is_read_from_the_report(runs):
    (run,) = runs(OUTAGE, *flags(*(f"{name} >= 0" for name in FIGURES)))
    found = {each["figure"]: each["found"] for each in run["requirements"]}
    expected = {
        **dict.fromkeys(("unplaced", "placement_failures", "apps_never_ran", "apps_down"), 1),
        **dict.fromkeys(("crashes", "degraded", "tasks_failed", "tasks_unfinished"), 0),
        "downtime": 19,
        "longest_outage": 19,
        "most_missing": 2,
        "most_unplaced": 1,
        "tasks_succeeded": 3,
        "instance_running_median": 4,
        "instance_placed_longest": 120,
        "zone_memory_gap_worst": run["balance"]["zone_memory_gap"]["worst"],
    }
    assert {name: found[name] for name in expected} == expected


def test_an_unmet_requirement_fails_after_the_whole_report(simulate):
    conditions = flags("unplaced=0", "downtime<=19s", "downtime<19s", "cell_memory_gap_worst<10%")
    result = simulate(OUTAGE, *conditions, "--html", "r.html", status=1)
    assert re.search(r"downtime<=19s +19\S* ?s, met", result.stdout)
    unmet = re.findall(r"(\S+) is not met", result.stderr)
    assert unmet == ["unplaced=0", "downtime<19s", "cell_memory_gap_worst<10%"]
    assert "downtime&lt;19s" in Path("r.html").read_text()


def test_a_requirement_must_hold_in_every_run(simulate):
    scenario = {"cells": 4, "apps": [{"name": "a", "count": 4, "memory_mb": 64}], "duration": "9s"}
    Path("packed.toml").write_text("bin_pack_first_fit_weight = 100")
    both = "--placement", "spread", "--placement", "packed.toml"
    result = simulate(scenario, *both, "--json", *flags("cells_in_use<3"), status=1)
    runs = json.loads(result.stdout)["runs"]
    assert [run["requirements"][0]["met"] for run in runs] == [False, True]
    assert "spread: cells_in_use<3 is not met" in result.stderr


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("unplaced", "must be a figure, a comparison and a value"),
        ("unplcaed=0", 'did you mean "unplaced"'),
        ("unplaced<nan", "needs a number"),
        ("unplaced<5%", "needs a number"),
        ("downtime<30", "needs a duration"),
        ("cell_memory_gap_mean<10", "needs a share"),
    ],
)
def test_a_bad_requirement_is_refused(simulate, condition, message):
    assert message in simulate("day", "--require", condition, status=2).stderr


def test_the_manual_names_every_figure():
    page = (Path(__file__).parents[2] / "docs/placement.md").read_text()
    families = (re.sub("_(mean|median|p99|longest|worst)$", "_S", name) for name in FIGURES)
    assert [name for name in families if f"`{name}`" not in page] == []
