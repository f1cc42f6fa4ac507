"""Logs of every year and of other components, `--vocabulary`, `--junit` and `diff`."""

import io
import json
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from rep.cli.lager_check import check, diff
from rep.lager import check_log
from rep.simulation.generate import generate_log
from tests.lager.check.samples import encode, found, index_of, judge, log_of_2024


@pytest.fixture
def log():
    return log_of_2024(["one"])


def run(command, *args, log=None):
    return CliRunner().invoke(command, list(map(str, args)), input=log and encode(log))


def of_2026(log):
    new = log[2] | {"message": "rep.garden-healthcheck-rootfs", "data": {"rootfs": "/r"}}
    return [*log[:2], new, *log[2:]]


def of_the_bbs(source="bbs", prefix="bbs"):
    start = {"timestamp": "1700000000.000000000", "source": source}
    lines = [("locket-lock.started", {"session": "2"}), ("converge.started", {"session": "3.1"})]
    return [
        start | {"message": f"{prefix}.{it}", "log_level": 1, "data": data} for it, data in lines
    ]


@pytest.mark.parametrize(
    ("stamp", "is_lagers"),
    [
        ("2018-03-26T23:57:03.5858943Z", True),
        ("2018-03-26T23:57:03Z", True),
        ("2018-03-20T16:57:03.585894301-07:00", True),
        ("2018-03-26T23:57:03.580Z", False),
        ("2018-03-26 23:57:03.585894301Z", False),
    ],
)
def test_each_way_that_lager_has_written_a_time(log, stamp, is_lagers):
    log[3]["timestamp"] = stamp
    assert found(log) == ([] if is_lagers else [(4, "timestamp")])


def test_the_first_order_of_the_keys_with_a_level_in_words(log):
    keys = ("timestamp", "source", "message", "level", "data")
    assert found([{key: record[key] for key in keys} for record in log]) == []


@pytest.mark.parametrize("key", ["lager serialisation error", "unknown_error"])
def test_data_that_lager_could_not_encode(log, key):
    log[index_of(log, "fetch-starting")]["data"] = {"data_dump": "lager.Data{}", key: "json: no"}
    assert found(log) == []


def test_a_log_from_between_the_vocabularies_need_not_have_the_newer_keys(log):
    del log[at := index_of(log, "stream-in-complete")]["data"]["size"]
    log = [it | {"timestamp": it["timestamp"].replace("2024", "2019")} for it in log]
    assert found(log) == []
    assert found(log, vocabulary="2024") == [(at + 1, "missing-key")]


def test_a_log_is_of_its_own_year_and_of_no_other(log, log_2016):
    logs = {"2016": log_2016, "2024": log, "2026": of_2026(log)}
    for year, records in logs.items():
        assert judge(records).vocabulary == year
        for asked in logs:
            result = run(check, "-", "--vocabulary", asked, log=records)
            assert (result.exit_code, "[vocabulary]" in result.output) == (
                (0, False) if asked == year else (1, True)
            )


@pytest.mark.parametrize("records", [of_the_bbs(), of_the_bbs("rep", "rep.bbs")])
def test_another_components_log_is_held_to_the_format(records, log):
    result = run(check, "-", "--strict", log=records)
    assert (result.exit_code, result.output) == (
        0,
        "stdin: conforms to lager's format (2 records)."
        " It is not from rep but from bbs, so only the format's rules apply\n",
    )
    result = run(check, "-", "--vocabulary", "2024", log=records)
    assert (result.exit_code, result.output.splitlines()[-1]) == (
        1,
        "stdin: does not conform (2 records, 1 error). It is not from rep but from bbs",
    )
    assert judge(log + records, strict=True).other_components == {"bbs": 2}
    faulty = [records[0] | {"log_level": 7}, records[1] | {"data": {"session": "x"}}]
    assert found(faulty) == [(1, "level"), (2, "session")]


