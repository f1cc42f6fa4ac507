import ast
import hashlib
import io
import json
import re
import subprocess
from collections import Counter
from functools import cache

import pytest
from click.testing import CliRunner

from rep.cli.lager_generate import generate
from rep.lager import read_records
from rep.lager.check.years import YEARS, kinds_of
from rep.simulation.generate import generate_log
from rep.simulation.generate.envelopes import wrap
from rep.simulation.generate.scenarios import SCENARIOS
from rep.testing import assert_conforms
from tests.support.agent import REP
from tests.support.reference import CAPTURES, ROOT

LEVELS = ("debug", "info", "error", "fatal")

RELEASED = {
    "push": "fe5821d14bc804ff",
    "crash-loop": "cdc10f826e8f70a0",
    "failed-download": "464affa12924beda",
    "timeout": "4dac03ce43ea005a",
    "full-cell": "cc0de3495d16de77",
}
"""The start of the SHA-256 of each log that the first release wrote for seed 7."""

OUTCOMES = {
    "push": {"succeeded": 1, "stopped": 1},
    "crash-loop": {"crashed": 5},
    "timeout": {"failed": 1},
    "cached-staging": {"succeeded": 2},
    "cancelled-task": {"cancelled": 3},
    "rejected-task": {"rejected": 4},
    "out-of-memory": {"failed": 1, "crashed": 3},
    "evacuation": {"evacuated": 2, "succeeded": 1},
    "evacuation-timeout": {"lost": 2, "crashed": 1},
    "restart": {"succeeded": 1, "stopped": 1},
}

NAMED_IN_PARTS = {
    "internal-error",
    "failed-to-stop-container",
    "failed-to-update-container",
    "signalling-terminate-failed",
    "signalling-kill-failed",
}

FLEET = """
duration = "3m"
cells = 3
memory_mb = 2048
disk_mb = 8192
[[apps]]
name = "web"
instances = 6
[[tasks]]
name = "job"
count = 2
takes = "5s"
[[faults]]
kind = "vanish"
cells = "cell-0"
at = "30s"
[[faults]]
kind = "crash"
cells = "cell-1"
at = "20s"
"""


@cache
def made(scenario, year):
    return generate_log(scenario, seed=7, vocabulary=year)


def records(log):
    return [json.loads(line) for line in log.splitlines()]


@cache
def all_records(year):
    return [record for scenario in SCENARIOS for record in records(made(scenario, year).log)]


def cli(*arguments):
    return CliRunner().invoke(generate, [str(each) for each in arguments])


@pytest.mark.parametrize("scenario", RELEASED)
def test_the_default_log_is_still_the_released_one(scenario):
    log = generate_log(scenario, seed=7).log
    assert hashlib.sha256(log).hexdigest().startswith(RELEASED[scenario])


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("year", YEARS)
def test_a_log_conforms_and_holds_only_its_years_lines_and_keys(scenario, year):
    log = made(scenario, year).log
    assert_conforms(log, strict=True)
    kinds = kinds_of(year)
    for record in records(log):
        name = re.sub(r"\[.*", "[*", record["message"].removeprefix("rep."))
        kind = kinds[name, LEVELS[record["log_level"]]]
        assert kind.keys <= record["data"].keys() <= kind.keys | kind.optional_keys, name


def test_a_log_depends_on_the_seed_alone():
    options = ["--scenario", "evacuation", "--seed", "7", "--vocabulary", "2024"]
    log = subprocess.check_output([*REP, "lager", "generate", *options])
    assert log == made("evacuation", "2024").log
    assert log != generate_log("evacuation", seed=8, vocabulary=2024).log


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_same_things_happen_in_every_vocabulary(scenario):
    def outcomes(year):
        stays = made(scenario, year).truth["containers"]
        return [(each["guid"], each["outcome"], each["reason"]) for each in stays]

    assert outcomes("2016") == outcomes("2024") == outcomes("2026")


@pytest.mark.parametrize("scenario", OUTCOMES)
def test_the_truth_has_each_container_of_the_log(scenario):
    result = made(scenario, "2024")
    stays = result.truth["containers"]
    assert Counter(each["outcome"] for each in stays) == OUTCOMES[scenario]
    created = [
        r for r in read_records(io.BytesIO(result.log)) if r.message.endswith(".creating-container")
    ]
    assert sorted(r.data["guid"] for r in created) == sorted(each["guid"] for each in stays)
    for stay, record in zip(stays, created, strict=True):
        assert abs(record.time_ns - stay["placed_at_ns"]) < 10**9
        assert stay["ended_at_ns"] > stay["placed_at_ns"]


@pytest.mark.reference
def test_the_scenarios_yield_every_recorded_kind_of_line():
    def kinds(found):
        return {(".".join(each["message"].split(".")[-2:]), each["log_level"]) for each in found}

    recorded = kinds(r for path in CAPTURES.glob("logs/*.log") for r in records(path.read_bytes()))
    missing = {name for name, _ in recorded - kinds(all_records("2024"))}
    assert len(recorded) == 206
    assert missing == set()


