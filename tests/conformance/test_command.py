"""`rep conformance`, and the example auctioneer that must pass it."""

import json
import os
import re
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from aiohttp import web
from click.testing import CliRunner

from rep.cli import main
from rep.config.tls import bbs_context, server_context
from rep.conformance.results import Result, as_junit
from rep.conformance.trials import TRIALS
from rep.model.config import Config
from rep.testing import RepCluster, RepConformance
from tests.support.auctioneers import EXAMPLE, Example, serving
from tests.support.cluster import desired_lrp
from tests.support.reference import ROOT


def conformance(*args, status):
    result = CliRunner().invoke(main, ["conformance", *map(str, args)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def address(unused_tcp_port_factory):
    return f"127.0.0.1:{unused_tcp_port_factory()}"


def test_the_example_passes_every_trial(address, unused_tcp_port_factory, tmp_path):
    port, report = unused_tcp_port_factory(), tmp_path / "report.xml"
    flags = ["--auctioneer", f"http://127.0.0.1:{port}", "--listen", address, "--patience", "20s"]
    environ = os.environ | {"REP_API": f"http://{address}"}
    with subprocess.Popen([sys.executable, EXAMPLE, str(port)], env=environ) as auctioneer:
        try:
            printed = conformance(*flags, "--strict", "--junit", report, status=0).stdout
        finally:
            auctioneer.terminate()
    assert re.findall(r"^pass  (\S+)", printed, re.M) == list(TRIALS)
    assert printed.splitlines()[-1] in (ROOT / "docs/conformance.md").read_text()
    suite = ElementTree.parse(report).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures")] == [str(len(TRIALS)), "0"]


class Packs(Example):
    """Fills the first cell, whatever it holds, and answers with text that is unfit to print."""

    async def handle(self, request):
        await super().handle(request)
        return web.Response(status=202, text="\x1b[2J\ufffe<")

    def fits(self, state, item):
        return True

    def choose(self, candidates, states, item):
        return candidates[0]


def test_only_a_required_trial_decides_the_verdict(address, tmp_path):
    report = tmp_path / "report.xml"
    with serving(Packs, f"http://{address}") as server:
        flags = ["--auctioneer", server.url, "--listen", address, "--patience", "20s"]
        printed = conformance(*flags, "--only", "spreads-cells", status=0).stdout
        only = ["--only", "memory-limit,spreads-cells", "--only", "places-all"]
        found = conformance(*flags, *only, "--json", "--junit", report, status=1).stdout
        conformance(*flags, "--only", "spreads-cells", "--strict", status=1)
    assert "fail  spreads-cells" in printed
    assert re.search(r"auctioneer +POST /cells/spreads-cells-0/work web-\w+/0", printed)
    verdict = json.loads(found)
    assert [each["outcome"] for each in verdict["trials"]] == ["passed", "failed", "failed"]
    assert not verdict["passed"]
    why = [each for each in verdict["trials"][1]["requests"] if each["shows_why"]]
    assert any(each["answer"].startswith("refused more") for each in why)
    cases = ElementTree.parse(report).findall("*/testcase")
    assert [[each.tag for each in case] for case in cases] == [[], ["failure"], ["skipped"]]


def test_an_auctioneer_that_does_nothing_is_soon_given_up(address):
    class Idle(Example):
        async def auction(self, items):
            pass

    with serving(Idle) as server:
        flags = ["--auctioneer", server.url, "--listen", address, "--patience", "50ms"]
        printed = conformance(*flags, status=1).stdout
    assert f"does it find the cells at http://{address}?" in printed
    assert f"{len(TRIALS) - 4} were skipped: the auctioneer offered no work" in printed


def test_one_that_is_stopped_by_bad_cells_still_gets_the_later_trials(address):
    class Fussy(Example):
        async def states(self):
            cells = await self.call("GET", f"{self.api}/api/cells?brief=1")
            states = [await self.state(cell) for cell in cells]
            return states if all(states) else []

    trials = "stacks,evacuating-cell,failing-state,garbage-state,bad-request"
    with serving(Fussy, f"http://{address}") as server:
        flags = ["--auctioneer", server.url, "--listen", address, "--patience", "500ms"]
        printed = conformance(*flags, "--only", trials, status=1).stdout
    assert "FAIL  garbage-state" in printed
    assert "skip" not in printed


def test_mistakes_are_named(address, tmp_path):
    report = tmp_path / "report.xml"
    assert "--auctioneer http://" in conformance(status=2).output
    assert "must be a URL" in conformance("--auctioneer", "none", status=2).output
    assert 'did you mean "burst"' in conformance("--only", "brust", status=2).output
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}"
        flags = ["--auctioneer", url, "--listen", address, "--only", "stacks", "--wait", "50ms"]
        printed = conformance(*flags, "--junit", report, status=1).output
    assert "no auctioneer listens at" in printed
    (failure,) = ElementTree.parse(report).findall("*/testcase/failure")
    assert "no auctioneer listens at" in failure.get("message")
    assert "secret" not in printed + report.read_text()


def test_junit_holds_whatever_an_auctioneer_has_sent():
    result = Result(
        name="t", level="required", summary="", outcome="failed", reason="\x1b<\uffff", duration_s=2
    )
    case = ElementTree.fromstring(as_junit([result], strict=False)).find("*/testcase")
    assert case.attrib == {"classname": "conformance.required", "name": "t", "time": "2.000"}
    assert case.find("failure").get("message") == r"\x1b<\uffff"


def test_the_list_and_the_page_agree():
    page = (ROOT / "docs/conformance.md").read_text()
    listed = json.loads(conformance("--list", "--json", status=0).stdout)
    assert [
        each for each in listed if f"| `{each['name']}` | {each['summary']} |" not in page
    ] == []
    assert len(conformance("--list", "--only", "good", status=0).stdout.splitlines()) == 1 + 8


def test_trials_run_over_mutual_tls_and_leave_a_clusters_records_alone(tmp_path):
    with RepCluster(state_dir=str(tmp_path), tls=True) as cluster:
        cluster.put("/api/lrps/web", desired_lrp("web"))
        cluster.wait_for_instances("web")
    files = {"ca_cert_file": "ca.crt", "cert_file": "rep.crt", "key_file": "rep.key"}
    config = Config(**{key: str(tmp_path / "tls" / name) for key, name in files.items()})
    tls = {"server_tls": server_context(config), "client_tls": bbs_context(config)}
    with (
        RepConformance(tls=True, state_dir=str(tmp_path)) as bench,
        serving(Example, bench.url, **tls) as server,
    ):
        bench.auctioneer = server.url
        for trial in ("places-all", "lost-reply"):
            bench.check(trial, patience_s=20)
        assert bench.cfdot_env["BBS_URL"].startswith("https://")
    with RepCluster(state_dir=str(tmp_path)) as cluster:
        assert len(cluster.wait_for_instances("web")) == 1


def test_the_pages_pytest_example(tmp_path, unused_tcp_port):
    page = (ROOT / "docs/conformance.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.S)[1].replace("9016", str(unused_tcp_port))
    (path := tmp_path / "test_example.py").write_text(code.replace("config/", f"{ROOT}/config/"))
    command = [sys.executable, "-m", "pytest", path, "-k", "stacks or spreads"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"3 passed, {len(TRIALS) - 3} deselected in" in done.stdout, done.stdout
