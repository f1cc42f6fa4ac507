import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rep.config.files import shipped_names
from rep.simulation.files import PLACEMENTS, SCENARIOS, load_placement, load_plan

ROOT = Path(__file__).parents[2]

WEB = {"name": "web", "memory_mb": 512}
CHAOTIC = {
    "duration": "40m",
    "cells": 4,
    "memory_mb": 2048,
    "sim_profile": "chaos",
    "apps": [{**WEB, "instances": 5}, {"name": "brief", "every": "3m", "lives": "1m..9m"}],
    "tasks": [{"name": "job", "every": "1m", "takes": "1s..1m"}],
    "faults": [{"at": "5m", "kind": "evacuate", "at_a_time": 2, "for": "1m..2m"}],
}


def test_downtime_counts_from_the_death_and_not_from_when_the_bbs_knows(runs):
    apps = [WEB, {"name": "pair", "instances": 2, "at": "10s"}]
    (run,) = runs({"apps": apps, "faults": [{"at": "1m", "kind": "vanish", "cells": "cell-0"}]})
    web, pair = run["apps"]
    ttl_and_start_s = 15 + 4
    assert (web["first_start_s"], web["outages"], web["downtime_s"]) == (4, 1, ttl_and_start_s)
    assert (pair["downtime_s"], pair["degraded_s"]) == (0, ttl_and_start_s)
    assert run["faults"] == [{"cell_id": "cell-0", "kind": "vanish", "start_s": 60, "end_s": 600}]
    assert max(run["timeline"]["missing"][20:]) == 2


def test_a_global_service_is_whole_again_once_it_has_let_a_cell_go(runs):
    apps = [{"name": "agent", "rules": {"global": True}}]
    faults = [{"at": "1m", "kind": "vanish", "cells": "cell-0"}]
    (run,) = runs({"cells": 3, "apps": apps, "faults": faults})
    assert (run["timeline"]["desired"][-1], run["timeline"]["missing"][-1]) == (2, 0)
    assert run["apps"][0]["degraded_s"] == pytest.approx(15, abs=1)  # The presence's TTL.


def test_work_waits_for_room_and_each_wait_fails_once(runs):
    apps = [
        {"name": "early", "instances": 2, "memory_mb": 1024, "lives": "2m"},
        {**WEB, "at": "20s"},
        {"name": "huge", "memory_mb": 4096, "at": "5m"},
    ]
    (run,) = runs({"apps": apps, "tasks": [{"name": "tagged", "placement_tags": ["gpu"]}]})
    failures, waits = run["placement_failures"], run["waiting"]["instance_placed"]
    assert (failures["count"], failures["unplaced_at_end"]) == (3, 1)
    assert {each["name"]: each["reason"] for each in failures["reasons"]} == {
        "web": "insufficient resources: memory",
        "huge": "insufficient resources: memory",
        "tagged": 'found no compatible cell with placement tag "gpu"',
    }
    assert (waits["count"], waits["unfinished"]) == (4, 1)
    assert [waits["percentiles_s"][p] for p in (50, 75, 100)] == pytest.approx(
        [0, 100, 300], abs=0.1
    )
    assert run["apps"][2]["first_start_s"] is None
    assert run["tasks"][0]["failed"] == 1


def test_balance_is_of_memory_and_of_each_apps_instances(runs):
    groups = [{"zone": "a", "count": 2}, {"zone": "b"}]
    (run,) = runs({"cells": None, "cell_groups": groups, "apps": [WEB]})
    balance = run["balance"]
    assert [cell["memory"][-1] for cell in balance["cells"]] == [0.5, 0, 0]
    gaps = [balance[f"{name}_gap"]["worst"] for name in ("cell_memory", "zone_memory", "app_zone")]
    assert gaps == [0.5, 0.25, 1]


def test_scaling_and_restarting_cost_no_downtime(runs):
    changes = [
        {"at": "1m", "instances": 3},
        {"at": "2m", "restart": True},
        {"at": "5m", "instances": 0},
    ]
    (run,) = runs({"apps": [{"name": "web", "changes": changes}]})
    (web,) = run["apps"]
    assert (web["instances"], web["downtime_s"], web["degraded_s"]) == (3, 0, 0)
    assert run["waiting"]["instance_running"]["count"] == 6


def test_the_rolling_upgrade_takes_each_cell_in_turn_with_no_downtime(runs):
    (run,) = runs("rolling-upgrade")
    faults = run["faults"]
    assert [each["cell_id"] for each in faults] == [f"cell-{n}" for n in range(10)]
    assert [each["end_s"] for each in faults[:-1]] == [each["start_s"] for each in faults[1:]]
    assert faults[-1]["end_s"] < 3600
    assert {(app["downtime_s"], app["degraded_s"]) for app in run["apps"]} == {(0, 0)}


def test_a_seed_gives_the_same_bytes_in_any_process_and_with_any_logging(simulate):
    ours = simulate(CHAOTIC, "--json", "--html", "0.html").stdout
    for n, more in ((1, []), (2, ["--log-dir", "logs"])):
        command = [
            sys.executable,
            "-m",
            "rep",
            "simulate",
            "s.json",
            "--json",
            "--html",
            f"{n}.html",
        ]
        environ = os.environ | {"PYTHONHASHSEED": str(n)}
        assert subprocess.check_output([*command, *more], env=environ, text=True) == ours
        assert Path(f"{n}.html").read_bytes() == Path("0.html").read_bytes()
    assert b"rep.started" in Path("logs/cell-0.log").read_bytes()
    other = json.loads(simulate(CHAOTIC, "--json", "--seed", "1").stdout)
    assert other["runs"] != json.loads(ours)["runs"]


