"""The timeline of logs that our own cell wrote, and of the real Diego's."""

import asyncio
import io
import json
import random
from html.parser import HTMLParser
from itertools import chain, zip_longest

import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from rep.cli.lager_view import timeline
from rep.lager.record import parse_record
from rep.lager.timeline import page, reader
from rep.lager.timeline.reader import read_containers
from rep.lager.timeline.terminal import bars
from rep.simulation.generate import generate_log
from tests.support.reference import CAPTURES, REFERENCE
from tests.support.simulated import simulated_cell
from tests.support.work import download, lrp, parallel, serial, sim, task, timeout, try_, upload

pytestmark = pytest.mark.looptime

UPLOADS = parallel(upload("/a", "http://b/a"), upload("/b", "http://b/b"))
STAGING = serial(download("http://b/app"), sim(after="13s"), UPLOADS)


async def log_of(*tasks):
    async with simulated_cell() as cell:
        for item in tasks:
            await cell.run(item)
            await cell.empty()
        await asyncio.sleep(1)
        return list(cell.log.lines)


async def lrp_log(seconds, action=None, **definition):
    async with simulated_cell() as cell:
        await cell.post(lrp("web", action or sim(), **definition))
        await asyncio.sleep(seconds)
        return list(cell.log.lines)


def containers(lines, **options):
    return list(read_containers(io.BytesIO(b"".join(lines)), **options))


def named(container, name):
    return [phase for phase in container.phases if phase.name == name]


def index(lines, fragment):
    return next(n for n, line in enumerate(lines) if fragment.encode() in line)


def invoke(lines, *args):
    return CliRunner().invoke(timeline, ["-", *map(str, args)], input=b"".join(lines))


def test_durations_are_those_of_the_log():
    lines = generate_log("push", seed=1, time_format="rfc3339").log.splitlines(keepends=True)
    began, ended = (
        parse_record(lines[index(lines, f"action.run-step.{action}")]).time_ns
        for action in ("running", "process-exit")
    )
    staging, app = containers(lines)
    assert (staging.longest().name, staging.longest().duration_ns) == ("run", ended - began)
    assert (app.longest().name, app.reason) == ("wait", "asked to stop")
    assert app.wait_ns < 10e9 < app.end_ns - app.start_ns


async def test_a_task_has_every_phase():
    [container] = containers(await log_of(task("t", STAGING, result_file="/r")))
    assert " ".join(phase.name for phase in container.phases) == (
        "reserve prepare create configure download run upload upload result report destroy"
    )
    assert {phase.outcome for phase in container.phases} == {"ok"}
    assert (container.kind, container.outcome) == ("task", "completed")
    [fetched] = named(container, "download")
    assert (fetched.detail, fetched.note) == ("/tmp/app", "1.0 MiB")
    assert [part.name for part in fetched.parts] == ["queue", "fetch", "unpack"]


@pytest.mark.parametrize(
    ("action", "outcome", "reason"),
    [
        (sim(3), "failed", "run: exit 3"),
        (timeout(500, sim(hold=True)), "failed", "timed out"),
        (parallel(sim(3), sim(4, after="1s")), "failed", "run: exit 3"),
        (try_(sim(3)), "completed", ""),
        (parallel(sim(3), try_(sim(4, after="1s"))), "failed", "run: exit 3"),
    ],
)
async def test_why_a_task_ended(action, outcome, reason):
    [container] = containers(await log_of(task("t", action)))
    assert (container.outcome, container.reason) == (outcome, reason)


async def test_a_result_proves_that_every_failure_was_forgiven():
    item = task("t", try_(parallel(sim(3), sim(4))), result_file="/r")
    assert [container.outcome for container in containers(await log_of(item))] == ["completed"]


async def test_an_exit_status_that_became_text_is_still_a_failure():
    lines = await log_of(task("t", sim(3)))
    [container] = containers(line.replace(b'Status":3', b'Status":"3"') for line in lines)
    assert container.reason == "run: exit 3"


