"""Listings, completion, and what the commands do when there is no cluster to talk to."""

import http.server
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from rep.cli import main, waiting
from rep.testing.background import cluster_in_background
from tests.cli.terminal import Terminal, on_a_terminal, running_cluster, until
from tests.support.reference import ROOT


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with running_cluster("sim", tmp_path_factory.mktemp("fleet"), "--cells", "120") as terminal:
        yield terminal


def test_a_terminal_gets_the_cells_in_trouble_first_and_a_pipe_gets_all(fleet):
    last = fleet("cells", "--quiet").stdout.split()[119]
    assert fleet("evacuate", last).stdout.endswith("brings it back\n")
    lines = on_a_terminal(fleet, "cells", columns=80)
    assert (len(lines), lines[1].split()[0]) == (103, last)
    assert lines[-2] == "100 of 120 shown; --limit 0 shows all."
    assert lines[-1].startswith("120 cells in all: 119 ready, 1 away.")
    assert len(fleet("cells").stdout.splitlines()) == 121
    assert [cell["cell_id"] for cell in fleet.json("cells", "--status", "away")] == [last]
    fleet("evacuate", "--undo", last)
    assert fleet.json("cells", last)["status"] == "ready"


def test_a_global_lrp_from_flags(fleet):
    said = fleet("run", "--global", "--name", "agent", "--port", "80:8080", "agent").stdout
    assert "agent: 120 instances running" in said
    assert len(fleet("ps", "agent").stdout.splitlines()) == 121
    cell = fleet.json("ps", "agent")["actual"][7]["cell_id"]
    assert re.search(r"^agent/7 +running .*:80->8080$", fleet("cells", cell).stdout, re.M)
    assert "is global" in fleet("scale", "agent", "2", status=1).stderr
    fleet("rm", "agent")


def test_users_text_cannot_drive_the_terminal(rep):
    evil = "\x1b]0;title\x07\x9b2J\u202e"
    said = rep("run", "--name", "evil", f"/{evil}", status=127).output
    for args in (("ps", "-a"), ("ps", "evil"), ("events", "evil"), ("restart", "-d", "evil")):
        said += rep(*args).output
    until(lambda: rep.json("ps", "evil")["failed"])
    assert rep.json("ps", "evil")["action"]["run"]["path"] == f"/{evil}"
    said += rep("ps", "evil", "--json").output + rep("events", "--json", "evil").output
    said += rep("logs", evil, status=1).output
    assert said.count("]0;title") > 5
    assert not set(said) & set("\x1b\x07\x9b\u202e")


def test_a_long_reason_wraps_on_a_narrow_terminal(rep):
    rep("run", "-d", "--name", "picky", "--require", "host.disk=" + "s" * 20, "true")
    reason = until(lambda: rep.json("ps")[0]["reason"])
    lines = on_a_terminal(rep, "ps", columns=60)
    assert max(map(len, lines)) <= 60
    assert reason in " ".join(" ".join(lines).split())


