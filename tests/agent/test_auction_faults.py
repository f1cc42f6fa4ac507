"""The faults of `/state` and `/work`: over HTTP, and against the built-in auctioneer."""

import asyncio
import json
import time
from http.client import HTTPConnection, RemoteDisconnected
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from rep.cli import main
from rep.config.files import ConfigError, typed
from rep.model.profile import REQUEST_FAULTS, Fault
from rep.testing import RepCell, RepCluster
from tests.agent.test_faults import fleet, places, rep
from tests.support.placing import lrp, task, virtual
from tests.support.work import sim


class Target:
    """The first cell of a cluster, or a lone cell."""

    def __init__(self, server, cell_id, rep_url):
        self.server, self.cell_id, self._url = server, cell_id, urlsplit(rep_url)

    def fault(self, *args):
        return rep(self.server, "fault", self.cell_id, *args)

    def call(self, method, path, body=None):
        connection = HTTPConnection(self._url.netloc, timeout=30)
        try:
            connection.request(method, self._url.path + path, body and json.dumps(body))
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def offer(self, guid):
        return self.call("POST", "/work", {"Tasks": [{"TaskGuid": guid, "MemoryMB": 100}]})

    def state(self):
        return json.loads(self.call("GET", "/state")[1])

    def held(self):
        return [each["TaskGuid"] for each in self.state()["Tasks"]]


@pytest.fixture(params=["cluster", "lone"])
def cell(request):
    held = {"default_task": {"action": sim(hold=True)}}
    if request.param == "lone":
        with RepCell(**held) as server:
            yield Target(server, "cell-1", server.rep_url)
    else:
        with RepCluster(cells=1, auctioneer="none", **held) as server:
            yield Target(server, "cell-0", server.rep_urls["cell-0"])


def test_each_fault_of_work_strikes_as_often_as_its_count(cell):
    assert "ends after 2 more requests" in cell.fault("fail-work", "--count", "2")
    assert cell.offer("a") == (500, b"")
    assert cell.server.get("/api/faults")[0]["struck"] == 1
    assert [cell.offer(guid)[0] for guid in "bc"] == [500, 200]

    cell.fault("refuse-work", "--count", "1")
    assert [each["TaskGuid"] for each in json.loads(cell.offer("d")[1])["Tasks"]] == ["d"]
    assert cell.server.get("/api/work")[-1]["reason"] == "injected fault: refuse-work"

    cell.fault("lose-work-reply", "--count", "1")
    with pytest.raises((RemoteDisconnected, ConnectionResetError)):
        cell.offer("e")

    cell.fault("slow-work", "--count", "1", "--delay", "100ms")
    started_s = time.monotonic()
    assert cell.offer("f")[0] == 200
    assert time.monotonic() - started_s >= 0.099
    assert cell.held() == ["c", "e", "f"]
    assert cell.server.get("/api/faults") == []


def test_each_lie_about_the_state(cell):
    empty = cell.state()
    cell.offer("a")
    cell.fault("stale-state", "--count", "1")
    assert cell.state() == empty
    cell.fault("wrong-cell-id", "--count", "1")
    assert cell.state()["cell_id"] == f"not-{cell.cell_id}"
    cell.fault("garbage-state", "--count", "3")
    replies = {cell.call("GET", "/state") for _ in range(3)}
    assert [status for status, _ in replies] == [200] * 3
    for _, body in replies:
        with pytest.raises(json.JSONDecodeError):
            json.loads(body)
    assert cell.held() == ["a"]


def test_a_share_strikes_the_same_requests_for_the_same_seed(cell):
    def struck(seed):
        assert "on 30% of requests" in cell.fault("fail-state", "--share", "0.3", "--seed", seed)
        return [n for n in range(40) if cell.call("GET", "/state")[0] == 500]

    first = struck("1")
    assert 4 < len(first) < 20
    assert first == struck("1") != struck("2")


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"kind": "vanish", "share": 0.5}, "only for faults of /state and /work"),
        ({"kind": "crash", "seed": 0}, "only for faults of /state and /work"),
        ({"kind": "fail-work", "share": 30}, "share: "),
        ({"kind": "fail-work", "delay": "1s"}, "only for slow-state and slow-work"),
        ({"kind": "slow-work"}, 'needs a "delay"'),
    ],
)
def test_a_wrong_option_is_named(fields, error):
    with pytest.raises(ConfigError, match=error):
        typed(fields, Fault)


@virtual
@pytest.mark.parametrize("kind", REQUEST_FAULTS)
async def test_the_built_in_auctioneer_places_each_item_once_beside_a_bad_cell(kind):
    async with fleet(cells=2, memory_mb=1024, log_level="error") as (cluster, strike):
        cluster.bbs.desire_task(task("big", memory_mb=1000))
        await asyncio.sleep(1)
        # A stale cell lies only once it is full. Any other must have room, to be chosen.
        bad = "cell-0" if kind == "stale-state" else "cell-1"
        struck = strike(kind, "2m", bad, **({"delay": "1m"} if "slow" in kind else {}))
        cluster.bbs.desire_lrp(lrp("web", 3, memory_mb=100))
        await asyncio.sleep(100 if kind in ("stale-state", "lose-work-reply") else 200)
        assert struck.strikes.struck
        assert places(cluster) == [("cell-1", "RUNNING", "ORDINARY")] * 3
        verdicts = [each for each in cluster.work.verdicts if each.guid == "web"]
        assert sum(each.accepted for each in verdicts) == 3


@virtual
async def test_a_profile_repeats_a_fault_that_has_only_a_count():
    profile = {"faults": [{"kind": "fail-state", "every": "1s", "count": 2}]}
    async with fleet(cells=1, sim_profile=profile) as (cluster, _):
        machine = cluster.cells.machines["cell-0"]
        for _ in range(3):
            await asyncio.sleep(60)
            assert [await machine.answers_state() for _ in range(3)] == [False, False, True]


def test_a_scenario_with_a_share_repeats_for_its_seed(tmp_path):
    def waits(seed, *faults):
        tasks = [{"name": "job", "count": 1, "every": "20s"}]
        scenario = {"duration": "10m", "cells": 2, "seed": seed, "tasks": tasks, "faults": faults}
        (path := tmp_path / "s.json").write_text(json.dumps(scenario))
        result = CliRunner().invoke(main, ["simulate", str(path), "--json"])
        assert result.exit_code == 0, result.output
        (run,) = json.loads(result.stdout)["runs"]
        return {key: value for key, value in run.items() if key != "faults"}

    fault = {"at": "0s", "kind": "fail-work", "share": 0.5}
    assert waits(1, fault) == waits(1, fault) != waits(1)
    assert waits(1, fault | {"seed": 5}) != waits(1, fault | {"seed": 6})
