"""Pacing the operations that many cells start at once."""

import asyncio
from collections import Counter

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
