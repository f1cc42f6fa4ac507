"""The rules that no random fault reaches, the options, and the limits."""

import json

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from rep.cli.lager_check import check, schema
from rep.lager.check import UnknownRuleError, order
from rep.lager.check.catalogue import load_catalogue
from rep.lager.check.notation import select
from rep.lager.lines import LogReadError
from tests.lager.check.samples import encode, errors, found, index_of, judge, log_of_2024
from tests.support.reference import ROOT

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@pytest.fixture
def log():
    return log_of_2024(["one"])


def renumbered(records, number):
    def session(data):
        return ".".join([str(number), *data["session"].split(".")[1:]])

    return [it | {"data": it["data"] | {"session": session(it["data"])}} for it in records]


def test_a_task_completes_once(log):
    log += renumbered(log[index_of(log, "operation.starting", -1) :], 99)
    assert found(log) == [(index_of(log, "succeeded-completing-task", -1) + 1, "lifecycle")]


def test_a_task_that_is_started_again_may_complete_again():
    assert found(log_of_2024(["same", "same"])) == []


def test_a_container_is_not_running_before_it_is_created(log):
    start = index_of(log, "operation.starting")
    early = renumbered([log[start], log[start + 1], log[start + 5]], 99)
    early[1]["data"]["container-state"] = "running"
    log[start + 6 : start + 6] = early
    assert found(log) == [(start + 8, "lifecycle")]


def test_an_instance_is_healthy_after_its_passing_check_and_before_it_is_reported(log_2016):
    for target, rule in (("process-exit", "order"), ("bbs-start-actual-lrp", "lifecycle")):
        log = list(log_2016)
        healthy = log.pop(index_of(log, "transitioned-to-healthy"))
        at = index_of(log, f"monitor-run.run-step.{target}" if rule == "order" else target)
        log.insert(at := at + (rule == "lifecycle"), healthy)
        assert found(log) == [(at + 1, rule)]


def test_operations_on_one_container_do_not_overlap(log):
    log.append(log.pop(index_of(log, "operation.finished")))
    assert found(log) == [(index_of(log, "operation.starting", 1) + 1, "overlap")]


def test_a_fixed_session_number_is_checked(log):
    log[at := index_of(log, "creating-container")]["data"]["session"] = "21.1.2"
    assert found(log) == [(at + 1, "session")]


def test_a_key_of_2024_is_needed_only_in_a_log_of_2024(log, log_2016):
    del log[at := index_of(log, "stream-in-complete")]["data"]["size"]
    assert found(log) == [(at + 1, "missing-key")]
    assert found(log + log_2016) == []


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"level": "error"}, "level"),
        ({"source": "bbs"}, "format"),
        ({"data": None}, "format"),
        ({"extra": 1}, "format"),
        ({"timestamp": "2024-13-01T12:00:00.000000000Z"}, "timestamp"),
        ({"timestamp": "1482488862.619482040"}, "timestamp"),
        ({"message": "rep.novel"}, "unknown-message"),
        ({"data": {"cell-id": "c", "x": 1}}, "unknown-key"),
        ({"data": {"cell-id": "c", "session": "1"}}, "session"),
    ],
)
def test_a_line_is_judged_by_itself(log, change, rule):
    log[3] |= change
    assert found(log) == [(4, rule)]


def test_keys_keep_their_order(log):
    log[0]["data"] = dict(reversed(log[0]["data"].items()))
    log[1] = dict(reversed(log[1].items()))
    assert found(log) == [(1, "key-order"), (2, "key-order")]


def test_the_edges_of_an_excerpt_are_warnings_until_strict(log):
    text = b"title\n\n" + encode(log[5:-1])[:-30]
    rules = ["not-a-record", "blank-line", "starts-outside", "ends-outside", "cut-record"]
    assert [rule for _, rule in found(text)] == rules
    assert judge(text).conforms
    strict = judge(text, strict=True)
    assert (strict.conforms, {each.severity for each in strict.findings}) == (False, {"error"})
    assert found(text, select=rules[:2], ignore=rules[1:]) == [(1, "not-a-record")]


def test_a_cut_record_is_an_error_unless_a_restart_follows(log):
    cut = encode(log[:4])[:-30] + b"\n"
    assert found(cut + encode(log[4:])) == [(4, "json")]
    assert found(cut + encode(log)) == [(4, "cut-record")]