async def test_a_guid_that_runs_twice_is_two_containers():
    found = containers(await log_of(task("t", sim(1)), task("t", sim())))
    assert [container.outcome for container in found] == ["failed", "completed"]


async def test_merged_cells_keep_the_same_guid_apart():
    one = [b"a | " + line for line in await log_of(task("t", sim(1)))]
    other = [b"b | " + line for line in await log_of(task("t", sim()))]
    found = containers(chain(*zip_longest(one, other, fillvalue=b"")))
    assert {c.cell: c.outcome for c in found} == {"a": "failed", "b": "completed"}


async def test_a_log_that_ends_early_leaves_a_phase_unfinished():
    lines = await log_of(task("t", STAGING))
    [container] = containers(lines[: index(lines, "run-step.process-exit")])
    assert (container.outcome, container.phases[-1].outcome) == ("unfinished", "unfinished")


async def test_an_unfinished_phase_ends_with_its_cell_and_not_with_the_next():
    lines = await log_of(task("t", STAGING))
    killed = lines[: index(lines, "run-step.running") + 1]
    old, new = containers(killed + await log_of(task("u", sim())))
    assert old.end_ns == named(old, "run")[0].start_ns < new.start_ns


async def test_an_excerpt_may_begin_anywhere():
    lines = await log_of(task("t", serial(download("http://b/app"), sim(3))))
    exited = index(lines, "run-step.process-exit")
    for start in range(exited + 1):
        [container] = containers(lines[start:])
        assert container.reason == "run: exit 3"
    assert not container.start_seen
    assert not container.phases[0].start_seen


async def test_lines_lost_or_out_of_order_still_give_a_sane_timeline():
    lines = await log_of(task("t", STAGING), task("t", sim(1))) + await lrp_log(9, monitor=sim())
    for seed in range(100):
        rng = random.Random(seed)
        kept = sorted(rng.sample(range(len(lines)), 80), key=lambda n: n + rng.gauss(0, seed))
        found = containers(lines[n] for n in kept)
        for container in found:
            for phase in container.phases:
                assert container.start_ns <= phase.start_ns <= phase.end_ns <= container.end_ns
        assert "".join(bars(found, width=80, color=False))
        assert "width:-" not in page.page(found, title="rep.log")


async def test_endless_checks_are_folded():
    lines = await lrp_log(3600, monitor=sim())
    [container] = containers(lines)
    first, rest = named(container, "check")[:2]
    exits = sum(b"monitor-run.run-step.process-exit" in line for line in lines)
    assert (container.outcome, container.process_guid) == ("running", "web")
    assert (first.count, rest.count) == (1, exits - 1)
    assert len(container.phases) < 12


async def test_an_lrp_that_never_gets_healthy():
    [container] = containers(await lrp_log(90, monitor=sim(1), start_timeout_ms=60_000))
    assert (container.outcome, container.ready_ns) == ("failed", None)
    assert [phase.outcome for phase in named(container, "wait")] == ["failed"]
    assert len(named(container, "check")) == 5


async def test_an_lrp_whose_process_ends_has_crashed_even_with_status_0():
    [container] = containers(await lrp_log(9, sim(after="2s")))
    assert (container.outcome, container.reason) == ("failed", "its process exited")


async def test_containers_that_only_pass_checks_are_counted_and_not_drawn():
    lines = await lrp_log(200, monitor=sim())
    excerpt = lines[index(lines, "bbs-start-actual-lrp") + 5 :]
    assert invoke(excerpt).output.endswith("Not shown: 1 that only went on running.\n")
    assert "check monitor" in invoke(excerpt, "--guid", "web").output


@pytest.mark.parametrize("limit", [("_ENDED_HELD", 1), ("MAX_HELD_PHASES", 30)])
async def test_containers_are_handed_on_while_the_log_is_read(monkeypatch, limit):
    monkeypatch.setattr(reader, *limit)
    lines = await log_of(*(task(f"t{n}", sim()) for n in range(30)))
    log = io.BytesIO(b"".join(lines))
    stream = read_containers(log)
    first = next(stream)
    assert log.tell() < len(log.getvalue())
    assert [c.outcome for c in (first, *stream)] == ["completed"] * 30


