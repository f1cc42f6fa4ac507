"""`rep simulate --auctioneer URL`, with an auctioneer that runs in real time on real sockets."""

import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests

from rep.bbs.wire import bridge
from rep.simulation.outside import auctions, endpoint

WEB = {"name": "web", "memory_mb": 256, "instances": 3}
HUGE = {"name": "huge", "memory_mb": 4096}


class Auctioneer:
    """Answers 202 at once, as Diego's does, and then gives each item to the emptiest cell."""

    def __init__(self, api, pool):
        self.api, self.pool, self.jobs = api, pool, []
        self.status, self.thinks_s, self.state_timeout_s, self.reports = 202, 0, 30, True

    def take(self, path, items):
        if self.status == 202:
            self.jobs.append(self.pool.submit(self.place, path, items))

    def place(self, path, items):
        time.sleep(self.thinks_s)
        free = {}
        for cell in requests.get(f"{self.api}/api/cells?brief=1").json():
            if cell["status"] == "away":
                continue
            with suppress(requests.Timeout):
                reply = requests.get(cell["rep_url"] + "/state", timeout=self.state_timeout_s)
                free[cell["rep_url"]] = reply.json()["AvailableResources"]["MemoryMB"]
        kind = "Tasks" if path == "/v1/tasks" else "LRPs"
        if kind == "LRPs":
            items = [lrp | {"index": i} for lrp in items for i in lrp["indices"]]
        for item in items:
            if free[best := max(free, key=free.get)] >= item["MemoryMB"]:
                free[best] -= item["MemoryMB"]
                requests.post(best + "/work", json={kind: [item]})
            elif self.reports:
                self.report(item)

    def report(self, item):
        if "TaskGuid" in item:
            path, message = "tasks/reject", "RejectTaskRequest"
            fields = {"task_guid": item["TaskGuid"], "rejection_reason": "no room"}
        else:
            path, message = "actual_lrps/fail", "FailActualLRPRequest"
            key = {name: item[name] for name in ("process_guid", "index", "domain")}
            fields = {"actual_lrp_key": key, "error_message": "no room"}
        requests.post(f"{self.api}/v1/{path}", data=bridge.encode(message, fields))


@pytest.fixture
def auctioneer(unused_tcp_port):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            found.take(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(found.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadPoolExecutor(1) as pool, HTTPServer(("127.0.0.1", 0), Handler) as server:
        found = Auctioneer(f"http://127.0.0.1:{unused_tcp_port}", pool)
        found.url = f"http://127.0.0.1:{server.server_port}"
        found.flags = "--auctioneer", found.url, "--listen", f"127.0.0.1:{unused_tcp_port}"
        found.patient = *found.flags, "--quiet-time", "1m"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield found
        server.shutdown()


def test_time_waits_for_the_auctioneer_so_its_speed_leaves_no_trace(simulate, auctioneer):
    scenario = {
        "duration": "100s",
        "sim_profile": "realistic",
        "apps": [WEB, HUGE],
        "tasks": [{"name": "job", "every": "30s", "takes": "1s"}, {**HUGE, "name": "big"}],
        "faults": [{"at": "40s", "kind": "vanish", "cells": "cell-0"}],
    }
    quick = simulate(scenario, *auctioneer.patient, "--json")
    auctioneer.thinks_s = 0.05
    assert simulate(scenario, *auctioneer.patient, "--json").stdout == quick.stdout
    (run,) = json.loads(quick.stdout)["runs"]
    assert run["auctioneer"]["auctions"] * 2 == len(auctioneer.jobs) > 10
    assert (run["auctioneer"]["ended_by_silence"], quick.stderr) == (0, "")
    assert run["waiting"]["instance_placed"]["percentiles_s"][50] == 0
    assert {each["reason"] for each in run["placement_failures"]["reasons"]} == {"no room"}
    assert run["timeline"]["missing"][-1] == 1


def test_it_is_compared_with_a_built_in_placement(runs, auctioneer, tmp_path):
    flags = "--placement", "spread", "--log-dir", "logs"
    outside, built_in = runs({"apps": [WEB]}, *auctioneer.patient, *flags)
    assert (outside["placement"], built_in["placement"]) == (auctioneer.url, "spread")
    assert outside["apps"] == built_in["apps"]
    assert "auctioneer" not in built_in
    assert all((tmp_path / f"logs/{n}/cell-0.log").exists() for n in (1, 2))


def test_work_that_is_dropped_in_silence_counts_as_unplaced(simulate, auctioneer):
    auctioneer.reports = False
    flags = "--quiet-time", "200ms", "--require", "unplaced=0"
    result = simulate({"apps": [HUGE], "duration": "40s"}, *auctioneer.flags, *flags, status=1)
    assert "huge: the auctioneer neither placed it nor said why" in result.stdout
    assert "2 of 2 auctions left work neither placed nor reported" in result.stderr


def test_a_slow_cell_meets_the_auctioneers_real_time_out(runs, auctioneer):
    auctioneer.state_timeout_s = 1.5
    faults = [{"at": "0s", "kind": "slow-state", "cells": "cell-0", "delay": "1h"}]
    scenario = {"duration": "1m", "apps": [{**WEB, "at": "1s"}], "faults": faults}
    (run,) = runs(scenario, *auctioneer.patient)
    assert [cell["memory"][-1] for cell in run["balance"]["cells"]] == [0, 0.75]
    assert run["auctioneer"]["slow_requests"] == 1
    assert 0 < run["waiting"]["instance_placed"]["mean_s"] < 30


def test_an_auctioneer_that_fails_or_hangs_ends_the_run(simulate, auctioneer, monkeypatch):
    auctioneer.status = 500
    failed = simulate({"apps": [WEB]}, *auctioneer.flags, status=1).stderr
    assert f'the auctioneer has failed: Post "{auctioneer.url}/v1/lrps": status 500' in failed
    monkeypatch.setattr(auctions, "AUCTION_TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}"
        flags = "--auctioneer", url, "--listen", "127.0.0.1:0", "--quiet-time", "10ms"
        assert "is not over after" in simulate({"apps": [WEB]}, *flags, status=1).stderr


def test_an_auctioneer_is_awaited_and_given_its_configuration(simulate, monkeypatch, tmp_path):
    monkeypatch.setattr(endpoint, "START_TIMEOUT_S", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        flags = "--listen", "127.0.0.1:0", "--tls", "--state-dir", "state"
        result = simulate({"apps": [WEB]}, "--auctioneer", f"https://{address}", *flags, status=1)
    assert f"no auctioneer at https://{address}: Connection refused" in result.stderr
    assert "auctioneer -config state/auctioneer.json" in result.stderr
    assert json.loads((tmp_path / "state/auctioneer.json").read_text())["listen_address"] == address


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tls"], "--tls needs --auctioneer"),
        (["--auctioneer", "none"], "must be a URL"),
        (["--auctioneer", "127.0.0.1:9016"], "must be a URL"),
        (["--auctioneer", "http://127.0.0.1:9016", "--quiet-time", "0s"], "must be positive"),
    ],
)
def test_bad_flags_are_refused(simulate, flags, message):
    assert message in simulate("day", *flags, status=2).stderr