def test_junit_has_a_suite_for_each_file_and_a_case_for_each_rule(log, tmp_path):
    (good := tmp_path / "good").write_bytes(encode(log))
    (bad := tmp_path / "bad").write_bytes(encode([log[3] | {"timestamp": "\x1b<\uffff"}]))
    result = run(check, good, bad, tmp_path / "absent", "--junit", tmp_path / "out.xml")
    assert (result.exit_code, "good: conforms" in result.stdout) == (2, True)
    suites = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert [(it.get("failures"), it.get("errors")) for it in suites] == [
        ("0", "0"),
        ("1", "0"),
        ("0", "1"),
    ]
    assert "bad:1: error" in suites.find(".//testcase[@name='timestamp']/failure").text
    assert ElementTree.fromstring(run(check, good, "--junit").stdout).get("failures") == "0"


def test_junit_never_replaces_a_log(log, tmp_path):
    (first := tmp_path / "a.log").write_bytes(encode(log))
    result = run(check, "--junit", first, "-", log=log)
    assert (result.exit_code, first.read_bytes()) == (2, encode(log))


def changes(*args, log=None):
    result = run(diff, *args, "--json", log=log)
    return result.exit_code, {it["message"]: it for it in json.loads(result.stdout)["changes"]}


def ending(changed, suffix):
    return next(change for name, change in changed.items() if name.endswith(suffix))


def test_what_the_upgrade_to_2024_breaks():
    status, changed = changes(2016, 2024)
    assert status == 1
    assert ending(changed, "monitor-step.transitioned-to-healthy")["change"] == "went"
    assert ending(changed, "task-processor.rejecting-task")["change"] == "came"
    upload = ending(changed, "upload-step.failed-to-upload")
    assert (upload["levels_before"], upload["levels_after"]) == (["info"], ["error"])
    assert ending(changed, "stream-in-complete")["keys_came"] == ["size"]
    assert "rep.started" not in changed
    assert "- rep.registry-pruner.expired-container" in run(diff, 2016, 2024).output
    assert changes(2024, 2024) == (0, {})


def test_a_log_beside_a_year_lists_only_what_it_would_lose_or_gain(log_2016):
    assert changes("-", 2016, log=log_2016) == (0, {})
    _, changed = changes("-", 2024, log=log_2016)
    assert ending(changed, "run-container.running-container-in-garden")["change"] == "went"
    for name, change in changed.items():
        if change["change"] != "came":
            assert log_2016[change["line_before"] - 1]["message"].startswith(name.rstrip("*"))


def test_two_logs(log, tmp_path):
    (before := tmp_path / "before").write_bytes(encode(log))
    assert run(diff, before, "-", log=of_2026(log)).exit_code == 0
    log[3] |= {"level": "error", "data": {"id": "c"}}
    log[index_of(log, "provided")]["data"]["total-resources"]["DiskMB"] = "1"
    del log[index_of(log, "fetch-starting")]
    status, changed = changes(before, "-", log=log)
    started = changed["rep.started"]
    assert (status, started["keys_went"], started["keys_came"]) == (1, ["cell-id"], ["id"])
    assert ending(changed, "provided")["types"] == {"total-resources.DiskMB": ["number", "string"]}
    assert not ending(changed, "fetch-starting")["certain"]
    cases = ElementTree.fromstring(run(diff, before, "-", "--junit", log=log).stdout)
    assert cases.get("failures") == "3"


def test_a_year_without_a_vocabulary_is_named():
    result = run(diff, 2016, 2019)
    assert (result.exit_code, "no vocabulary of 2019" in result.stderr) == (2, True)


@pytest.mark.parametrize("year", ["2016", "2024", "2026"])
def test_a_record_that_a_crash_cut_is_a_warning_in_every_year(year):
    whole = generate_log("timeout", vocabulary=year).log
    report = check_log(io.BytesIO(whole + whole[:60] + b"\n" + whole), vocabulary=year)
    assert [finding.rule for finding in report.findings] == ["cut-record"]
