"""`rep lager summary`, held to what the BBS recorded and to the faults that were injected."""

import io
import json
import re
from collections import Counter
from functools import cache

import pytest
from click.testing import CliRunner

from rep.cli.lager_summary import summary
from rep.lager.merge import Logs
from rep.lager.scope import Scope
from rep.lager.summary import tally
from rep.lager.summary.reader import summarize
from rep.lager.timeline.reader import read_containers
from rep.simulation.generate import generate_log
from tests.api.dashboard.conftest import chromium  # noqa: F401
from tests.lager.fleet import SECOND, fleet, write_logs
from tests.support.reference import CAPTURES

KINDS = {"crashed": "crash", "failed": "failed-task", "rejected": "rejected-task"}


@cache
def made(scenario, year="2024"):
    return generate_log(scenario, seed=1, vocabulary=year)


def findings(*logs, kind=None, **scope):
    sources = [io.BytesIO(log) if isinstance(log, bytes) else log for log in logs]
    found = summarize(Logs.open(sources), Scope(**scope)).findings
    return [finding for finding in found if kind in (None, finding.kind)]


def invoke(*args, **options):
    return CliRunner().invoke(summary, list(map(str, args)), **options)


def assert_failures_are_the_truths(found, truth):
    for outcome, kind in KINDS.items():
        stays = [stay for stay in truth["containers"] if stay["outcome"] == outcome]
        of_kind = [finding for finding in found if finding.kind == kind]
        counts = Counter()
        for finding in of_kind:
            counts[finding.subject] += finding.count
        assert counts == Counter(stay["process_guid"] or "" for stay in stays)
        assert {guid for it in of_kind for guid in it.guids} == {stay["guid"] for stay in stays}
        assert {cell for it in of_kind for cell in it.cells} == {stay["cell_id"] for stay in stays}


@pytest.mark.parametrize("year", ["2016", "2024", "2026"])
@pytest.mark.parametrize(
    "scenario",
    [
        *("push", "crash-loop", "failed-download", "timeout", "failed-task", "cancelled-task"),
        *("rejected-task", "failed-upload", "out-of-memory", "never-healthy", "unhealthy"),
        *("evacuation", "evacuation-timeout", "bbs-outage", "restart", "bad-requests"),
    ],
)
def test_crashes_and_failed_and_rejected_tasks_are_those_of_the_bbs(scenario, year):
    generated = made(scenario, year)
    assert_failures_are_the_truths(findings(generated.log), generated.truth)


@pytest.mark.parametrize("year", ["2016", "2024", "2026"])
@pytest.mark.parametrize(
    ("scenario", "kind", "late_s"),
    [
        ("bbs-outage", "bbs-outage", 35),
        ("runtime-outage", "unhealthy", 35),
        ("evacuation", "evacuation", 1),
        ("evacuation-timeout", "evacuation-timeout", 1),
        ("restart", "unclean-restart", 15),
    ],
)
def test_a_cells_trouble_has_the_times_of_its_fault(scenario, kind, late_s, year):
    generated = made(scenario, year)
    [fault], [finding] = generated.truth["faults"], findings(generated.log, kind=kind)
    assert (finding.cells, finding.ongoing) == ([fault["cell_id"]], False)
    assert abs(finding.first_ns - fault["from_ns"]) < late_s * SECOND
    if fault["until_ns"]:
        assert abs(finding.last_ns - fault["until_ns"]) < late_s * SECOND
    line = json.loads(generated.log.splitlines()[finding.line - 1])
    assert int(line["timestamp"].replace(".", "")) == finding.first_ns


@pytest.mark.parametrize("year", ["2016", "2024", "2026"])
def test_a_good_day_has_nothing_but_notices(year):
    for scenario in ("push", "idle", "update", "cached-staging", "evacuation"):
        assert {finding.severity for finding in findings(made(scenario, year).log)} == {"notice"}


