"""Whatever a forwarder did to a log, the timeline's outcomes are right, or else unknown."""

import asyncio
import csv
import io
import json
import random

import looptime
import pytest

from rep.lager import LogReadError, check_log
from rep.lager.lines import read_lines
from rep.lager.merge import Logs
from rep.lager.record import salvage_record
from rep.lager.scope import Scope
from rep.lager.summary.reader import summarize
from rep.lager.timeline.reader import read_containers
from tests.support.reference import CAPTURES
from tests.support.simulated import simulated_cell
from tests.support.work import download, lrp, serial, sim, task, timeout, try_, upload

SYSLOG = b"<14>1 2024-10-01T10:00:00Z 10.0.0.5 rep rs2 - - "
TRUTH = {
    "task-passes": "completed",
    "task-exits": "failed",
    "task-overruns": "failed",
    "task-is-forgiven": "completed",
    "task-fails-last": "failed",
}


@pytest.fixture(scope="module")
def log():
    """Five tasks at once, beside an app that stays up."""

    async def run():
        async with simulated_cell() as cell:
            await cell.post(
                lrp("web", sim(hold=True), monitor=sim()),
                task("task-passes", serial(download("http://b/a"), sim()), result_file="/r"),
                task("task-exits", sim(137, after="1s")),
                task("task-overruns", timeout(500, sim(hold=True))),
                task("task-is-forgiven", try_(sim(3))),
                task("task-fails-last", serial(sim(), upload("/a", "http://b/a"), sim(1))),
            )
            await asyncio.sleep(40)
            return [line.rstrip() for line in cell.log.lines]

    def new_loop():
        return looptime.patch_event_loop(asyncio.new_event_loop(), _enabled=True)

    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(run())


def joined(lines):
    return io.BytesIO(b"".join(line + b"\n" for line in lines))


def outcomes(file):
    return [(c.guid, c.outcome) for c in read_containers(file) if c.guid in TRUTH]


def assert_nothing_false(lines):
    for guid, outcome in outcomes(joined(lines)):
        assert outcome in (TRUTH[guid], "unknown", "unfinished"), guid


def test_the_whole_log_shows_every_outcome(log):
    assert dict(outcomes(joined(log))) == TRUTH


@pytest.mark.parametrize("only_errors", [False, True])
def test_lines_cut_at_any_length_give_no_false_outcome(log, only_errors):
    for limit in range(100, 420, 7):
        assert_nothing_false(
            line if only_errors and b'"log_level":2' not in line else line[:limit] for line in log
        )


def test_no_failed_task_is_called_completed_for_lack_of_a_line(log):
    for lost in range(len(log)):
        if b"task-" in log[lost] and b"node-run" in log[lost]:
            found = outcomes(joined(log[:lost] + log[lost + 1 :]))
            assert all(TRUTH[guid] == "completed" for guid, it in found if it == "completed")


def test_an_excerpt_of_only_the_report_does_not_know_the_result(log):
    report = [line for line in log if b"task-exits" in line and b'"completed"' in line]
    assert outcomes(joined(report)) == [("task-exits", "unknown")]


def test_the_start_of_an_error_is_kept():
    start = b'{"timestamp":"1.5","source":"rep","message":"rep.a","log_level":2,"data":{"a":[1],'
    for end, data, guid_start in [
        (b'"error":"no \\"x\\" he', {"error": 'no "x" he…'}, ""),
        (b'"error":"caf\xc3', {"error": "caf…"}, ""),
        (b'"error":"a \\u00', {"error": "a …"}, ""),
        (b'"error":"long...[truncated]', {"error": "long…"}, ""),
        (b'"exitStatus":13', {}, ""),
        (b'"key":{"index":1,"dom', {"key": {"index": 1}}, ""),
        (b'"container-guid":"ab', {}, "ab"),
    ]:
        record = salvage_record(start + end)
        assert (record.data, record.guid_start) == ({"a": [1], **data}, guid_start)


def documents(wrap):
    return lambda log: joined(json.dumps(wrap(line.decode())).encode() for line in log)


