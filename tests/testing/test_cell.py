import pytest

import rep
import rep.lager
import rep.testing
from rep.base.errors import RepError
from rep.testing import RepCell, assert_conforms
from tests.support.work import lrp, sh, sim, task, work

pytestmark = pytest.mark.rep_cell(zone="module", cell_id="module")


def test_the_public_names():
    assert rep.__all__ == ["__version__"]
    assert rep.testing.__all__ == ["RepCell", "RepCluster", "RepConformance", "assert_conforms"]
    lager = ["Finding", "Level", "LogReadError", "Record", "Report", "check_log", "read_records"]
    assert rep.lager.__all__ == lager


@pytest.mark.rep_cell(zone="own")
def test_the_nearest_marker_wins(rep_cell):
    state = rep_cell.get("/state")
    assert (state["Zone"], state["cell_id"], state["rep_url"]) == (
        "own",
        "module",
        rep_cell.rep_url,
    )


def test_waits_give_what_they_waited_for(rep_cell):
    rep_cell.post("/work", work(lrp("p", index=1), task("t", sim(says="42"))))
    assert rep_cell.wait_for_lrp("p", index=1)["index"] == 1
    assert rep_cell.wait_for_task("t")["failed"] is False
    assert rep_cell.get("/api/output/t") == "42"
    assert rep_cell.wait_for_log("process-exit", {"guid": "t"}).data["exitStatus"] == 0
    assert_conforms(rep_cell.log)


@pytest.mark.rep_cluster({"cells": 1})
def test_a_marker_takes_a_table_too(rep_cluster):
    assert list(rep_cluster.rep_urls) == ["cell-0"]


def test_a_wait_that_runs_out_says_what_it_saw(rep_cell):
    with pytest.raises(AssertionError, match=r'task t to be Completed; last saw .*no task "t"'):
        rep_cell.wait_for_task("t", timeout_s=0)
    with pytest.raises(AssertionError, match=r"a record tarted .*'rep.started'"):
        rep_cell.wait_for_log("tarted", timeout_s=0)


def test_an_error_status_raises_with_its_cause(rep_cell):
    with pytest.raises(AssertionError, match=r"POST /work gave 400: .*Tasks\[0\].MemoryMB"):
        rep_cell.post("/work", {"Tasks": [{"MemoryMB": "1"}]})


def test_a_log_that_does_not_conform_is_refused_with_its_line(rep_cell):
    with pytest.raises(AssertionError, match="does not conform"):
        assert_conforms(rep_cell.log.replace(b'"log_level":1', b'"log_level":9', 1))


def test_leaving_does_not_wait_for_a_stubborn_workload():
    with RepCell(backend="process", graceful_shutdown_interval="1h") as cell:
        cell.post("/work", work(lrp("p", sh("trap '' TERM; echo up; exec sleep 600"))))
        cell.wait_for_state(lambda _: cell.get("/api/output/p"))
    assert cell.records[-1].message == "rep.exited"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"zome": "z"}, "^unknown key.*did you mean"), ({"listen_addr": "0.0.0.0:0"}, "insecure")],
)
def test_a_cell_that_cannot_start_raises_the_cause(settings, cause):
    with pytest.raises(RepError, match=cause), RepCell(**settings):
        pass


def test_the_factory_starts_cells_with_settings_over_the_markers(rep_cell_factory):
    states = [rep_cell_factory(zone=zone).get("/state") for zone in ("a", "b")]
    assert [(each["cell_id"], each["Zone"]) for each in states] == [("module", z) for z in "ab"]
