"""`--snapshot`, under `rep up` and `rep simulate`."""

import codecs
import json
import re
from pathlib import Path

import pytest

from rep.cluster.snapshot.fleet import load_snapshot
from rep.config.files import ConfigError
from rep.model.cluster_config import ClusterConfig
from rep.testing import RepCluster
from tests.support.reference import CAPTURES

STATES, INFOS = "cell-states.json", "desired-lrp-scheduling-infos.json"
STACK = "preloaded:cflinuxfs4"


def instance(guid, index, **fields):
    key = {"instance_guid": f"{guid}-i{index}", "process_guid": guid, "index": index}
    sizes = {"MemoryMB": 288, "DiskMB": 100}  # 256, and 32 for the proxy.
    return key | sizes | {"domain": "cf", "RootFs": STACK, "state": "RUNNING"} | fields


def cell(name, zone, instances, **fields):
    stacks = {"type": "fixed_set", "set": {"cflinuxfs4": {}}}
    return {
        "cell_id": name,
        "Zone": zone,
        "RootFSProviders": {"docker": {"type": "arbitrary"}, "preloaded": stacks},
        "TotalResources": {"MemoryMB": 1000, "DiskMB": 5000, "Containers": 20},
        "LRPs": instances,
        "Tasks": None,
        "ProxyMemoryAllocationMB": 32,
    } | fields


def info(guid, instances, **fields):
    sizes = {"instances": instances, "memory_mb": 256, "disk_mb": 100}
    return {"process_guid": guid, "domain": "cf", "rootfs": STACK, "routes": None} | sizes | fields


TASK = {"TaskGuid": "job", "Domain": "cf", "MemoryMB": 100, "DiskMB": 1, "state": "Running"}
# No auctioneer would have put all of `web` on one cell.
CELLS = [
    cell("a.1", "z1", [instance("web", i) for i in range(3)], cell_index=7),
    cell("b", "z2", [instance("db", 0)], Tasks=[TASK], OptionalPlacementTags=["ssd"]),
    cell("c", "z2", []),
]
LRPS = [info("web", 3), info("db", 1, placement_tags=["ssd"]), info("stopped", 0)]


def lines(records):
    return "".join(json.dumps(each) + "\n" for each in records)


