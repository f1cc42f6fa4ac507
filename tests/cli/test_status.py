"""`rep ps`, `rep cells` and `rep evacuate` on a cluster in trouble."""

import re
from pathlib import Path

import pytest

from rep.testing import RepCell, RepCluster
from tests.cli.terminal import Terminal, on_both_backends, running_cluster, until

_DEAF = "trap '' TERM; echo up; while :; do sleep 0.1; done"


def table(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()[1:]]


def test_the_listings_show_a_dead_cell_and_a_fault():
    with RepCluster(cells=2) as cluster:
        rep = Terminal(cluster.url)
        rep("run", "--name", "web", "--instances", "2", "--port", "8080", "x")
        rep("fault", "cell-1", "fail-downloads")
        rep("fault", "cell-0", "vanish")
        cluster.wait_for("/api/cells/cell-0", lambda cell: cell["status"] == "away")
        assert re.fullmatch(r"web lrp replacing 1/2 .* cell-0 has gone", table(rep("ps"))[0])
        assert sorted(row.split()[1] for row in table(rep("ps", "web"))) == ["running", "suspect"]
        assert " suspect " in table(rep("cells", "cell-0"))[-1]
        assert re.search("unhealthy .* injected fault: fail-downloads$", table(rep("cells"))[1])
        assert rep("evacuate", "--undo", "cell-0").stdout == "cell-0: ready\n"
        assert "vanish" not in rep("fault").stdout


def test_an_evacuation_with_nowhere_to_go_warns_and_shows_its_deadline():
    with RepCluster(cells=1) as cluster:
        rep = Terminal(cluster.url)
        rep("run", "--name", "web", "--instances", "2", "--port", "8080", "x")
        warning = "web has nowhere to go: no other cell takes work (2 instances)\n"
        said = rep("evacuate", "--dry-run", "cell-0", status=1).stderr
        assert said.startswith(warning)
        assert "2 instances would be stopped after 10m0s" in said
        assert rep.json("cells", "cell-0")["status"] == "ready"
        said = rep("evacuate", "--detach", "cell-0").stderr
        assert said.startswith(warning)
        assert "`rep evacuate --undo cell-0`" in said
        cluster.wait_for("/api/workloads", lambda rows: rows[0]["unplaced"])
        assert re.search(r" 2/2 .* an evacuation stops it in \d+m", table(rep("ps"))[0])
        assert re.search(r"what is left is stopped in \d+m", table(rep("cells"))[0])
        rep("evacuate", "--undo", "cell-0")
        assert table(rep("ps"))[0].startswith("web lrp running 2/2")


def test_a_cleared_evacuation_that_goes_on_is_listed_as_such():
    with RepCluster(cells=1) as cluster:
        rep = Terminal(cluster.url)
        rep("run", "--name", "web", "--port", "8080", "x")
        rep("fault", "cell-0", "evacuate")
        for args in (("cell-0", "clear"), ()):
            assert table(rep("fault", *args)) == ["cell-0 evacuate cleared, once it is empty"]


def test_a_lone_cell_says_why_it_stopped_a_task(tmp_path):
    with RepCell(backend="process", state_dir=str(tmp_path)) as cell:
        action = {"run": {"path": "sleep", "args": ["600"], "user": "vcap"}}
        item = {"TaskGuid": "job", "MemoryMB": 64, "DiskMB": 64, "definition": {"action": action}}
        cell.post("/work", {"Tasks": [item]})
        cell.wait_for_log("succeeded-running-container-in-garden")
    with RepCell(backend="process", state_dir=str(tmp_path)) as cell:
        reason = cell.get("/api/tasks/job")["failure_reason"]
        assert reason == "stopped because its cell was shut down"


def test_an_evacuation_that_times_out_fails():
    with RepCluster(cells=1, evacuation_timeout="200ms") as cluster:
        rep = Terminal(cluster.url)
        rep("run", "--name", "web", "--port", "8080", "x")
        assert "its evacuation timed out" in rep("evacuate", "cell-0", status=1).stderr


@on_both_backends
def test_real_work_outlives_an_undone_evacuation_and_shows_as_stopping_in_a_shutdown(
    backend, tmp_path
):
    flags = ("--cells", "1")
    with running_cluster(backend, tmp_path, *flags) as rep:
        rep("run", "-d", "--name", "job", "-m", "32M", _DEAF)
        rep("run", "--name", "web", "--instances", "1", "-m", "32M", _DEAF)
        until(lambda: all("up" in rep("logs", name).stdout for name in ("job", "web")))
        instance = rep("ps", "web", "--quiet").stdout
        rep("evacuate", "--detach", "cell-0")
        until(lambda: rep.json("ps")[0]["unplaced"])
        rep("evacuate", "--undo", "cell-0")
        assert rep("ps", "web", "--quiet").stdout == instance

        with rep.spawn("down") as down:
            seen = until(lambda: (now := rep("ps")).stderr and now)
            assert seen.stderr == "The cluster is shutting down.\n"
            assert down.wait() == 0
    with running_cluster(backend, tmp_path, *flags) as rep:
        assert rep.json("ps", "job")["failure_reason"] == "stopped because its cell was shut down"


@pytest.mark.parametrize(
    ("broken", "advice", "followed"),
    [
        ("instances: 1, command: 'true'", "`kind: task`", "kind: task, command: 'true'"),
        (
            "ports: [8080], start_timeout: 200ms, command: sleep 600",
            "`check: none`",
            "ports: [8080], start_timeout: 200ms, command: sleep 600, check: none",
        ),
    ],
)
def test_the_advice_after_a_crash_works(rep, broken, advice, followed):
    file = Path("rep.yml")
    file.write_text(f"{{name: advised, {broken}}}")
    said = rep("apply", status=1).stderr
    assert advice in said
    if "`rep rm advised` and" in said:
        rep("rm", "advised")
    file.write_text(f"{{name: advised, {followed}}}")
    rep("apply")


def test_the_advice_on_memory_can_be_pasted_into_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workload = "{{name: web, instances: 5, ports: [8080], command: x, {}: {}}}"
    with RepCluster(cells=2, memory_mb="1024") as cluster:
        rep = Terminal(cluster.url)
        Path("rep.yml").write_text(workload.format("memory", "2G"))
        rep("apply", "--detach")
        said = rep("explain", "web").stdout
        key, value = re.search(r"To fix: lower (\w+) of web to (\w+)", said).groups()
        Path("rep.yml").write_text(workload.format(key, value))
        assert "5 instances running" in rep("apply").stdout
