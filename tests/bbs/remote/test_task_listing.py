import pytest

from rep.bbs.remote import transport
from rep.bbs.wire import bridge
from rep.bbs.wire.task_listing import take_tasks
from tests.bbs.embedded.harness import task

FILES = [{"path": "a", "content": "x" * 100_000}]


async def test_the_files_of_a_cells_tasks_do_not_count_against_the_limit(diego, bbs, monkeypatch):
    monkeypatch.setattr(transport, "MAX_REPLY_BYTES", 2**20)
    guids = [f"t{n}" for n in range(40)]
    for guid in guids:
        diego.bbs.records.desire_task(task(guid, volume_mounted_files=FILES))
        await diego.bbs.records.start_task(guid, "a")
    assert [each.task_guid for each in await bbs.tasks_on("a")] == guids
    assert (await bbs.task("t0")).volume_mounted_files[0].content == FILES[0]["content"]


@pytest.mark.parametrize("step", [1, 2, 7, 10_000])
def test_a_list_may_arrive_in_pieces_of_any_size(step):
    files = [{"path": "a", "content": "x" * 300}]
    tasks = [task(guid, volume_mounted_files=files) for guid in "ab"]
    data = bridge.encode("TasksResponse", {"tasks": tasks})
    kept, arrived = b"", bytearray()
    for at in range(0, len(data), step):
        arrived += data[at : at + step]
        kept += take_tasks(arrived)
    assert (kept, arrived) == (bridge.encode("TasksResponse", {"tasks": [*map(task, "ab")]}), b"")
