"""Nothing that happens to a real log makes it an error."""

import json
import random

import pytest

from rep.lager.check import check_log
from tests.lager.check.samples import encode, errors, found, index_of, judge, log_of_2024
from tests.support.reference import CAPTURES, REFERENCE


def merge(logs, rng):
    """Interleaves at random, keeping each log's own order."""
    turns = [iter(log) for log in logs]
    order = [turn for turn, log in zip(turns, logs, strict=True) for _ in log]
    rng.shuffle(order)
    return [next(turn) for turn in order]


def excerpt(log, rng):
    start = rng.randrange(len(log))
    return log[start : rng.randrange(start, len(log)) + 1]


def test_whole_logs_pass_strictly_and_show_their_vocabulary(log_2016):
    for log, vocabulary in [
        (log_2016, "2016"),
        (log_of_2024(), "2024"),
        (log_2016 + log_of_2024(), "mixed"),
        (log_of_2024()[:2], "unknown"),
    ]:
        report = judge(log, strict=True)
        assert (report.findings, report.vocabulary, report.records) == ((), vocabulary, len(log))


@pytest.mark.reference
def test_the_push_is_an_excerpt_of_2016():
    report = check_log(REFERENCE / "cf-push.log")
    assert (report.conforms, report.vocabulary, report.records) == (True, "2016", 126)
    rules = {finding.rule for finding in report.findings}
    assert rules == {"not-a-record", "blank-line", "starts-outside", "cut-record"}


@pytest.mark.reference
def test_every_capture_passes_strictly():
    reports = [check_log(path, strict=True) for path in (CAPTURES / "logs").glob("*.log")]
    assert {(report.findings, report.vocabulary) for report in reports} == {((), "2024")}


def test_an_excerpt_has_no_error(logs):
    rng = random.Random(1)
    for _ in range(60):
        assert errors(excerpt(rng.choice(logs), rng)) == []


def test_a_cell_may_be_killed_anywhere_and_restarted(logs):
    rng = random.Random(2)
    for _ in range(20):
        assert errors(excerpt(rng.choice(logs), rng) + log_of_2024()[:2] + rng.choice(logs)) == []


def test_what_a_restart_cuts_short_is_no_finding():
    log = log_of_2024()
    for end in range(1, len(log), 3):
        assert found(encode(log[:end] + log)) == []


def test_merged_cells_may_share_session_ids_and_guids(logs):
    rng = random.Random(3)
    for _ in range(10):
        assert errors(merge(rng.choices(logs, k=3), rng)) == []


def test_one_cells_tail_is_not_taken_for_anothers_early_lines():
    other, log = log_of_2024(), log_of_2024()
    tail = other[index_of(other, "list-drivers.end") : index_of(other, "provided") + 1]
    assert errors(tail + log[index_of(log, "providing") :]) == []


def test_a_fault_in_a_merged_log_is_found_by_its_guid():
    faulty = log_of_2024(["mine"])
    del faulty[index_of(faulty, "run-step.running")]
    log = merge([faulty, log_of_2024()], random.Random(4))
    assert errors(log) == [
        (log.index(faulty[index_of(faulty, "process-exit")]) + 1, "missing-start")
    ]


def test_prefixes_keep_cells_apart():
    good, bad = log_of_2024(), log_of_2024()
    del bad[index := index_of(bad, "list-drivers.start")]
    lines = [
        f"[pod/{name}/rep] {json.dumps(record)}\n".encode()
        for pair in zip(good, bad, strict=False)
        for name, record in zip("ab", pair, strict=True)
    ]
    assert errors(b"".join(lines)) == [(2 * index + 2, "missing-start")]


@pytest.mark.parametrize(
    ("moved", "after"),
    [
        ("succeeded-running-container operation.finished", "process-exit"),
        ("containerstore-run.complete succeeded-running-container-in-garden", "process-exit"),
        ("download-step.stream-in-complete", "process-exit"),
    ],
)
def test_a_race_is_no_finding(moved, after):
    log = log_of_2024()
    late = [log.pop(index_of(log, suffix)) for suffix in moved.split()]
    at = index_of(log, after) + 1
    assert found(log[:at] + late + log[at:]) == []


def test_another_source_and_debug_lines_are_no_finding():
    log = log_of_2024()
    log.insert(9, log[9] | {"level": "debug", "message": "rep.anything", "data": {"x": 1}})
    log.insert(9, log[10] | {"level": "debug"})
    assert found([it | {"source": "a.b", "message": f"a.b{it['message'][3:]}"} for it in log]) == []


def test_error_lines_need_no_others():
    log = log_of_2024()
    step = log[index_of(log, "fetch-starting")]
    message = step["message"].replace("fetch-starting", "fetch-failed")
    data = dict(sorted((step["data"] | {"error": "no"}).items()))
    assert found([step | {"level": "error", "message": message, "data": data}]) == []


@pytest.mark.parametrize("limit", [13, 16, 20])
def test_truncated_values_are_no_finding(limit):
    def cut(value):
        too_long = isinstance(value, str) and len(value) > limit
        return value[: limit - 12] + "-(truncated)" if too_long else value

    log = log_of_2024(["a-long-guid-with-a-shared-start-1", "a-long-guid-with-a-shared-start-2"])
    assert found([it | {"data": {k: cut(v) for k, v in it["data"].items()}} for it in log]) == []


def test_a_redacted_value_fits_any_type():
    log = log_of_2024()
    log[index_of(log, "provided")]["data"]["total-resources"] = "*REDACTED*"
    assert found(log) == []
