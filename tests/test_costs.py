"""What everyday work costs, in counts that do not depend on the machine.

Raise a bound only for a cost that the work really needs, and look at `make bench` first.
"""

import json
import re
import subprocess
import sys
from collections import Counter

import pytest

from rep.store.disk import DiskStore
from rep.testing.background import cluster_in_background
from tests.support.agent import running_agent
from tests.support.engine import ensure_image
from tests.support.engine_proxy import EngineProxy
from tests.support.work import ROOTFS, sh, task

COUNTING_REP = """
import json, sys
before, requests, described = set(sys.modules), [], []

def note_request(event, args):
    if event == "http.client.send" and b" HTTP/1.1" in args[1]:
        requests.append(args[1].decode().partition(" HTTP")[0])

def note_description(frame, event, _arg):
    if event == "call" and frame.f_code.co_name == "multi_type_info":
        described.extend(each.__name__ for each in frame.f_locals["types"])

sys.addaudithook(note_request)
from rep.cli import main
sys.setprofile(note_description)
main(sys.argv[1:], standalone_mode=False)
modules = sorted(set(sys.modules) - before)
print(json.dumps({"modules": modules, "requests": requests, "described": described}))
"""

CALLS_OF_A_TASK = {
    "GET /images/ID/json": 1,
    "POST /containers/create": 1,
    "POST /containers/ID/start": 1,
    "GET /containers/ID/json": 3,
    "POST /containers/ID/attach": 2,
    "DELETE /containers/ID": 1,
    "GET /volumes": 1,
}
PERIODIC_CALL = re.compile(r"GET /_ping|GET /containers/json|.*/stats\?|.*\bsize=1")


@pytest.fixture(scope="module")
def rep_run():
    """What one `rep run -- true` has imported, requested and had msgspec describe."""
    with cluster_in_background({"backend": "sim", "cells": 1}) as served:
        arguments = ("run", "--api", served.url, "--name", "t", "--", "true")
        printed = subprocess.check_output([sys.executable, "-c", COUNTING_REP, *arguments])
    return json.loads(printed.splitlines()[-1])


def test_the_modules_that_rep_run_imports(rep_run):
    packages = Counter(name.partition(".")[0] for name in rep_run["modules"])
    # Some Pythons do not list the modules that they generate, whose names start with "_".
    outside = {name for name in packages.keys() - sys.stdlib_module_names if name[0] != "_"}
    assert outside - {"typing_extensions"} == {"rep", "click", "msgspec"}
    assert packages["rep"] <= 64
    assert packages["click"] + packages["msgspec"] <= 28


def test_the_requests_that_rep_run_makes(rep_run):
    is_poll = re.compile(r"GET /api/workloads\?guid=(t&kind=task)?$").match
    assert [each.partition("?")[0] for each in rep_run["requests"] if not is_poll(each)] == [
        "GET /api/workloads",
        "GET /api/info",
        "GET /api/output/t",
        "POST /api/tasks",
        "GET /api/tasks/t",
    ]


def test_the_types_that_rep_run_describes(rep_run):
    assert sorted(rep_run["described"]) == ["ShortTask", "Task"]


async def test_the_commits_that_a_task_waits_for(tmp_path, monkeypatch):
    commit, waits = DiskStore.commit, []

    async def counted(store):
        waits.append(store)
        await commit(store)

    async with running_agent("sim", tmp_path) as agent:
        monkeypatch.setattr(DiskStore, "commit", counted)
        assert not (await agent.run(task("t", sh("true"))))["failed"]
        await agent.empty()
        # Its reservation, its step's beginning, its outcome, and that again before its removal.
        assert 0 < len(waits) <= 4


@pytest.mark.docker
async def test_the_calls_to_the_engine_for_a_task(tmp_path, monkeypatch):
    async def calls(guid, rootfs):
        proxy.requests.clear()
        assert not (await agent.run(task(guid, sh("true"), item={"RootFs": rootfs})))["failed"]
        await agent.empty()
        lines = (each.partition("?")[0] for each in proxy.requests if not PERIODIC_CALL.match(each))
        return Counter(re.sub(r"(?<=s/)(?!create).+?(?=/[a-z]+$|$)", "ID", line) for line in lines)

    ensure_image("rep-test/plain:v1")
    image = "docker:///rep-test/plain#v1"
    async with EngineProxy() as proxy:
        monkeypatch.setenv("DOCKER_HOST", proxy.url)
        async with running_agent("docker", tmp_path) as agent:
            assert await calls("on-the-stack", ROOTFS) == CALLS_OF_A_TASK
            await calls("fills-the-toolbox-volume", image)
            assert await calls("on-an-image", image) == CALLS_OF_A_TASK | {"GET /volumes/ID": 1}
