"""What the commands say when a cluster takes connections and does not answer."""

import os
import queue
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

from click.testing import CliRunner

from rep.cli import options
from rep.cli.events import events
from rep.cli.ps import ps
from rep.web import client
from tests.cli.terminal import running_cluster


def test_a_late_answer_is_announced_before_the_time_out(monkeypatch):
    told = []
    with socket.create_server(("127.0.0.1", 0)) as hung:
        url = f"http://127.0.0.1:{hung.getsockname()[1]}"

        def hang_up(text):
            told.append(text)
            hung.accept()[0].close()

        monkeypatch.setattr(client, "_SLOW_S", 0.01)
        monkeypatch.setattr(options, "notice", hang_up)
        result = CliRunner().invoke(ps, ["--api", url])
    assert told == [f"the cluster at {url} has not answered in 0 s; still waiting"]
    assert "lost the cluster" in str(result.exception)


def test_a_follower_says_when_the_cluster_hangs_and_when_it_is_back(tmp_path, monkeypatch):
    told = queue.Queue()
    monkeypatch.setattr(client, "_SLOW_S", 0.5)
    monkeypatch.setattr(client, "_WATCH_S", 0.01)
    monkeypatch.setattr(options, "notice", told.put)
    with ThreadPoolExecutor() as pool, running_cluster("sim", tmp_path) as rep:
        pid = client.Client(rep.url).get("info", into=dict)["pid"]
        os.kill(pid, signal.SIGSTOP)
        try:
            pool.submit(CliRunner().invoke, events, ["-f", "--api", rep.url])
            assert "has not answered" in told.get(timeout=60)
        finally:
            os.kill(pid, signal.SIGCONT)
        assert told.get(timeout=60) == "the cluster answers again"