def test_following_logs_and_events(rep):
    with rep.spawn("events", "-f", "--json", "chatty") as events:
        rep("run", "-d", "--name", "chatty", "--instances", "1", "printf a; echo b; sleep 600")
        assert json.loads(events.stdout.readline())["type"] == "desired_lrp_created"
        events.send_signal(signal.SIGINT)
        assert (events.stderr.read(), events.wait()) == (b"\n", 130)
    with rep.spawn("logs", "-f", "--tail", "1", "chatty") as logs:
        assert logs.stdout.readline() == b"chatty/0 | ab\n"
        rep("scale", "-d", "chatty", "2")
        assert logs.stdout.readline() == b"chatty/1 | ab\n"
        rep("rm", "chatty")
        assert (logs.stderr.read(), logs.wait()) == (b"", 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_behind_stdout_is_one_line(rep):
    with Path("/dev/full").open("wb") as full, rep.spawn("cells", stdout=full) as cells:
        error = cells.stderr.read()
    assert error == b"Error: [Errno 28] No space left on device\n"


def test_completion_offers_names(rep):
    rep("run", "-d", "--name", "findme", "true")
    assert "_REP_COMPLETE=bash_complete" in rep("completion", "bash").stdout

    def complete(words):
        env = {"_REP_COMPLETE": "bash_complete", "COMP_WORDS": words, "REP_API": rep.url}
        env["COMP_CWORD"] = str(len(words.split()) - 1)
        code = "from rep.cli import main; main(prog_name='rep')"
        return subprocess.check_output([sys.executable, "-c", code], env=os.environ | env).split()

    assert complete("rep logs -f fi") == [b"plain,findme"]
    assert complete("rep evacuate ce") == [b"plain,cell-%d" % n for n in range(3)]
    assert complete("rep sc") == [b"plain,scale"]


def test_a_wrong_name_gets_a_suggestion(rep):
    rep("run", "-d", "--name", "worker", "true")
    assert 'did you mean "worker"?' in rep("logs", "wroker", status=1).stderr
    assert 'did you mean "cell-1"?' in rep("evacuate", "cel-1", status=1).stderr
    assert "give a number from 0" in rep("scale", "worker", "-1", status=2).stderr
    assert "runs once" in rep("scale", "worker", "2", status=1).stderr
    assert 'did you mean "worker"?' in rep("events", "wroker", status=1).stderr
    assert 'did you mean "cell-1"?' in rep("events", "--cell", "cel-1", status=1).stderr
    assert "not one of pending," in rep("ps", "--status", "runing", status=2).stderr
    assert "`rep ps` lists" in rep("ls", status=2).stderr
    assert "worker has no output" in rep("logs", "worker").stderr


def test_an_evacuation_with_nowhere_to_go_says_so_until_it_is_called_off(fleet):
    fleet("run", "--name", "tied", "--instances", "120", "--require", "container!=tied", "x")
    with fleet.spawn("evacuate", "cell-5") as waiting:
        assert waiting.stderr.readline().startswith(b"tied has nowhere to go: ")
        assert b"`rep evacuate --undo cell-5`" in waiting.stderr.readline()
        waiting.send_signal(signal.SIGSTOP)  # The cell is away for a moment as it restarts.
        fleet("evacuate", "--undo", "cell-5")
        waiting.send_signal(signal.SIGCONT)
        assert (b"called off" in waiting.stderr.read(), waiting.wait()) == (True, 1)
    fleet("rm", "tied")


def test_each_command_names_an_engine_that_has_gone(monkeypatch):
    monkeypatch.setattr(waiting, "UNPLACED_GRACE_S", 0)
    with cluster_in_background({"cells": 2}) as served:
        rep = Terminal(served.url)
        rep("run", "--name", "web", "--port", "80", "server")
        for cell in served.cluster.present():
            cell.executor.runtime.problem = "no engine answers"
        for status, *args in (
            (0, "ps"),
            (0, "cells"),
            (0, "cells", "cell-0"),
            (125, "run", "true"),
            (125, "exec", "web"),
            (1, "scale", "web", "2"),
        ):
            assert "no engine answers" in rep(*args, status=status).stderr, args


def test_no_cluster_or_something_else_at_the_address():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = Terminal(f"127.0.0.1:{closed.getsockname()[1]}")
        for args in (("ps",), ("cells",), ("logs", "a"), ("events",), ("blobs", "get", "a")):
            assert "Start one with `rep up -d`" in nobody(*args, status=1).stderr
        assert "rep up -d" in nobody("run", "true", status=125).stderr
        assert "not a URL" in nobody("ps", "--api", "http://a:b", status=2).stderr

        with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as other:
            url = f"http://127.0.0.1:{other.server_port}"
            for args in (("--api", url, "ps"), ("blobs", "--api", url, "rm", "a")):
                threading.Thread(target=other.handle_request).start()
                assert f"what answers at {url} is not `rep up`" in nobody(*args, status=1).stderr


@pytest.mark.parametrize(
    ("code", "also_spared"),
    [
        ("main(['--help'], standalone_mode=False)", {"msgspec", "http.client"}),
        ("import rep.cli.running, rep.cli.listings, rep.cli.applying", set()),
    ],
)
def test_heavy_libraries_are_not_imported(code, also_spared):
    script = f"import sys; from rep.cli import main; {code}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "click" in loaded
    assert not loaded & {"asyncio", "aiohttp", "docker", "rich", "structlog", "yaml", *also_spared}


def test_every_flag_that_the_manual_names_exists():
    names = main.list_commands(None)
    flags = {
        opt for name in names for each in main.get_command(None, name).params for opt in each.opts
    }
    for page in ("cluster", "workloads", "tutorial"):
        text = (ROOT / f"docs/{page}.md").read_text()
        assert set(re.findall(r"`rep ([a-z-]+)", text)) <= set(names)
        assert set(re.findall(r"`(--[a-z-]{2,})", text)) <= flags