@pytest.mark.parametrize("width", [40, 80, 200])
async def test_bars_fit_the_terminal(width):
    lines = await log_of(task("GUID", STAGING), task("u", sim(3)))
    lines = [line.replace(b"GUID", "長".encode() * 90) for line in lines]
    text = "".join(bars(containers(lines), width=width, color=False))
    assert max(map(cell_len, text.splitlines())) <= width
    assert "failed after" in text


async def test_json_and_guid():
    lines = await log_of(*(task(guid, sim()) for guid in ("task-1", "task-10", "task-1-b")))
    found = json.loads(invoke(lines, "--json", "--guid", "task-1").output)["containers"]
    assert [container["guid"] for container in found] == ["task-1", "task-1-b"]
    assert json.loads(invoke(lines[:1], "--json").output) == {"containers": []}
    missing = invoke(lines, "--guid", "nope")
    assert (missing.exit_code, missing.stdout) == (1, "")


def test_a_file_with_no_record_is_an_error():
    result = invoke([b"hello\n"], "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "stdin holds no lager record" in result.stderr


async def test_markup_and_control_characters_stay_text(tmp_path):
    lines = await log_of(task("GUID", download("http://b/app", to="/GUID")), task("u", sim()))
    lines = [line.replace(b"GUID", rb"\"><img src=x>\u001b[2J\n$title") for line in lines]
    assert r"\x1b[2J\n" in invoke(lines).output
    assert "\x1b" not in invoke(lines).output

    assert invoke(lines, "--html", tmp_path / "page.html").exit_code == 0
    html, parser, attributes = (tmp_path / "page.html").read_text(), HTMLParser(), set()
    parser.handle_starttag = lambda _, pairs: attributes.update(name for name, _ in pairs)
    parser.feed(html)
    assert r"&lt;img src=x&gt;\x1b[2J\n$title" in html
    assert not attributes & {"src", "href"}


async def test_a_full_page_keeps_the_failures_and_says_what_it_left_out(monkeypatch):
    monkeypatch.setattr(page, "MAX_ROWS", 25)
    lines = await log_of(task("broken", sim(1)), *(task(f"t{n}", sim()) for n in range(4)))
    html = page.page(containers(lines), title="rep.log")
    assert html.count("<details") == 2
    assert "<code>broken</code>" in html
    assert "leaves out 3" in html


def test_the_page_never_replaces_the_log(tmp_path):
    (log := tmp_path / "rep.log").write_text("precious")
    result = CliRunner().invoke(timeline, [str(log), "--html", str(log)])
    assert "would overwrite the log" in result.stderr


@pytest.mark.reference
def test_the_reference_push():
    output = CliRunner().invoke(timeline, [str(REFERENCE / "cf-push.log")]).output
    staging, app, _ = (" ".join(block.split()) for block in output.split("\n\n"))
    assert "create 261 ms" in staging
    assert "longest: run action, 13.0 s" in staging
    assert "create 1.51 s" in app
    assert app.count("check monitor") == 3


@pytest.mark.reference
@pytest.mark.parametrize(
    ("name", "endings"),
    [
        ("task-download-upload", ["completed: "] * 2),
        ("task-cancelled", ["stopped: cancelled"]),
        ("task-timeout", ["failed: timed out"]),
        ("task-rejected", ["failed: prepare: Download failed: Status code 404"] * 4),
        ("lrp-monitor", ["stopped: asked to stop"]),
        ("lrp-check-definition", ["failed: became unhealthy", "running: "]),
        ("evacuation", ["stopped: evacuated"] * 2 + ["completed: "]),
        ("restart", ["failed: lost when the cell restarted"] * 2 + ["running: "]),
    ],
)
def test_the_2024_vocabulary(name, endings):
    found = read_containers(CAPTURES / "logs" / f"{name}.log")
    assert [f"{container.outcome}: {container.reason}" for container in found] == endings
