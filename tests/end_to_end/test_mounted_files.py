"""`volume_mounted_files`, in real containers."""

import asyncio
import os

from tests.support.agent import agent_process, running_agent
from tests.support.work import lrp, sh, task

FILES = [{"path": "/db/password", "content": "hünter2\r\n"}, {"path": "empty", "content": ""}]
HERE = 'cd "$CONTAINER_ROOT/etc/cf-service-bindings"'


async def test_any_user_reads_the_files_and_they_go_with_the_container(backend, tmp_path):
    script = f"{HERE}; cat db/password empty; touch new 2>/dev/null || echo read-only"
    umask = os.umask(0o077)
    try:
        async with running_agent(backend, tmp_path, log_level="debug") as agent:
            done = await agent.run(task("t", sh(script), volume_mounted_files=FILES))
            assert not done["failed"]
            ending = "read-only\n" if backend == "docker" else ""
            assert await agent.output("t") == f"{FILES[0]['content']}{ending}"
            await agent.empty()
    finally:
        os.umask(umask)
    assert not list((tmp_path / "state/mounted-files").iterdir())


async def test_the_files_outlive_a_kill_and_strays_do_not(backend, tmp_path):
    settings = {"cell_id": f"test-{os.urandom(4).hex()}", "volume_mounted_files": str(tmp_path)}
    reads = sh(f"{HERE}; while test -s db/password; do sleep 0.1; done")
    async with agent_process(backend, tmp_path, **settings) as agent:
        await agent.post(lrp("web", reads, volume_mounted_files=FILES))
        actual = await agent.lrp_is("web", "RUNNING")
        agent.process.kill()
        await agent.process.wait()
    (root,) = await asyncio.to_thread(list, tmp_path.glob("rep-*/mounted-files"))
    assert root.stat().st_mode & 0o777 == 0o700
    (root / "stray").mkdir()
    async with agent_process(backend, tmp_path, check_log=False, **settings) as agent:
        assert [each.name for each in root.iterdir()] == [actual["instance_guid"]]
        assert (await agent.lrp_is("web", "RUNNING"))["instance_guid"] == actual["instance_guid"]
        await agent.stop(actual)
        await agent.empty()
    assert not list(root.iterdir())


async def test_a_directory_that_cannot_be_written_rejects_the_task(tmp_path):
    (tmp_path / "file").touch()
    async with running_agent(
        "process", tmp_path, volume_mounted_files=str(tmp_path / "file")
    ) as agent:
        done = await agent.run(task("t", sh("true"), volume_mounted_files=FILES))
    assert done["rejection_reason"].startswith("failed to create volume mounted files: ")