def error_actions():
    """The actions that the cell's code logs as errors, by name or through a variable."""
    logged, texts = set(), Counter()
    for package in (
        "agent",
        "cell",
        "executor",
        "bbs/remote",
        "server",
        "store",
        "web",
        "output",
        "backends",
    ):
        for path in (ROOT / "rep" / package).rglob("*.py"):
            if path.stem in ("auctioneer", "cluster"):  # These write the cluster's log.
                continue
            for node in ast.walk(ast.parse(path.read_text())):
                match node:
                    case ast.Constant(str(text)) if text.startswith("failed-"):
                        texts[text] += 1
                    case ast.Call(ast.Attribute(attr="error"), [ast.Constant(str(text)), *_]):
                        logged.add(text)
                    case ast.Call(ast.Attribute(attr="info"), [ast.Constant(str(text)), *_]):
                        texts[text] -= 1  # This use of the name is no error.
    kinds = (kind for year in YEARS for kind in kinds_of(year).values())
    known = {kind.name.rpartition(".")[2] for kind in kinds if kind.level == "error"}
    return logged | ((+texts).keys() & known)


def test_some_scenario_writes_every_error_that_the_cell_can():
    """A new error needs a scenario that causes it."""
    possible = error_actions() | NAMED_IN_PARTS
    seen = {
        record["message"].rpartition(".")[2]
        for year in YEARS
        for record in all_records(year)
        if record["log_level"] == 2
    }
    assert len(possible) > 70
    assert possible - seen == set()


def test_the_list_names_each_scenario_with_the_messages_that_it_writes():
    entries = json.loads(cli("--list", "--json", "--vocabulary", 2024, "--seed", 7).stdout)
    assert [line.split()[0] for line in cli("--list").stdout.splitlines()] == list(SCENARIOS)
    for entry, name in zip(entries, SCENARIOS, strict=True):
        messages = sorted({each["message"] for each in records(made(name, "2024").log)})
        assert entry == {
            "name": name,
            "description": SCENARIOS[name].description,
            "messages": messages,
        }
        assert re.fullmatch(r"[A-Z][^\n]+\.", entry["description"])


@pytest.mark.parametrize(
    "message",
    ["timeout-step.timed-out", "rep.started", "run-step-failed-with-nonzero-status-code"],
)
def test_a_message_picks_a_scenario_and_a_year_that_write_it(message):
    assert any(r["message"].endswith(message) for r in records(cli("--message", message).stdout))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--message", "fetch-faild"], 'did you mean "fetch-failed"'),
        (["--message", "download-failed", "--vocabulary", 2016], "needs --vocabulary 2024 or 2026"),
        (["--scenario", "evacuaton"], 'did you mean "evacuation"'),
        (["--scenario", "push", "--list"], "only one of"),
        (["--json"], "goes with --list"),
        (["-o", "same", "--truth", "./same"], "name the same file"),
    ],
)
def test_a_mistake_is_named(arguments, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments)
    assert result.exit_code != 0
    assert complaint in result.stderr + str(result.exception)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("kind", ["syslog", "bosh", "docker", "kubernetes"])
@pytest.mark.parametrize("time_format", ["unix-epoch", "rfc3339"])
def test_an_envelope_comes_off_again_even_from_a_line_that_it_splits(kind, time_format):
    result = generate_log("timeout", wrap=kind, time_format=time_format)
    plain = result.logs["cell-1"]
    long = plain.splitlines(keepends=True)[0].replace(
        b'"data":{', '"data":{"a":"{}",'.replace("{}", "é" * 20_000).encode()
    )
    wrapped = result.log + wrap(kind, "cell-1", long)

    def read(log):
        return [(each.time_ns, each.message, each.data) for each in read_records(io.BytesIO(log))]

    assert not any(line.startswith(b'{"timestamp"') for line in wrapped.splitlines())
    assert read(wrapped) == read(plain + long)


def test_a_scenario_of_rep_simulate_gives_several_cells_and_their_truth(tmp_path):
    path, log, truth = (tmp_path / name for name in ("fleet.toml", "log", "truth.json"))
    path.write_text(FLEET)
    options = ["--vocabulary", 2024, "--wrap", "syslog", "--truth", truth, "-o", log]
    assert cli("--scenario", path, *options).exit_code == 0
    assert_conforms(log)
    result = generate_log(path, vocabulary="2024", wrap="syslog")
    assert (log.read_bytes(), json.loads(truth.read_text())) == (result.log, result.truth)
    assert sorted(result.logs) == ["cell-0", "cell-1", "cell-2"]
    times = [each.time_ns for each in read_records(log)]
    assert times == sorted(times)
    outcomes = Counter(each["outcome"] for each in result.truth["containers"])
    assert outcomes == {"running": 6, "lost": 2, "crashed": 1, "succeeded": 2}
    faults = [(f["cell_id"], f["kind"], f["until_ns"] is None) for f in result.truth["faults"]]
    assert faults == [("cell-1", "crash", False), ("cell-0", "vanish", True)]
    assert "name the same file" in cli("--scenario", path, "-o", path).stderr
    assert path.read_text() == FLEET


def test_the_manual_has_every_scenario_and_its_example_passes(generate_log):
    page = (ROOT / "docs/generating.md").read_text()
    for name, scenario in SCENARIOS.items():
        assert f"| `{name}` | {scenario.description} |" in page
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    names["test_every_crash_raises_an_alert"](generate_log)