def test_placements_meet_the_same_arrivals_and_a_plug_in_changes_the_outcome(runs):
    plugins = {
        "plugin_dir": str(ROOT / "config/plugins"),
        "plugins": [{"name": "BinPack", "weight": 10}],
    }
    Path("packed.json").write_text(json.dumps({"placement": plugins}))
    scenario = {
        "cells": 4,
        "sim_profile": "realistic",
        "apps": [{"name": "app", "at": "1s", "every": "1m", "memory_mb": 64}],
        "tasks": [{"name": "job", "every": "1m", "memory_mb": 64}],
    }
    spread, packed = runs(scenario, "--placement", "spread", "--placement", "packed.json")
    assert (spread["placement"], packed["placement"]) == ("spread", "packed")
    assert spread["timeline"]["desired"] == packed["timeline"]["desired"]
    assert spread["tasks"][0]["arrived"] == packed["tasks"][0]["arrived"] > 0
    assert packed["balance"]["cells_in_use"] < 1.5 < spread["balance"]["cells_in_use"]


def test_a_scorer_that_fails_is_not_passed_over_in_silence(simulate):
    Path("plugins").mkdir()
    Path("plugins/bad.py").write_text("class Bad:\n  def do_score(self, *_): return 1 / 0\n")
    placement = {"plugin_dir": "plugins", "plugins": [{"name": "Bad"}]}
    result = simulate({"apps": [WEB], "placement": placement})
    assert "plug-in Bad: ZeroDivisionError" in result.stderr


def test_an_apps_name_raises_no_alarm(simulate):
    assert simulate({"apps": [{"name": "internal-error"}]}, "--log-dir", "logs").stderr == ""


def test_users_text_stays_text_in_the_terminal_and_the_page(simulate):
    text = "<script>[red]\x1b[2J"
    scenario = {"description": text, "zone": text, "apps": [{**WEB, "placement_tags": [text]}]}
    shown = simulate(
        scenario, "--placement", "spread", "--placement", "bin-pack", "--html", "r.html"
    )
    page = Path("r.html").read_text()
    assert shown.stdout.count("<script>[red]") == 2
    assert re.search(r"Apps that never ran +1 +1\n", shown.stdout)
    assert "\x1b" not in shown.stdout + page
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<svg") == 8
    assert "http" not in page.replace("http-equiv", "")


def test_every_shipped_file_loads(simulate):
    assert len([load_plan(name, warn=pytest.fail) for name in shipped_names(SCENARIOS)]) == 3
    assert len([load_placement(name) for name in shipped_names(PLACEMENTS)]) == 2
    assert simulate("day", "--print").stdout == (SCENARIOS / "day.toml").read_text()


def test_the_documented_scenario_and_profile_run(simulate):
    for page, name in (("placement", "mine.toml"), ("auctioneer", "flaky.toml")):
        blocks = re.findall(r"```toml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)
        Path(name).write_text(next(block for block in blocks if block.startswith(f"# {name}")))
    assert "seed 7" in simulate("mine.toml").stdout
    assert "1 app" in simulate({"apps": [WEB], "sim_profile": "flaky.toml"}).stdout


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("rolling", 'there is no scenario or file "rolling"'),
        ({"description": "\ud800"}, "half of a character"),
        ({}, "there is nothing to run"),
        ({"aps": []}, 's.json: unknown key "aps"; did you mean "apps"?'),
        ({"apps": [WEB], "duration": 60}, "duration: must be a duration in quotes"),
        ({"apps": [WEB], "duration": "9000h"}, "at most 366 days"),
        ({"apps": [WEB], "cells": 0}, "cells: Expected `int` >= 1"),
        ({"apps": [WEB], "cell_groups": [{}]}, "cannot be used with cell_groups"),
        ({"apps": [WEB], "sim_profile": "slow"}, "sim_profile: there is no profile"),
        ({"apps": [{**WEB, "instance": 2}]}, "apps[0].instance: unknown key; did you mean"),
        ({"apps": [{"name": "a b"}]}, "name: must be 1 to 200 letters"),
        ({"apps": [WEB, WEB]}, 'the name "web" is used twice'),
        ({"apps": [{**WEB, "count": 2}, {"name": "web-2"}]}, '"web-2" may be taken'),
        ({"apps": [{**WEB, "at": "1h"}]}, 'apps[0]: "at" must be before the end'),
        (
            {"apps": [{**WEB, "changes": [{"at": "1m", "instances": 999_999}]}]},
            "instances (at most",
        ),
        ({"apps": [{**WEB, "rules": {"afinity": "x"}}]}, "placement.afinity"),
        ({"apps": [{**WEB, "definition": {"action": {}}}]}, "apps[0]: "),
        ({"tasks": [{"name": "job", "every": "1ms", "count": 9}]}, "the limit is 1,000,000"),
        ({"apps": [WEB], "faults": [{"at": "1m", "kind": "crash", "zone": "z3"}]}, 'no zone "z3"'),
        ({"apps": [WEB], "faults": [{"at": "1m", "kind": "vanish", "at_a_time": 1}]}, 'a "for"'),
    ],
)
def test_a_bad_scenario_is_refused_with_its_cause(simulate, scenario, message):
    assert message in simulate(scenario, status=2).stderr


def test_the_page_never_overwrites_the_scenario(simulate):
    assert "would overwrite" in simulate({"apps": [WEB]}, "--html", "s.json", status=2).stderr
