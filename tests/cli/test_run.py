"""`rep run` and `rep exec`: a command's streams and status, as if it ran here."""

import asyncio
import os
import pty
import re
import signal
import termios
from pathlib import Path

import pytest

from rep.model.gaps import Gap
from rep.output import stream
from rep.testing.background import cluster_in_background
from tests.backends.docker.registry import Registry
from tests.cli.terminal import Terminal, on_a_terminal, on_both_backends, on_docker, until
from tests.support.engine import busybox_rootfs, docker, engine_architecture, ensure_image


@on_both_backends
def test_streams_status_and_a_directory(rep):
    Path("data").write_bytes(b"\xff\x00bytes")
    result = rep("run", "--dir", ".", "-e", "A=a b", 'cat data; echo "$A" >&2; exit 3', status=3)
    assert (result.stdout_bytes, result.stderr) == (b"\xff\x00bytes", "a b\n")
    assert "no-such-program" in rep("run", "no-such-program", status=127).stderr


def test_output_far_beyond_what_is_kept_arrives_whole(rep):
    assert rep("run", "seq", "500000").stdout.split() == [str(n + 1) for n in range(500_000)]


def test_a_tasks_own_line_is_not_taken_for_lost_output(rep):
    Path("gap").write_bytes(Gap.DROPPED)
    assert rep("run", "--dir", ".", "cat gap").stdout_bytes == Gap.DROPPED
    assert rep("run", "--dir", ".", "cat gap >&2").stderr_bytes == Gap.DROPPED


def test_lost_output_is_no_success(monkeypatch):
    monkeypatch.setattr(stream, "MAX_BYTES_BEHIND", 0)  # Every reader is too far behind.
    with cluster_in_background({"backend": "process", "cells": 1}) as served:
        assert "output was lost" in Terminal(served.url)("run", "echo", "hi", status=125).stderr


def test_habits_from_docker_are_answered(rep):
    assert "--backend docker" in rep("run", "-v", ".:/app", "ls", status=125).stderr
    assert "--image" in rep("run", "--rm", "alpine", "id", status=127).stderr
    with rep.spawn("run", "cat") as run:
        out, err = run.communicate(b"piped")
    assert (out, b"-i gives it to the task" in err) == (b"", True)


def test_the_last_lines_of_a_log(rep):
    rep("run", "--name", "t", "echo 1; echo; seq 3 5000; printf end")
    whole = rep("logs", "t").stdout.splitlines(keepends=True)
    for count in (0, 1, 2, 4000, 5000, 5001, 9999):
        assert rep("logs", "--tail", count, "t").stdout == "".join(whole[::-1][:count][::-1])


def test_an_upload_is_fetched_back(rep):
    assert "rep blobs get out" in rep("run", "--upload", "out", "echo 42 > out").stderr
    assert {"name": "out", "size": 3}.items() <= next(
        blob for blob in rep.json("blobs") if blob["name"] == "out"
    ).items()
    rep("blobs", "get", "out")
    assert Path("out").read_text() == "42\n"
    assert "add --output" in rep("blobs", "get", "out", status=1).stderr
    assert rep("blobs", "put", "out", "--name", "copy").stdout == "blob:copy\n"
    rep("blobs", "rm", "out")
    assert rep("blobs", "get", "copy", "-o", "-").stdout == "42\n"
    assert 'no blob "out"' in rep("blobs", "get", "out", "-o", "out", status=1).stderr
    assert Path("out").read_text() == "42\n"
    assert "write that file?" in rep("run", "--upload", "none", "true", status=125).stderr


@pytest.mark.parametrize(
    ("flags", "status", "error"),
    [
        (("--timeout", "100ms"), 124, "exceeded 100ms timeout"),
        (("--memory", "lots"), 125, '--memory: "lots" is not a size'),
        (("--require", "ssd"), 125, '--require: "ssd" is not host.KEY=VALUE'),
        (("--image", "nginx"), 125, "--image: this cluster runs host processes"),
        (("--dir", "gone"), 125, '--dir: cannot read "gone"'),
        (("--require", "host.disk=ssd"), 125, "disk=ssd"),
        (("--env", "NO_SUCH_VARIABLE"), 2, "write NAME=VALUE"),
    ],
)
def test_what_keeps_it_from_running_is_named_and_nothing_is_left(rep, flags, status, error):
    assert error in rep("run", *flags, "sleep", "60", status=status).stderr
    assert rep.json("ps") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_task(rep, number):
    with rep.spawn("run", "--name", "nap", "echo started; sleep 600") as run:
        assert run.stdout.readline() == b"started\n"
        run.send_signal(number)
        assert (run.stderr.read(), run.wait()) == (b"rep: cancelled nap\n", 128 + number)
    assert rep.json("ps", "nap")["failure_reason"] == "task was cancelled"


