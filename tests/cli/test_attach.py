"""`rep run -i` and `-t`."""

import json
import os
import random
import signal
import termios
import threading
from contextlib import suppress

from rep.executor.steps import attached
from rep.testing.background import cluster_in_background
from tests.cli.terminal import Screen, Terminal, on_both_backends, until


def failure(rep, name):
    return until(lambda: rep.json("ps", name)["failure_reason"])


@on_both_backends
def test_a_pipe_arrives_whole_and_ends(rep):
    data = random.Random(1).randbytes(8 * 2**20)
    with rep.spawn("run", "-i", "--name", "t", "cat; echo done >/dev/stderr; exit 3") as run:
        out, err = run.communicate(data)
    assert (out == data, err, run.returncode) == (True, b"done\n", 3)
    assert rep("logs", "t").stderr.endswith("done\n")
    assert rep("logs").stdout == ""


@on_both_backends
def test_a_terminal_has_its_size_and_its_keys(rep):
    script = "stty size; cat; stty size; trap 'echo caught; exit 7' INT; echo armed; "
    script += "while :; do sleep 0.1; done"
    with Screen(rep, "run", "-it", script) as screen:
        screen.shows(b"24 100\r\n")
        termios.tcsetwinsize(screen.keyboard, (31, 77))
        screen.process.send_signal(signal.SIGWINCH)
        for word in (b"one", b"two"):  # By the second echo, the new size has gone ahead of it.
            os.write(screen.keyboard, word + b"\r")
            screen.shows(b"%s\r\n%s\r\n" % (word, word))
        os.write(screen.keyboard, b"\x04")
        screen.shows(b"31 77\r\narmed")
        os.write(screen.keyboard, b"\x03")
        screen.shows(b"caught")
        assert screen.wait() == 7


@on_both_backends
def test_a_lost_client_stops_a_command_that_is_not_reading(rep):
    def flood():
        with suppress(OSError):
            while True:
                os.write(run.stdin.fileno(), bytes(2**20))
                flowing.set()

    script = "trap 'echo stopped; exit' TERM; echo up; head -c 500000 >/dev/null; sleep 600 & wait"
    with rep.spawn("run", "-i", "--name", "t", script) as run:
        flowing = threading.Event()
        (writer := threading.Thread(target=flood)).start()
        assert run.stdout.readline() == b"up\n"
        flowing.wait()
        run.kill()
        writer.join()
    assert failure(rep, "t") == "its client went away"
    assert rep("logs", "t").stdout == "up\nstopped\n"


def test_a_lost_client_hangs_the_terminal_up(rep):
    script = "trap '' TERM; trap 'echo hung up; exit' HUP; echo on; while :; do sleep 0.1; done"
    with Screen(rep, "run", "-it", "--name", "t", script) as screen:
        screen.shows(b"on")
    assert failure(rep, "t") == "its client went away"
    assert "hung up" in rep("logs", "t").stdout


def test_ctrl_c_without_a_terminal_cancels(rep):
    with rep.spawn("run", "-i", "--name", "t", "echo up; cat") as run:
        assert run.stdout.readline() == b"up\n"
        run.send_signal(signal.SIGINT)
        assert (run.stderr.read(), run.wait()) == (b"rep: cancelled t\n", 130)
    assert failure(rep, "t") == "task was cancelled"
    assert "start it again with `rep run`" in rep("restart", "t", status=1).stderr


def test_what_cannot_be_attached_is_refused_by_name(rep, monkeypatch):
    assert "rep exec box" in rep("run", "-di", "sh", status=2).stderr
    assert "rep exec box" in rep("run", "-t", "--instances", "2", "sh", status=2).stderr
    with rep.spawn("run", "-it", "sh") as run:
        assert (b"use -i without -t" in run.stderr.read(), run.wait()) == (True, 2)
    assert "no-such-program" in rep("run", "-t", "no-such-program", status=127).stderr

    with cluster_in_background({"cells": 1}) as served:
        sim = Terminal(served.url)
        assert "the sim backend runs no commands" in sim("run", "-t", "sh", status=125).stderr
        monkeypatch.setattr(attached, "ATTACH_TIMEOUT_S", 0)
        waiting = {"kind": "task", "network": {"properties": {"rep.attach": "true"}}}
        sim("apply", "-d", "-", stdin=json.dumps({"name": "t", "command": "sh", **waiting}))
        assert failure(sim, "t") == "no client attached to it in 0 s"
