"""Pacing the operations that many cells start at once."""

import asyncio
from collections import Counter
from functools import partial

import pytest

from rep.base.nursery import Nursery
from rep.base.pacing import Turnstile
from rep.cell.operation_queue import OperationQueue


async def test_all_cells_operations_run_in_order_and_few_in_each_turn():
    turnstile, nursery, turns, turn = Turnstile(), Nursery(on_error=pytest.fail), {}, 0

    async def note(number):
        turns[number] = turn

    queues = [OperationQueue(nursery, turnstile) for _ in range(20)]
    for number in range(1000):
        queues[number % 20].push(str(number), lambda number=number: note(number))
    while len(turns) < 1000:
        await asyncio.sleep(0)
        turn += 1
    await nursery.close()
    assert list(turns) == list(range(1000))
    assert max(Counter(turns.values()).values()) <= 50


async def test_cells_that_sync_at_the_same_moment_do_not_all_queue_their_work_at_once():
    turnstile, waiting, most = Turnstile(), set(), 0

    async def sync(cell):
        nonlocal most
        queue = OperationQueue(Nursery(on_error=pytest.fail), turnstile)
        await queue.wait_for_lull()
        guids = [f"{cell}-{n}" for n in range(250)]
        for guid in guids:
            waiting.add(guid)
            queue.push(guid, partial(asyncio.sleep, 0))
        most = max(most, len(waiting))
        for guid in guids:
            await queue.idle(guid)
            waiting.remove(guid)

    await asyncio.gather(*map(sync, range(20)))
    assert 250 <= most <= 3 * 250
