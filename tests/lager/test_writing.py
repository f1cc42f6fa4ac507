import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from rep.lager import sink as sinks
from rep.lager.logger import Level
from rep.lager.render import new_logger
from rep.model.auction import Resources
from tests.support.logs import CapturedLog

NOW_NS = 1482488862619482123


def line_of(write, **options):
    log = CapturedLog()
    write(new_logger("rep", log, clock=lambda: NOW_NS, **options))
    return b"".join(log.lines).decode()


def test_the_epoch_format_sorts_maps_and_keeps_the_order_of_structs():
    data = {"z": Resources(1, 2, 3), "Guid": "<g>", "container": {"b": 1, "a": 2}}
    assert line_of(lambda root: root.session("x").info("y", data)) == (
        '{"timestamp":"1482488862.619482040","source":"rep","message":"rep.x.y","log_level":1,'
        '"data":{"Guid":"\\u003cg\\u003e","container":{"a":2,"b":1},"session":"1",'
        '"z":{"MemoryMB":1,"DiskMB":2,"Containers":3}}}\n'
    )


def test_the_rfc3339_format():
    assert line_of(lambda root: root.error("y", OSError("no")), time_format="rfc3339") == (
        '{"timestamp":"2016-12-23T10:27:42.619482123Z","level":"error","source":"rep",'
        '"message":"rep.y","data":{"error":"no"}}\n'
    )


def test_sessions_are_numbered_when_made_and_added_data_restarts_the_count():
    log = CapturedLog()
    log.logger.session("silent")
    operation = log.logger.session("op", {"a": 1})
    operation.session("first").info("x")
    operation.with_data({"b": 2}).session("again").info("x", {"a": 3})
    operation.session("second").info("x")
    assert [record["data"] for record in log.records] == [
        {"a": 1, "session": "2.1"},
        {"a": 3, "b": 2, "session": "2.1"},
        {"a": 1, "session": "2.2"},
    ]


def test_lines_below_the_level_are_left_out():
    log = CapturedLog(Level.ERROR)
    log.logger.info("quiet")
    log.logger.error("loud")
    assert log.messages == ["rep.loud"]


def test_a_span_closes_on_failure_too():
    log = CapturedLog()
    with pytest.raises(KeyError), log.logger.span():
        raise KeyError
    assert log.messages == ["rep.starting", "rep.complete"]


def test_long_strings_are_cut_and_credentials_masked_at_any_depth():
    data = {"a": [{"b": "x" * 31}], "fits": "x" * 30, "url": "http://u:p@h/?k=v"}
    line = line_of(lambda root: root.info("m" * 40, data), max_data_string_length=30)
    record = json.loads(line)
    assert record["message"] == "rep." + "m" * 40
    assert record["data"] == {
        "a": [{"b": "x" * 18 + "-(truncated)"}],
        "fits": "x" * 30,
        "url": "http://REDACTED@h/?REDACTED",
    }


def test_a_stalled_reader_costs_whole_lines_and_is_reported(monkeypatch):
    monkeypatch.setattr(sinks, "MAX_PENDING_BYTES", 100_000)
    read_fd, write_fd = os.pipe()
    losses, line = [], b"x" * 99 + b"\n"
    with os.fdopen(read_fd, "rb") as reader:
        with sinks.FileSink(write_fd, on_loss=losses.append) as sink:
            for _ in range(10_000):
                sink.write(line)
            received = reader.read(len(line))
            while not losses:
                sink.write(line)
                received += reader.read(len(line))
            rest = ThreadPoolExecutor(1).submit(reader.read)
        os.close(write_fd)
        received += rest.result()
    assert "lines were dropped" in losses[0]
    assert set(received.splitlines(keepends=True)) == {line}


def test_a_closed_reader_is_reported_once():
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    losses = []
    with sinks.FileSink(write_fd, on_loss=losses.append) as sink:
        for _ in range(1000):
            sink.write(b"line\n")
    os.close(write_fd)
    assert losses == ["cannot write the log, so lines are dropped: Broken pipe"]


def test_a_cut_inside_a_character_is_escaped_as_in_go():
    line = line_of(
        lambda root: root.info("m", {"a": "\ufffdx€" + "y" * 20}), max_data_string_length=18
    )
    assert line.endswith('{"a":"\ufffdx\\ufffd\\ufffd-(truncated)"}}\n')


@pytest.mark.parametrize(
    ("patterns", "key", "word"),
    [((), "*REDACTED*", "tulip"), (["tu.ip"], "AKIA" + "A" * 16, "*REDACTED*")],
)
def test_redaction_masks_by_key_and_by_pattern_and_sorts_structs(patterns, key, word):
    data = {"a": {"userPassword": 1}, "b": ["AKIA" + "A" * 16, "tulip"], "c": Resources(1, 2, 3)}
    line = line_of(lambda root: root.info("m", data), redact_patterns=patterns)
    assert line.endswith(
        f'{{"a":{{"userPassword":"*REDACTED*"}},"b":["{key}","{word}"],'
        '"c":{"Containers":3,"DiskMB":2,"MemoryMB":1}}}\n'
    )


def test_data_that_cannot_be_encoded_still_gives_a_line():
    record = json.loads(line_of(lambda root: root.info("m", {"a": float("nan")})))
    assert list(record["data"]) == ["data_dump", "lager serialisation error"]


def test_a_new_level_reaches_the_sessions_that_exist():
    log = CapturedLog(Level.ERROR)
    inner = log.logger.session("a", {"x": 1}).with_data({"y": 2}).session("b")
    inner.info("quiet")
    log.logger.level = Level.INFO
    inner.info("heard")
    (record,) = log.records
    assert record["message"] == "rep.a.b.heard"
    assert record["data"] == {"session": "1.1", "x": 1, "y": 2}


def test_a_sessions_data_is_scrubbed_like_a_lines():
    data = {"url": "http://u:p@h/", "password": "x", "event": "<"}
    line = line_of(lambda root: root.session("s", data).info("m"), redact_patterns=())
    assert line.endswith(
        '{"event":"\\u003c","password":"*REDACTED*","session":"1","url":"http://REDACTED@h/"}}\n'
    )
