"""`rep logs` for several workloads, and `rep top`."""

import json
import os
import re
import time
from datetime import UTC, datetime

import click
import pytest

from rep.cli.logs import _time_ns
from tests.cli.terminal import Screen, on_both_backends, until


def test_several_workloads_are_merged_and_new_ones_join(rep):
    rep("run", "--name", "first", "echo one; echo two >&2")
    between = datetime.now(UTC).isoformat()
    with rep.spawn("logs", "-f", "--since", between) as following:
        rep("run", "-d", "--name", "web", "--instances", "1", "echo three; sleep 600")
        assert following.stdout.readline() == b"web/0 | three\n"
    rep("run", "--name", "b", "printf four")
    assert rep("logs").stdout == "first | one\nfirst | two\nweb/0 | three\nb     | four\n"
    assert rep("logs", "b", "web", "--tail", "1").stdout == "web/0 | three\nb     | four\n"
    stamp, line = rep("logs", "-t", "web").stdout.split(" ", 1)
    assert line == "web/0 | three\n"
    assert datetime.fromisoformat(between) < datetime.fromisoformat(stamp) < datetime.now(UTC)
    alone = rep("logs", "--since", "1h", "first")
    assert (alone.stdout, alone.stderr) == ("one\n", "two\n")
    assert "no output since then" in rep("logs", "--since", between, "first").stderr
    assert 'did you mean "web"?' in rep("logs", "b", "wbe", status=1).stderr


def test_a_pushed_app_shows_its_sources(rep):
    def apply(**fields):
        document = {"network": {"properties": {"rep.app": "blog"}}, **fields}
        rep("apply", "-d", "-", stdin=json.dumps(document))

    apply(name="blog--staging-1", kind="task", log_source="STG", command="echo staged")
    until(lambda: "[STG/0] OUT staged\n" in rep("logs", "blog").stdout)
    apply(name="blog", log_source="APP/PROC/WEB", command="echo oops >&2; sleep 600")
    until(lambda: "oops" in rep("logs", "blog").stdout)
    lines = rep("logs", "blog").stdout.splitlines()
    assert lines.index("[STG/0] OUT staged") < lines.index("[APP/PROC/WEB/0] ERR oops")
    assert re.match(r"\[STG/0] OUT Cell cell-\d creating container", lines[0])
    assert "staged" not in rep("logs", "blog/0").stdout
    assert "blog | [APP/PROC/WEB/0] ERR oops\n" in rep("logs").stdout


def test_the_ways_to_write_a_time():
    today = datetime.now().replace(hour=9, minute=5, second=0, microsecond=0)
    assert _time_ns(None, None, "9:05") == today.timestamp() * 10**9
    assert _time_ns(None, None, "1800000000.5") == 1_800_000_000_500_000_000
    assert _time_ns(None, None, "2027-01-15T09:00:00+01:00") == 1_800_000_000 * 10**9
    assert 0 <= time.time_ns() - 600 * 10**9 - _time_ns(None, None, "10m") + 10**9 < 60 * 10**9
    for bad in ("", "yesterday", "25:00", "-5m", "nan"):
        with pytest.raises(click.BadParameter):
            _time_ns(None, None, bad)


@on_both_backends
def test_top_shows_what_is_used(rep):
    def plausible():
        """A busy machine can starve the loop, or delay one of the two samples."""
        [row] = rep.json("top", "busy")
        return 0 < (row["cpu_percent"] or 0) < 150 and row

    until(lambda: "Nothing is running" in rep("top").stderr)
    work = "head -c 3145728 /dev/zero >big; echo full; while :; do :; done"
    rep("run", "-d", "--name", "busy", "-m", "64M", "--disk", "30M", work)
    until(lambda: rep("logs", "busy").stdout)
    row = until(plausible)
    assert 0 < row["memory_bytes"] < row["memory_limit_bytes"] == 64 * 2**20
    assert 3 * 2**20 <= row["disk_bytes"] < 4 * 2**20
    with Screen(rep, "top", "--sort", "cpu") as screen:
        screen.shows(rb"busy +cell-\d +[\d.]+% +\S+ of 64M \(\d+%\) +3\S* of 30M \(1\d%\)")
        os.write(screen.keyboard, b"m")
        screen.shows(b"By memory")
        os.write(screen.keyboard, b"q")
        assert screen.wait() == 0