def test_a_closed_pipe_is_quiet_and_cancels_the_task(rep):
    with rep.spawn("run", "--name", "yes", "while echo y; do sleep 0.05; done") as run:
        assert run.stdout.readline() == b"y\n"
        run.stdout.close()
        assert run.stderr.read() == b""
    assert rep.json("ps", "yes")["failure_reason"] == "task was cancelled"


def test_queued_work_starts_when_its_rule_holds(rep):
    with rep.spawn("run", "--queue", "--require", "label.role=db", "echo", "beside") as run:
        assert b"is waiting for a cell" in run.stderr.readline()
        rep("run", "-d", "--label", "role=db", "sleep", "600")
        assert (run.stdout.read(), run.wait()) == (b"beside\n", 0)


@on_docker
def test_an_images_own_settings_are_the_defaults(rep):
    changes = ('ENTRYPOINT ["sh","-c"]', 'CMD ["id -un; pwd"]', "USER vcap", "WORKDIR /a/b")
    image = ensure_image("rep-test/defaults:2", changes=changes)  # It lacks that directory.
    assert rep("run", "--image", image).stdout == "vcap\n/a/b\n"
    Path("mine").write_text("copied\n")
    assert (
        rep("run", "--image", image, "--dir", ".", "--entrypoint", "cat", "mine").stdout
        == "copied\n"
    )


@on_docker
async def test_a_pull_shows_a_bar(rep):
    async with Registry(busybox_rootfs(files={"unique": os.urandom(2**20)})) as registry:
        image = f"{registry.host}/pulled:1"
        lines = await asyncio.to_thread(
            on_a_terminal, rep, "run", "--image", image, "id", columns=120
        )
    rep("rm", *rep("ps", "-aq").stdout.split())
    await asyncio.to_thread(docker, "rmi", "--force", image)
    assert re.search(rf"Pulling {image} .* of [\d.]+M", "\n".join(lines))
    assert "uid=0" in lines[-1]


@on_docker
async def test_an_image_for_another_platform_runs_once_that_is_named(rep):
    foreign = "arm64" if engine_architecture() == "amd64" else "amd64"
    async with Registry(busybox_rootfs(applets=())) as registry:
        # Its programs are native all the same, so that no engine needs an emulator.
        registry.publish(busybox_rootfs(), f"BUILT_FOR={foreign}", foreign)
        run = ("run", "--image", image := f"{registry.host}/foreign:1")
        refused = await asyncio.to_thread(rep, *run, "env", status=125)
        with rep.spawn(*run, "--platform", f"linux/{foreign}", "env") as named:
            printed, _ = await asyncio.to_thread(named.communicate)
    rep("rm", *rep("ps", "-aq").stdout.split())
    await asyncio.to_thread(docker, "rmi", "--force", image)
    assert "--platform" in refused.stderr
    assert f"BUILT_FOR={foreign}" in printed.decode()


@on_both_backends
def test_exec_joins_this_terminal_to_the_container(rep):
    rep("run", "-d", "--name", "box", "--instances", "1", "-e", "A=1", "sleep", "600")
    until(lambda: rep.json("ps")[0]["running"])
    with rep.spawn("exec", "box/0", "--", "sh", "-c", 'wc -c; echo "$A" >&2; exit 4') as piped:
        out, err = piped.communicate(b"x" * 300_000)
    assert (out.split(), err, piped.returncode) == ([b"300000"], b"1\n", 4)
    with rep.spawn("exec", "box", "no-such-program") as missing:
        assert (b"no-such-program" in missing.stderr.read(), missing.wait()) == (True, 127)

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (17, 93))
    before = termios.tcgetattr(theirs)
    with rep.spawn("exec", "box", stdin=theirs, stdout=theirs) as shell:
        until(lambda: termios.tcgetattr(theirs) != before)
        seen = os.read(ours, 4096)
        os.write(ours, b"stty size; exit 5\n")
        while b"17 93" not in seen:
            seen += os.read(ours, 4096)
        assert shell.wait() == 5
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)
