"""What the commands say when a cluster takes connections and does not answer."""

import socket

from click.testing import CliRunner

from rep.cli import options
from rep.cli.ps import ps
from rep.web import client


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
