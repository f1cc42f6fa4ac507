"""Makes the fixture of the current format: `python -m tests.store.make_fixture`.

Run it once, in the commit that brings a format. A fixture that was released never changes.
"""

import asyncio
import json
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from rep.store.file import FORMAT_VERSION
from tests.support.agent import agent_process
from tests.support.cluster import cluster_process, desired_lrp, desired_task
from tests.support.work import download, env, lrp, serial, sh, sim, task, timeout

FORMATS = Path(__file__).parent / "formats"

_DONE = sh("", env=env(SIM_RESULT="résumé", SIM_OUTPUT="line\n" * 900))
_MIDWAY = serial(download("http://blobs.test/a"), sim(says="one\n"), timeout(10**9, sim(hold=True)))
_WEB = {"ports": [8080], "check_definition": {"checks": [{"tcp_check": {"port": 8080}}]}}


async def _cell(directory):
    async with agent_process("sim", directory, cell_id="cell-1") as agent:
        await agent.run(task("done", _DONE, result_file="/tmp/result"))
        await agent.run(task("failed", sim(9)))
        await agent.post(
            task("midway", _MIDWAY), lrp("web", sim(), **_WEB), lrp("bad", sim(after="1ms"))
        )
        await agent.lrp_is("web", "RUNNING")
        await agent.lrp_is("bad", "CRASHED")
        paths = ["/api/tasks/done", "/api/tasks/failed", "/api/lrps/bad", "/api/output/done"]
        return await _read_and_kill(agent, paths)


async def _cluster(directory):
    async with cluster_process(directory, "--backend", "sim") as api:
        await api.run(desired_task("done", _DONE, result_file="/tmp/result"))
        await api.call("POST", "/api/tasks", desired_task("midway", _MIDWAY))
        await api.apply(desired_lrp("web", 1, **_WEB))
        await api.apply(desired_lrp("web", 2, sim(says="two\n"), **_WEB))
        await api.apply(desired_lrp("removed"))
        await api.call("DELETE", "/api/lrps/removed")
        rules = {"properties": {"placement.host_ports": "80:8080/tcp"}}
        await api.apply(desired_lrp("idle", 0, network=rules, annotation="é", **_WEB))
        await api.call("PUT", "/api/blobs/notes.txt", data=b"a blob")
        paths = ["/api/tasks/done", "/api/lrps/idle", "/api/output/done", "/api/blobs/notes.txt"]
        await api.http.post(f"{api.url}/v1/domains/upsert", data=b"\x0a\x05tests")
        await api.apply(desired_lrp("leaving", **_WEB))
        return await _read_and_kill(api, paths, remove="/api/lrps/leaving")


async def _read_and_kill(client, paths, *, remove=None):
    await asyncio.sleep(1)  # Lets the background writer catch up.
    answers = {path: (await client.request("GET", path))[1] for path in paths}
    if remove:  # Its instance has been told to stop, and has not.
        await client.request("DELETE", remove)
    client.process.kill()
    return answers


async def main():
    for name, make in (("cell", _cell), ("cluster", _cluster)):
        target = FORMATS / str(FORMAT_VERSION) / name
        target.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            answers, state = await make(Path(scratch)), Path(scratch, "state")
            with closing(sqlite3.connect(state / "rep.db")) as db:
                db.execute("VACUUM")
            shutil.copy(state / "rep.db", target)
            if (state / "blobs").exists():
                shutil.copytree(state / "blobs", target / "blobs")
        expected = {"made_at_ns": time.time_ns(), "answers": answers}
        (target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