@pytest.fixture
def snapshot(tmp_path):
    def write(cells=CELLS, infos=LRPS):
        (directory := tmp_path / "prod").mkdir(exist_ok=True)
        for name, content in ((STATES, cells), (INFOS, infos)):
            text = lines(content) if isinstance(content, list) else content
            (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return directory

    return write


def load(directory, warn=pytest.fail):
    return load_snapshot(ClusterConfig(backend="sim"), directory, warn).fleet


def test_a_cluster_starts_with_each_instance_where_it_was(snapshot):
    never_creates = {"failures": {"create": 1}, "durations": {"create": "1s"}}
    with RepCluster(snapshot=str(snapshot()), sim_profile=never_creates) as cluster:
        for printed in CELLS:
            state = cluster.get(f"/cells/{printed['cell_id']}/state")
            assert [{key: each[key] for key in instance("", 0)} for each in state["LRPs"]] == (
                printed["LRPs"]
            )
            for key in printed.keys() & {
                "Zone",
                "TotalResources",
                "cell_index",
                "OptionalPlacementTags",
            }:
                assert state[key] == printed[key]
        web = cluster.get("/api/lrps/web")["actual"]
        assert [(each["cell_id"], each["state"]) for each in web] == [("a.1", "RUNNING")] * 3
        job = cluster.get("/api/tasks/job")
        assert (job["cell_id"], job["state"]) == ("b", "Running")
        assert cluster.get("/cells/b/state")["AvailableResources"]["MemoryMB"] == 1000 - 288 - 100


def test_it_answers_whether_the_fleet_survives_the_loss_of_a_zone(simulate, snapshot):
    def lose(zone, status):
        faults = [{"at": "10s", "kind": "vanish", "zone": zone}]
        flags = "--snapshot", str(snapshot()), "--require", "unplaced=0", "--json"
        result = simulate({"duration": "6m", "faults": faults}, *flags, status=status)
        return json.loads(result.stdout)["runs"][0]

    run = lose("z1", 0)
    assert (run["timeline"]["desired"][0], run["timeline"]["missing"][1]) == (4, 0)
    assert {app["name"]: app["downtime_s"] for app in run["apps"]} == {
        "web": 15 + 4,
        "db": 0,
        "stopped": 0,
    }
    assert run["waiting"]["instance_running"]["count"] == 3
    assert (run["waiting"]["task_placed"]["count"], run["tasks"][0]["succeeded"]) == (0, 1)
    (reason,) = lose("z2", 1)["placement_failures"]["reasons"]
    assert 'placement tag "ssd"' in reason["reason"]


def test_a_built_in_scenario_brings_only_its_faults(simulate, snapshot):
    flags = "--snapshot", str(snapshot(infos=[info("web", 3), info("db", 1)])), "--json"
    result = simulate("rolling-upgrade", *flags, "--require", "downtime=0")
    (run,) = json.loads(result.stdout)["runs"]
    assert [app["name"] for app in run["apps"]] == ["web", "db"]
    assert [fault["cell_id"] for fault in run["faults"]] == ["a.1", "b", "c"]


def test_an_upgrade_that_does_not_reach_every_cell_is_named(simulate, snapshot):
    faults = [{"at": "1s", "kind": "evacuate", "at_a_time": 1, "for": "1h"}]
    result = simulate({"duration": "1m", "faults": faults, "snapshot": snapshot().name})
    assert "faults[0] reached only 1 of its 3 cells" in result.stderr


def test_the_documented_scenario_runs(simulate, snapshot):
    page = (Path(__file__).parents[2] / "docs/placement.md").read_text()
    Path("z.toml").write_text(re.search(r"(# lose-a-zone.toml.*?)```", page, re.S)[1])
    assert "5m" in simulate("z.toml", "--snapshot", str(snapshot())).stdout


def test_a_fleet_in_motion_is_rebuilt_with_warnings(simulate, snapshot):
    ended = instance("web", 1, instance_guid="ended", state="CRASHED")
    cells = [
        cell("old", "z1", [instance("web", 0, instance_guid="copy")], Evacuating=True),
        cell("new", "z1", [instance("web", 0), instance("gone", 0), ended]),
    ]
    directory, warnings = snapshot(cells, [info("web", 2), info("fresh", 1)]), []
    placed = load(directory, warnings.append).apps["web"].placed
    assert {index: where for index, (where, _) in placed.items()} == {0: "new"}
    assert [each.partition(": ")[2] for each in warnings] == [
        f"1 instance is left out, for want of an LRP in {INFOS}",
        "2 desired instances are on no cell, and will be auctioned",
        "1 evacuating cell is rebuilt as ready for work",
    ]
    result = simulate({"duration": "10s"}, "--snapshot", str(directory), "--json")
    (run,) = json.loads(result.stdout)["runs"]
    assert sum(each["memory"][-1] for each in run["balance"]["cells"]) == pytest.approx(3 * 0.288)
    assert (run["timeline"]["desired"][-1], run["timeline"]["missing"][-1]) == (3, 0)


@pytest.mark.parametrize(
    "saved",
    [
        lambda records: json.dumps(records, indent=2),
        lambda records: "\n".join(json.dumps(each, indent=2) for each in records),
        lambda records: codecs.BOM_UTF8 + lines(records).replace("\n", "\r\n\r\n").encode(),
        lambda records: lines(records).encode("utf-16"),
    ],
)
def test_files_read_alike_however_they_were_saved(snapshot, saved):
    clean = load(snapshot())
    assert load(snapshot(saved(CELLS), saved(LRPS))) == clean


def test_a_cut_anywhere_inside_a_record_is_named(snapshot):
    for last in (json.dumps(CELLS[1]), json.dumps(CELLS[1], indent=1)):
        for end in range(1, len(last), 3):
            with pytest.raises(ConfigError, match=rf"{STATES}: line \d+: the file is cut short"):
                load(snapshot(lines(CELLS[:1]) + last[:end]))


CROWD = [cell(f"c{n}", "z1", [instance(f"app{n}", 0)]) for n in range(12)]


@pytest.mark.parametrize(
    ("cells", "infos", "message"),
    [
        (LRPS, LRPS, f"{STATES}: line 1: is not what `cfdot cell-states` prints"),
        (CELLS, CELLS, f"{INFOS}: line 1: is not what `cfdot desired-lrp-scheduling-infos`"),
        (lines(CELLS) + "Error: Rep error\n", LRPS, f"{STATES}: line 4: is not JSON"),
        ("", LRPS, f"{STATES}: lists no cell"),
        (CELLS, "", f"{INFOS}: lacks the LRPs of 4 instances"),
        (CROWD, [info("app0", 1)], f"{INFOS}: lacks the LRPs of 11 instances"),
        (CELLS * 2, LRPS, f'{STATES}: cell "a.1": is listed twice'),
        (CELLS, LRPS * 2, f'{INFOS}: the LRP "web" is listed twice'),
        ([cell("a/b", "z1", [])], [], f'{STATES}: cell "a/b": cell_id: must be'),
        ([cell("a", "z1", [instance("web", 0)] * 2)], LRPS, "needs a guid of its own"),
        ([cell("a", "z", [instance("web", 0, MemoryMB=1001)])], LRPS, "1,001 MB of memory"),
        (CELLS, [*LRPS, info("many", 10**6)], "the limit is 1,000,000"),
        (CELLS, [*LRPS, info("a b", 0)], '"a b": Invalid field: process_guid'),
    ],
)
def test_a_bad_snapshot_is_refused_by_name(simulate, snapshot, cells, infos, message):
    assert message in simulate({}, "--snapshot", str(snapshot(cells, infos)), status=2).stderr


def test_a_missing_file_and_a_taken_name_are_refused(simulate, snapshot):
    flags = "--snapshot", str(directory := snapshot())
    taken = simulate({"apps": [{"name": "web"}]}, *flags, status=2).stderr
    assert 'the name "web" is taken by work in the snapshot' in taken
    (directory / INFOS).unlink()
    assert f"{INFOS}: there is no such file" in simulate({}, *flags, status=2).stderr


@pytest.mark.parametrize("settings", [{"cells": 2}, {"backend": "process"}])
def test_settings_that_contradict_a_snapshot_are_refused(snapshot, settings):
    with (
        pytest.raises(ConfigError, match="snapshot"),
        RepCluster(snapshot=str(snapshot()), **settings),
    ):
        pass


@pytest.mark.reference
def test_what_the_real_cfdot_printed_is_read(snapshot):
    records = map(json.loads, (CAPTURES / "cfdot.jsonl").read_text().splitlines())
    printed = {each["command"][0]: each["stdout"] for each in records if "command" in each}
    fleet = load(snapshot(printed["cell-state"], printed["desired-lrp-scheduling-infos"]), print)
    (only,) = fleet.cells
    assert (only.cell_id, only.memory_mb, only.providers) == ("cell-1", 4096, ("docker",))
    assert fleet.apps["l"].info.memory_mb == 128
