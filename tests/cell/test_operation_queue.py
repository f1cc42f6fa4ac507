import asyncio

import pytest

from rep.base.nursery import Nursery
from rep.cell.operation_queue import OperationQueue

pytestmark = pytest.mark.looptime


async def test_one_runs_per_guid_and_the_newest_waits():
    errors, ran = [], []
    queue = OperationQueue(Nursery(on_error=errors.append))

    def operation(name):
        async def run():
            ran.append((name, round(asyncio.get_running_loop().time() - started_s)))
            await asyncio.sleep(10)
            raise RuntimeError(name)

        return run

    started_s = asyncio.get_running_loop().time()
    for guid, name in (("a", "first"), ("a", "replaced"), ("b", "other"), ("a", "newest")):
        queue.push(guid, operation(name))
        await asyncio.sleep(1)
    await asyncio.sleep(60)
    assert ran == [("first", 0), ("other", 2), ("newest", 10)]
    assert [str(error) for error in errors] == ["first", "other", "newest"]
