"""`timeline` and `pretty` on several logs, and the options that narrow them."""

import json
import uuid
from datetime import UTC, datetime, timedelta, timezone

import pytest
from click.testing import CliRunner

from rep.cli.lager_view import pretty, timeline
from tests.lager.check.samples import encode, index_of, log_of_2024
from tests.lager.fleet import SECOND, fleet, write_logs
from tests.support.reference import CAPTURES


def run(command, *args, log=None):
    result = CliRunner().invoke(command, list(map(str, args)), input=log)
    assert result.exit_code == 0, result.output
    return result.stdout


def containers(*args, log=None):
    return json.loads(run(timeline, *args, "--json", log=log))["containers"]


def test_only_the_instances_of_living_cells_are_running(tmp_path):
    shown = {"running": "running", "crashed": "failed", "lost": "unknown"}
    assert {
        it["guid"]: (it["cell"], it["outcome"]) for it in containers(*write_logs(tmp_path))
    } == {it["guid"]: (it["cell_id"], shown[it["outcome"]]) for it in fleet().truth["containers"]}


def test_an_instance_that_a_restarted_cell_never_names_is_not_running():
    log = fleet().logs["cell-1"]
    assert {it["outcome"] for it in containers("-", log=log)} == {"running"}
    restarted = log + encode(it | {"timestamp": "2100-01-01T00:00:00Z"} for it in log_of_2024()[:2])
    assert {it["outcome"] for it in containers("-", log=restarted)} == {"unknown"}


def test_the_terminal_names_an_instances_process():
    assert "\n  process web, index 5\n" in run(timeline, "-", log=fleet().log)


def test_several_files_are_merged_by_time_and_named(tmp_path):
    lines = [line.split() for line in run(pretty, *write_logs(tmp_path)).splitlines()[1:]]
    assert len(lines) == fleet().log.count(b"\n")
    assert [line[0] for line in lines] == sorted(line[0] for line in lines)
    assert {line[1] for line in lines} == {f"vm-of-cell-{n}" for n in range(3)}


@pytest.mark.parametrize("name", ["cell-1", "vm-of-cell-1"])
def test_a_cell_is_selected_from_its_first_line(tmp_path, name):
    files = write_logs(tmp_path)
    assert run(pretty, *files, "--cell", name).count("\n") == files[1].read_bytes().count(b"\n") + 1
    assert {it["cell"] for it in containers(*files, "--cell", name)} == {"cell-1"}


def test_each_way_to_write_a_time():
    log = fleet().logs["cell-0"]
    times = [int(json.loads(line)["timestamp"].replace(".", "")) for line in log.splitlines()]
    second = times[0] // SECOND + 100
    moment = datetime.fromtimestamp(second, UTC)
    elsewhere = moment.astimezone(timezone(timedelta(hours=-7)))
    for text in (second, second * SECOND, f"{moment:%F %T} UTC", elsewhere.isoformat()):
        later = run(pretty, "-", "--since", text, log=log).count("\n") - 1
        assert 0 < later == sum(ns >= second * SECOND for ns in times)
    assert run(pretty, "-", "--until", second, log=log).count("\n") - 1 == len(times) - later
    assert run(pretty, "-", "--since", "876000h", log=log) == run(pretty, "-", log=log)
    for args in (["--since", "noon"], ["--since", "1m", "--until", "2m"]):
        assert CliRunner().invoke(pretty, ["-", *args], input=log).exit_code == 2


def test_a_container_that_overlaps_the_period_is_shown_whole():
    every = containers("-", log=fleet().log)
    crashed_ns = max(it["end_ns"] for it in every if it["outcome"] == "failed")
    assert containers("-", "--since", crashed_ns + 1, log=fleet().log) == [
        it for it in every if it["outcome"] != "failed"
    ]


def traced_log(*trace_ids):
    """Each task is reserved by a request of its own, and both requests come first."""
    log = log_of_2024(["one", "two"])
    request = log[index_of(log, "providing")]
    name = "rep.request.auction-perform-work.auction-work.task-allocate-instances"
    log[4:4] = [
        request
        | {
            "message": f"{name}.requesting-container-allocation",
            "data": {"num-requesting-allocation": 1, "session": f"{n}.1.1.3", "trace-id": it.hex},
        }
        for n, it in enumerate(trace_ids, 18)
    ]
    return log


def test_a_trace_leads_from_a_request_to_its_container():
    first, second = uuid.UUID(int=7 << 100), uuid.UUID(int=9 << 100)
    log = traced_log(first, second)
    for trace_id, guid in ((first, "one"), (second, "two")):
        args = "-", "--trace-id", str(trace_id).upper()
        assert [it["guid"] for it in containers(*args, log=encode(log))] == [guid]
        of_task = [it for it in log if it["data"].get("container-guid") == guid]
        assert run(pretty, *args, log=encode(log)).count("\n") == 2 + len(of_task)


@pytest.mark.parametrize(
    "data",
    [
        {"task_guid": "one"},
        {"task": {"TaskGuid": "one"}},
        {"failed-request": {"Guid": "one"}},
        {"container-handle": "one"},
        {"awaited": ["other", "one"]},
        {"request": "/v1/tasks/one/cancel?%3Atask_guid=one&"},
    ],
)
def test_a_guid_is_found_under_any_key(data):
    line = encode([log_of_2024()[3] | {"data": data}])
    assert "started" in run(pretty, "-", "--guid", "one", log=line)
    assert run(pretty, "-", "--guid", "on", log=line) == ""


def test_what_is_cut_is_marked():
    log = encode(log_of_2024(["12345678", "123456789"]))
    text = run(pretty, "-", log=log[:-20])
    assert (" 12345678 " in text, " 12345678… " in text) == (True, True)
    assert text.endswith("[the line is cut here]\n")


@pytest.mark.reference
def test_a_recorded_trace():
    path = CAPTURES / "logs" / "lrp-monitor.log"
    records = [json.loads(line) for line in path.read_text().splitlines()]
    for suffix in ("requesting-container-allocation", "containerstore-stop.starting"):
        trace_id = records[index_of(records, suffix)]["data"]["trace-id"]
        assert [it["process_guid"] for it in containers(path, "--trace-id", trace_id)] == [
            "lrp-monitor"
        ]
