"""The documentation's commands and examples are run, and its lists and links are checked."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rep.config.inert_keys import INERT_KEYS
from rep.model.config import Config
from tests.support.reference import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="no curl")


def blocks(page, language):
    """The text of each of a page's code blocks in that language."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def shell(script, **options):
    done = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_readmes_make_targets(tmp_path):
    targets = re.findall(r"^make (\w+)", blocks("README.md", "sh")[0], re.M)
    assert targets == ["demo", "test"]
    fresh = f"make VENV={tmp_path}/venv"
    assert "pytest" in shell(f"{fresh} --dry-run test", cwd=ROOT)
    assert "needs Python 3.11" in shell(f"! {fresh} PYTHON=false demo 2>&1", cwd=ROOT)
    installed = f"make VENV={sys.prefix} --old-file={sys.prefix}/.run"
    assert "every resource came back" in shell(f"{installed} demo ARGS=", cwd=ROOT)


def with_rep(**variables):
    """An environment with `rep` on the PATH, and with these variables."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "no_proxy": "*", **variables}


@needs_curl
def test_the_readmes_cluster(backend, tmp_path):
    _, start, *session = blocks("README.md", "sh")[1].splitlines()
    ready = tmp_path / "ready.json"
    environ = with_rep(REP_BACKEND=backend, REP_LISTEN="127.0.0.1:0")
    shell(start.replace(" -d ", f" -d --ready-file {ready} "), env=environ)
    cluster = json.loads(ready.read_text())
    script = "\n".join(session).replace("8889", cluster["api_url"].rpartition(":")[2])
    try:
        printed = shell(script, cwd=ROOT, env=environ | {"REP_API": cluster["api_url"]})
    finally:
        if ready.exists():
            os.kill(cluster["pid"], signal.SIGTERM)
    assert printed.startswith("hello\n")
    assert "Hello from a Diego cell" in printed
    assert "4 instances running" in printed


@needs_curl
def test_the_readmes_cell(backend, tmp_path):
    serve, session, reading = blocks("README.md", "sh")[-3:]
    any_port = "127.0.0.1:0"
    ports = {"REP_LISTEN_ADDR": any_port, "REP_LISTEN_ADDR_SECURABLE": any_port}
    environ = with_rep(REP_BACKEND=backend, **ports)
    with subprocess.Popen(
        ["sh", "-c", f"exec {serve}"], cwd=tmp_path, env=environ, stderr=subprocess.PIPE, text=True
    ) as cell:
        try:
            ready = next(line for line in cell.stderr if "is ready" in line)
            address = re.search(r"127.0.0.1:\d+", ready)[0]
            replies = shell(session.replace("localhost:1800", address), env=environ).splitlines()
        finally:
            cell.send_signal(signal.SIGINT)
    assert cell.returncode == 0
    assert replies[:2] == ['{"LRPs":null,"Tasks":null}', "hello, cell"]
    assert [json.loads(replies[2])[key] for key in ("state", "failed")] == ["Completed", False]
    assert "hello" in shell(reading, cwd=tmp_path, env=environ)


def test_the_examples_of_the_pytest_fixtures(tmp_path):
    examples = [each for each in blocks("docs/auctioneer.md", "python") if "import pytest" in each]
    for n, example in enumerate(examples):
        (tmp_path / f"test_example_{n}.py").write_text(example)
    assert "2 passed" in shell(f"{sys.executable} -m pytest --strict-markers", cwd=tmp_path)


def test_every_key_is_documented():
    for page, keys in (("configuration", Config.__struct_fields__), ("diego", INERT_KEYS)):
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [key for key in keys if f"`{key}`" not in text] == []


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert not broken


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}
