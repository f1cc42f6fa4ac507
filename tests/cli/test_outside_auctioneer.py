"""Work that waits for `rep up --auctioneer URL` says so."""

import re
import socket
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from rep.cli import main, waiting
from rep.testing import RepCluster
from tests.support.cluster import desired_lrp, desired_task

ASKED = r"waiting for the auctioneer at http://127.0.0.1:\d+; last asked at \d\d:\d\d:\d\d UTC: "


def row(cluster, guid):
    found = cluster.wait_for(
        f"/api/workloads?guid={guid}", lambda rows: rows[0].get("last_auction")
    )
    return found[0]


def test_the_commands_name_an_auctioneer_that_is_not_there(monkeypatch, tmp_path):
    monkeypatch.setattr(waiting, "AUCTIONEER_GRACE_S", 0)
    (file := tmp_path / "rep.yml").write_text("name: web\ncommand: serve\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://user:secret@127.0.0.1:{closed.getsockname()[1]}"
        with RepCluster(auctioneer=url) as cluster:
            began_ns = time.time_ns()
            cluster.post("/api/tasks", desired_task("job"))
            attempt = row(cluster, "job")["last_auction"]
            assert attempt["problem"] == "connection refused"
            assert began_ns <= attempt["at"] <= time.time_ns()
            for command in (["ps"], ["explain", "job"]):
                said = CliRunner().invoke(main, command, env={"REP_API": cluster.url}).output
                assert re.search(ASKED + "connection refused", said.replace("REDACTED@", ""))
                assert "secret" not in said
            apply = ["apply", str(file), "--timeout", "1s"]
            said = CliRunner().invoke(main, apply, env={"REP_API": cluster.url}).output
            assert said.count("web is waiting for the auctioneer") == 1


@pytest.mark.parametrize(
    ("status", "result"), [(202, "it accepted the request"), (500, "status 500")]
)
def test_the_answer_is_given_until_the_work_has_a_cell(status, result):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.end_headers()

    with (
        HTTPServer(("127.0.0.1", 0), Handler) as server,
        RepCluster(auctioneer=f"http://127.0.0.1:{server.server_port}") as cluster,
    ):
        cluster.post("/api/lrps", desired_lrp("web", 1))
        server.handle_request()
        assert re.fullmatch(ASKED + result, row(cluster, "web")["reason"])
        item = {"process_guid": "web", "domain": cluster.get("/api/workloads")[0]["domain"]}
        cluster.post("/cells/cell-0/work", {"LRPs": [item]})
        (placed,) = cluster.wait_for("/api/workloads", lambda rows: not rows[0]["pending"])
        assert (placed["reason"], placed.get("last_auction")) == ("", None)