def as_csv(log):
    csv.writer(text := io.StringIO()).writerows(("12:00", line.decode(), "x") for line in log)
    return io.BytesIO(text.getvalue().encode())


FORMS = {
    "split by logger": lambda log: joined(
        SYSLOG + line[at : at + 150] for line in log for at in range(0, len(line), 150)
    ),
    "framed by length": lambda log: io.BytesIO(
        b"".join(b"%d %s" % (len(SYSLOG + line), SYSLOG + line) for line in log)
    ),
    "with rsyslog's line ends": lambda log: joined(SYSLOG + line + b"#015#012" for line in log),
    "journald": documents(lambda line: {"_HOSTNAME": "10.0.0.5", "MESSAGE": line}),
    "filebeat": documents(lambda line: {"message": line, "host": {"name": "10.0.0.5"}}),
    "splunk": documents(lambda line: {"result": {"_raw": SYSLOG.decode() + line}}),
    "loki": documents(
        lambda line: {"timestamp": "1", "line": line, "labels": {"host": "10.0.0.5"}}
    ),
    "csv": as_csv,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_forwarded_log_gives_the_lines_that_were_written(log, form):
    lines = list(read_lines(FORMS[form](log)))
    assert [json.loads(line.text)["message"] for line in lines] == [
        json.loads(line)["message"] for line in log
    ]
    assert {line.origin for line in lines} == {"" if form == "csv" else "10.0.0.5"}
    assert check_log(FORMS[form](log), strict=True).findings == ()


def test_records_that_share_a_line_are_read_and_reported(log):
    glued = [*log[:40], log[40] + log[41], *log[42:]]
    assert [line.text for line in read_lines(joined(glued))] == log
    assert [(each.line, each.rule) for each in check_log(joined(glued)).findings] == [(41, "json")]


def test_a_cut_line_is_one_finding_and_its_neighbours_are_none(log):
    for at in random.Random(1).sample(range(5, len(log) - 1), 25):
        report = check_log(joined([*log[:at], log[at][:-20], *log[at + 1 :]]))
        assert [(each.line, each.rule) for each in report.findings] == [(at + 1, "json")]


def test_lines_that_were_sent_again_count_once(log):
    assert sorted(outcomes(joined(log + log[20:]))) == sorted(TRUTH.items())


def test_a_log_with_its_newest_line_first_is_refused():
    line = b'{"timestamp":"%d.5","source":"rep","message":"rep.a","log_level":1,"data":{}}'
    with pytest.raises(LogReadError, match="newest line first"):
        outcomes(joined(line % (1_700_000_000 - 15 * n) for n in range(100)))


def test_another_component_on_the_same_host_is_not_taken_for_the_cell(log):
    other = [line.replace(b'"rep', b'"bbs').replace(b"executing-container", b"x") for line in log]
    mixed = [SYSLOG + line for line in log + [it for it in other if b"task-processor" in it]]
    assert sorted(outcomes(joined(mixed))) == sorted(TRUTH.items())


@pytest.mark.reference
@pytest.mark.parametrize("limit", [150, 200, 230, 260, 300, 350])
def test_the_recorded_rejections_with_their_errors_cut(limit):
    lines = (CAPTURES / "logs" / "task-rejected.log").read_bytes().splitlines()
    cut = [line[:limit] if b'"log_level":2' in line else line for line in lines]
    assert [each.outcome for each in read_containers(joined(cut))] == ["failed"] * 4
    summary = summarize(Logs.open([joined(cut)]), Scope())
    assert sum(each.count for each in summary.findings if each.kind == "rejected-task") == 4


@pytest.mark.reference
def test_no_recording_gives_another_outcome_when_every_line_is_cut():
    for path in (CAPTURES / "logs").glob("*.log"):
        lines = path.read_bytes().splitlines()
        whole = {(each.guid, each.outcome) for each in read_containers(path)}
        for limit in (200, 260, 320, 400, 480):
            for each in read_containers(joined(line[:limit] for line in lines)):
                assert (each.guid, each.outcome) in whole or each.outcome == "unknown", (
                    path,
                    limit,
                )
