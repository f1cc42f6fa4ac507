"""Session numbers are part of the log format."""

import pytest

from tests.support.simulated import simulated_cell
from tests.support.work import download, emit_progress, lrp, parallel, serial, sim, task, upload

pytestmark = pytest.mark.looptime

HOOK = {"post_setup_hook": "/bin/true", "post_setup_user": "root"}


def sessions(cell, suffix):
    """Less the root's number, which depends on what else has happened."""
    found = {record["data"]["session"].partition(".")[2] for record in cell.log.find(suffix)}
    return sorted(found)


@pytest.mark.parametrize(("settings", "action"), [({}, "1.3.3.1.1"), (HOOK, "1.3.3.1.2")])
async def test_a_task(settings, action):
    uploads = parallel(upload("/a", "http://b/a"), upload("/b", "http://b/b"))
    steps = serial(download("http://b/app"), emit_progress(sim()), uploads)
    async with simulated_cell(**settings) as cell:
        await cell.run(task("t", steps, result_file="/result"))
        await cell.empty()
        assert sessions(cell, "node-create.created-container-in-garden") == ["1.3.2.1"]
        assert sessions(cell, "download-step.fetch-complete") == [f"{action}.1"]
        assert sessions(cell, "run-step.process-exit") == [f"{action}.2"]
        assert sessions(cell, "upload-successful") == [f"{action}.4", f"{action}.5"]
        assert sessions(cell, "containerstore-getfiles.complete") == ["1.1.1"]
        assert sessions(cell, "containerstore.destroy.complete") == ["1.3.1"]


async def test_an_lrp():
    async with simulated_cell(**HOOK) as cell:
        await cell.post(lrp("p", sim(), setup=download("http://b/droplet"), monitor=sim()))
        await cell.until(lambda: len(cell.log.find("monitor-run.run-step.process-exit")) == 2)
        node = "1.1.3.3.1"
        assert sessions(cell, "setup.download-step.fetch-complete") == [f"{node}.1.1"]
        assert sessions(cell, "node-run.run-step.running") == [f"{node}.2"]
        assert sessions(cell, "action.run-step.running") == [f"{node}.3.1"]
        assert sessions(cell, "transitioned-to-healthy") == [f"{node}.4.1"]
        assert sessions(cell, "monitor-run.run-step.running") == [f"{node}.5.1", f"{node}.6.1"]
        assert cell.log.find("containerstore-metrics.complete")[0]["data"]["session"] == "7.1.1.2"
