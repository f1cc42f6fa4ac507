"""`rep serve` is killed, and started again on the same state_dir."""

import asyncio
import os
import subprocess
from contextlib import asynccontextmanager

import pytest

from tests.support.agent import ALL_ACCEPTED, REP, agent_process
from tests.support.blobstore import make_tar
from tests.support.engine import leftovers
from tests.support.waiting import eventually
from tests.support.witness import open_witness
from tests.support.work import download, lrp, serial, sh, sim, task, timeout


@pytest.fixture
def cell(backend, tmp_path):
    """Starts the same cell each time that it is called."""
    cell_id = f"test-{os.urandom(4).hex()}"

    @asynccontextmanager
    async def start(*, kill=False, **settings):
        async with agent_process(backend, tmp_path, cell_id=cell_id, **settings) as agent:
            yield agent
            if kill:
                agent.process.kill()

    yield start
    if backend == "docker":
        assert not leftovers(cell_id)


@pytest.fixture
async def witness(backend):
    async with open_witness(backend) as witness:
        yield witness


async def test_work_goes_on_through_a_kill(cell, witness, blobs):
    url = blobs.put("app.tar", make_tar({"data": b"cached"}))
    cached = [{"from": url, "to": "/opt/app", "cache_key": "k"}]
    serve = f"{witness.visit('web')}; echo up; exec sleep 3600"
    steps = serial(
        sh(f"{witness.visit('first')}; echo first"),
        download(url),
        sh(f"echo before; {witness.visit('gate')}; echo after"),
        sh('cat "$CONTAINER_ROOT/opt/app/data" > "$CONTAINER_ROOT/tmp/result"; echo last'),
    )
    witness.hold("gate")
    async with cell(kill=True) as agent:
        await agent.post(
            lrp("web", sh(serve), ports=[8080]),
            task("goes-on", steps, result_file="/tmp/result", cached_dependencies=cached),
            task("fails", timeout(600_000, sh(f"{witness.visit('gate')}; echo bye; exit 9"))),
        )
        await agent.printed("web", "up")
        await agent.printed("goes-on", "before")
        await eventually(lambda: witness.visits["gate"] == 2)
        web, state = await agent.lrp_is("web", "RUNNING"), await agent.get("/state")
        assert await agent.post(task("just-accepted", sh("true"))) == ALL_ACCEPTED
    downloads = len(blobs.requests)
    witness.release("gate")
    async with cell() as agent:
        assert (await agent.finished("goes-on"))["result"] == "cached"
        assert (await agent.finished("fails"))["failure_reason"].endswith("Exited with status 9")
        assert not (await agent.finished("just-accepted"))["failed"]
        assert await agent.output("goes-on") == "first\nbefore\nafter\nlast\n"
        assert (await agent.output("fails"), await agent.output("web")) == ("bye\n", "up\n")
        now = await agent.until("/state", lambda it: not it["Tasks"])
        assert now["LRPs"] == state["LRPs"]
        assert now["AvailableResources"]["MemoryMB"] == 4096 - 64
        assert await agent.lrp_is("web", "RUNNING") == web
    assert witness.visits == {"web": 1, "first": 1, "gate": 2}
    assert len(blobs.requests) == downloads


async def test_output_that_was_lost_meanwhile_is_marked(cell, witness):
    witness.hold("gate")
    script = f"echo start; {witness.visit('gate')}; seq 3000000; {witness.visit('done')}"
    async with cell(kill=True) as agent:
        await agent.post(task("t", sh(script)))
        await eventually(lambda: witness.visits["gate"])
    witness.release("gate")
    await eventually(lambda: witness.visits["done"])
    async with cell() as agent:
        assert not (await agent.finished("t"))["failed"]
        lines = (await agent.output("t")).splitlines()
    marker = max(n for n, line in enumerate(lines) if "dropped" in line)
    numbers = list(map(int, lines[marker + 2 :]))
    assert numbers == list(range(numbers[0], 3_000_001))


async def test_kept_containers_never_notice_an_upgrade(cell, witness):
    script = f"trap '{witness.visit('term')}; exit' TERM; echo up; while :; do sleep 0.1; done"
    async with cell(keep_containers_on_exit=True) as agent:
        await agent.post(lrp("web", sh(script)))
        await agent.printed("web", "up")
        web = await agent.lrp_is("web", "RUNNING")
    assert agent.process.returncode == 0
    async with cell() as agent:
        assert await agent.lrp_is("web", "RUNNING") == web
        assert not witness.visits
    assert witness.visits == {"term": 1}


async def test_clean_removes_what_a_dead_cell_left_and_spares_a_live_one(cell, tmp_path):
    async def clean():
        command = (*REP, "clean", "--state-dir", tmp_path / "state")
        return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)

    async with cell(kill=True) as agent:
        await agent.post(task("t", sh("echo up; exec sleep 3600")))
        await agent.printed("t", "up")
        refused = await clean()
        assert refused.returncode
        assert "is in use by process" in refused.stderr
    assert [(await clean()).stdout for _ in range(2)] == ["t\n", ""]
    async with cell() as agent:
        assert (await agent.finished("t"))["failed"]
        await agent.empty()


@pytest.fixture
def small_disk(tmp_path):
    state = tmp_path / "state"
    state.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", state]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a small disk")
    yield state
    subprocess.run(["umount", "--lazy", state], check=True)


async def test_a_full_disk_refuses_new_work_and_loses_none(small_disk, tmp_path):
    settings = {"cell_id": "c", "max_containers": 1000, "memory_mb": "99999", "disk_mb": "999999"}
    async with agent_process("sim", tmp_path, **settings) as agent:
        await agent.post(task("held", sim(hold=True)))
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(48 * 2**20))
        accepted = ["held"]
        while await agent.post(task(guid := f"t{len(accepted)}", sim())) == ALL_ACCEPTED:
            accepted.append(guid)
        assert "full" in (await agent.get("/api/work"))[-1]["reason"]
        assert (await agent.request("POST", "/sim/end/held", json={"result": ""}))[0] < 300
        for guid in accepted:
            await agent.finished(guid)
        await agent.empty()
        agent.process.kill()
    async with agent_process("sim", tmp_path, **settings) as agent:
        assert [(await agent.finished(guid))["failed"] for guid in accepted] == [False] * len(
            accepted
        )
        assert await agent.post(task("later", sim())) != ALL_ACCEPTED
        (small_disk / "filler").unlink()

        async def takes_work():
            return await agent.post(task("later", sim())) == ALL_ACCEPTED

        await eventually(takes_work, interval_s=0.2)