def test_an_unknown_rule_gets_a_suggestion(log):
    with pytest.raises(UnknownRuleError, match='did you mean "order"'):
        judge(log, ignore=["ordre"])


def test_warnings_do_not_crowd_out_an_error(log):
    log[-1]["timestamp"] = 1
    report = judge(b"\n" * 1500 + encode(log))
    assert (len(report.findings), report.omitted) == (1000, 501)
    assert report.findings[-1].rule == "timestamp"


def test_forgetting_old_work_invents_nothing_and_loses_no_finding(monkeypatch, log_2016):
    monkeypatch.setattr(order, "GENERATION", 200)
    assert found(log_2016) == []
    log = log_of_2024([f"task-{n}" for n in range(20)])
    del log[at := index_of(log, "fetch-starting")]
    assert found(log) == [(at + 1, "missing-start")]


@given(index=st.integers(0, 42), choice=st.integers(0, 20), value=JSON)
def test_any_value_anywhere_gives_a_report(index, choice, value):
    log = log_of_2024(["one"])
    places = [(part, key) for part in (log[index], log[index]["data"]) for key in part]
    part, key = places[choice % len(places)]
    part[key] = value
    assert judge(log).records >= len(log) - 1


@pytest.mark.parametrize(
    "text", [b"", b"{}", b"[1]", b"\xff\x00{", b'{"a":"\xff"}', b'{"a":' * 100_000], ids=len
)
def test_a_file_without_records_cannot_be_judged(log, text):
    with pytest.raises(LogReadError):
        judge(text)
    assert judge(encode(log) + text + b"\n" + encode(log)).records == 2 * len(log)


def test_a_wrong_value_inside_an_object_is_named(log):
    log[at := index_of(log, "provided")]["data"]["total-resources"]["DiskMB"] = "1"
    assert errors(log) == [(at + 1, "value-type")]
    assert "total-resources.DiskMB" in str(judge(log).findings[0])


def test_every_table_and_every_order_in_the_catalogue_is_in_use():
    catalogue = load_catalogue()
    messages = [each for levels in catalogue.messages.values() for each in levels.values()]
    actions = {}
    for message in messages:
        for session in message.session.lineage():
            for edge in session.edges:
                actions.setdefault(edge, set()).add(message.name.removeprefix(session.prefix))
    for edge, names in actions.items():
        for selector in (edge.earlier, edge.later):
            assert any(select(selector, name) for name in names), edge
    tables = catalogue.document.sessions
    templates = {table.like for table in tables.values()} | {"root"}
    assert [name for name, table in tables.items() if not table.under] == [
        name for name in tables if name in templates
    ]


def test_the_command_exits_with_the_worst_result(log, tmp_path):
    good, bad = tmp_path / "good", tmp_path / "bad"
    good.write_bytes(encode(log))
    bad.write_bytes(encode([log[3] | {"timestamp": "\x9b"}]))

    def run(*args, **options):
        return CliRunner().invoke(check, list(map(str, args)), **options)

    assert run("-", input=encode(log)).output == "stdin: conforms (2024 vocabulary, 43 records)\n"
    result = run(bad, good)
    assert result.exit_code == 1
    assert f"{bad}:1: error [timestamp]" in result.output
    assert "\x9b" not in result.output
    assert run(bad, "--ignore", "order,timestamp").exit_code == 0
    assert run(good, "--select", "nonsense").exit_code == 2
    result = run("--json", tmp_path / "absent", bad)
    absent, judged = map(json.loads, result.stdout.splitlines())
    assert (result.exit_code, "error" in absent, judged["findings"][0]["line"]) == (2, True, 1)


def test_the_schema_holds_messages_and_the_docs_hold_its_rules():
    exported = json.loads(CliRunner().invoke(schema).output)
    assert {
        "message": "rep.registry-pruner.expired-container",
        "level": "info",
        "vocabulary": "2016",
        "session": "N",
        "data": {key: {"type": "string", "required": "always"} for key in ("guid", "session")},
    } in exported["messages"]
    page = (ROOT / "docs" / "logs.md").read_text()
    for rule in exported["rules"]:
        assert "| `{id}` | {severity} | {summary} |".format(**rule) in page