@pytest.mark.parametrize("scenario", ["restart", "failed-start", "slow-runtime", "lost-state"])
def test_an_agents_starts_are_the_same_in_2026(scenario):
    before, after = (
        [(it.title, it.longest_ns // SECOND) for it in findings(made(scenario, year).log)]
        for year in ("2024", "2026")
    )
    assert after == before


@pytest.mark.parametrize("year", ["2024", "2026"])
def test_a_cell_that_comes_back_after_minutes_was_silent(year, tmp_path):
    (scenario := tmp_path / "away.toml").write_text(
        """
        duration = "5m"
        cell_groups = [{ count = 1, zone = "z1" }]
        apps = [{ name = "web" }]
        faults = [{ at = "40s", kind = "vanish", cells = "*", for = "3m" }]
        """
    )
    generated = generate_log(scenario, seed=1, vocabulary=year)
    [fault], [silence, restart, *_] = generated.truth["faults"], findings(generated.log)
    assert (silence.kind, restart.kind, restart.count) == ("silent", "unclean-restart", 1)
    assert 0 <= fault["from_ns"] - silence.first_ns < 30 * SECOND
    assert abs(fault["until_ns"] - silence.last_ns) < 15 * SECOND


@pytest.mark.parametrize(
    "option", [("--cell", "cell-9"), ("--trace-id", "abc"), ("--until", "2001-01-01")]
)
def test_a_selection_that_holds_nothing_is_no_all_clear(option):
    assert invoke("-", *option, input=made("out-of-memory").log).stdout.endswith("No findings.\n")


def test_an_instance_that_is_stopped_before_it_can_start_has_not_crashed():
    assert findings(made("flaky-bbs").log, kind="crash") == []


def test_running_out_of_memory_is_a_cause_even_in_a_log_of_errors():
    lines = made("out-of-memory").log.splitlines(keepends=True)
    for log in (lines, [line for line in lines if b'"log_level":2' in line]):
        assert [(it.kind, it.count, it.cause) for it in findings(b"".join(log))][:2] == [
            ("crash", 3, "run: exit 137 (out of memory)"),
            ("failed-task", 1, "run: exit 137 (out of memory)"),
        ]


@pytest.mark.parametrize("form", ["files", "syslog"])
def test_a_fleet(form, tmp_path):
    generated = fleet()
    found = findings(*(write_logs(tmp_path) if form == "files" else [generated.log]))
    assert_failures_are_the_truths(found, generated.truth)
    [death] = (fault for fault in generated.truth["faults"] if fault["kind"] == "vanish")
    assert [(it.kind, it.cells) for it in found[:2]] == [
        ("silent", [death["cell_id"]]),
        ("unhealthy", ["cell-2"]),
    ]
    assert 0 <= death["from_ns"] - found[0].first_ns < 30 * SECOND
    lost = {stay["guid"] for stay in generated.truth["containers"] if stay["outcome"] == "lost"}
    assert [set(it.guids) for it in found if it.kind == "unknown"] == [lost]


def test_a_cell_that_cannot_create_containers_is_one_finding_above_its_victims(tmp_path):
    (scenario := tmp_path / "broken.toml").write_text(
        """
        duration = "30s"
        cell_groups = [{ count = 1, zone = "z1" }]
        apps = [{ name = "web", count = 3 }]
        faults = [{ at = "0s", kind = "fail-creates", cells = "*" }]
        """
    )
    generated = generate_log(scenario, seed=1)
    first, *others = findings(generated.log)
    assert (first.kind, first.count) == ("failed-creates", len(generated.truth["containers"]))
    assert_failures_are_the_truths(others, generated.truth)
    assert findings(made("runtime-errors").log, kind="failed-creates") == []


def test_cells_with_nothing_to_tell_them_apart_are_not_one_that_keeps_restarting():
    bare = re.sub(rb"(?m)^[^{]*", b"", fleet().log)
    result = summarize(Logs.open([io.BytesIO(bare)]), Scope())
    assert not [it for it in result.findings if "restart" in it.kind]
    assert (len(result.cells), "mixes 3 cells" in result.notes[0]) == (3, True)
    assert_failures_are_the_truths(result.findings, fleet().truth)


@pytest.mark.parametrize("names", [("rep.log.1", "rep.log"), ("monday", "tuesday")])
def test_a_log_in_two_files_is_one_cells(tmp_path, names):
    lines = fleet().logs["cell-0"].splitlines(keepends=True)
    middle = len(lines) // 3
    for name, part in zip(names, (lines[:middle], lines[middle:]), strict=True):
        (tmp_path / name).write_bytes(b"".join(part))
    parts, whole = Logs.open(tmp_path / name for name in reversed(names)), b"".join(lines)
    assert [(it.guid, it.outcome) for it in read_containers(parts)] == [
        (it.guid, it.outcome) for it in read_containers(io.BytesIO(whole))
    ]
    assert [it.title for it in findings(*(tmp_path / name for name in names))] == [
        it.title for it in findings(whole)
    ]


def test_a_period_and_a_cell_narrow_it():
    log = fleet().log
    [spell] = findings(log, kind="unhealthy")
    within = spell.first_ns + SECOND
    assert findings(log, kind="unhealthy", since_ns=within, until_ns=within) == [spell]
    assert findings(log, kind="unhealthy", since_ns=spell.last_ns + 1) == []
    assert {cell for it in findings(log, cells=("cell-2",)) for cell in it.cells} == {"cell-2"}
    assert 'no cell is called "cell-9"' in invoke("-", "--cell", "cell-9", input=log).stderr


def test_its_bounds_lose_no_count(monkeypatch):
    total = sum(it.count for it in findings(fleet().log))
    monkeypatch.setattr(tally, "MAX_FINDINGS", 1)
    monkeypatch.setattr(tally, "MAX_PERIODS", 1)
    found = findings(fleet().log)
    assert (
        sum(it.count for it in found) == sum(p.count for it in found for p in it.periods) == total
    )
    assert {len(it.periods) for it in found} == {1}
    assert len(found) == len({(it.kind, "not told apart" in it.cause) for it in found})


def test_the_terminal_and_the_json_say_the_same(tmp_path):
    files = write_logs(tmp_path)
    document = json.loads(invoke(*files, "--json").stdout)
    text = invoke(*files, env={"COLUMNS": "200"}).stdout
    places = [text.index(f"{it['severity']:10}{it['title']}\n") for it in document["findings"][:3]]
    assert places == sorted(places)
    assert all(f"{it['file']}:{it['line']}\n" in text for it in document["findings"])
    assert document["lines"] == sum(log.count(b"\n") for log in fleet().logs.values())


def test_the_page_draws_each_finding_where_it_happened(chromium, tmp_path):  # noqa: F811
    log = fleet().log.replace(b"web", rb"<img src=x>\u001b$title")
    document = json.loads(invoke("-", "--json", "--html", tmp_path / "p.html", input=log).stdout)
    assert "\x1b" not in invoke("-", input=log).stdout
    tab = chromium.new_page(viewport={"width": 380, "height": 800})
    tab.goto((tmp_path / "p.html").as_uri())
    assert tab.locator("img").count() == 0
    assert tab.locator("section").count() == len(document["findings"])
    assert tab.evaluate("document.documentElement.scrollWidth") == 380
    track = tab.locator(".row.critical .track").first
    whole, mark = track.bounding_box(), track.locator("i").bounding_box()
    began = document["findings"][0]["first_ns"] - document["from_ns"]
    share = began / (document["until_ns"] - document["from_ns"])
    assert (mark["x"] - whole["x"]) / whole["width"] == pytest.approx(share, abs=0.01)


def test_the_page_never_replaces_a_log(tmp_path):
    first, *others = write_logs(tmp_path)
    assert "would overwrite the log" in invoke("--html", first, *others).stderr
    assert first.read_bytes() == fleet().logs["cell-0"]


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("bbs-down", "cell-1 could not reach the BBS"),
        ("evacuation-timeout", "cell-1 ran out of time to evacuate"),
        ("lrp-crash", "lrp-crash crashed 3 times"),
        ("lrp-never-healthy", "lrp-never-healthy crashed 3 times"),
        ("restart", "cell-1 restarted without shutting down"),
        ("task-rejected", "Task task-rejected was rejected 4 times"),
    ],
)
def test_the_worst_of_a_recording(name, title):
    assert findings(CAPTURES / "logs" / f"{name}.log")[0].title == title
