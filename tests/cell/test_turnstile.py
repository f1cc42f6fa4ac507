"""Pacing the operations that many cells start at once."""

import asyncio
from collections import Counter
from functools import partial
from unittest.mock import AsyncMock

import pytest

from rep.base.clock import ticks
from rep.base.nursery import Nursery
from rep.base.pacing import Turnstile
from rep.cell.bulker import Bulker
from rep.cell.operation_queue import OperationQueue
from rep.lager.render import silent_logger
from rep.model.config import Config


async def test_each_cells_operations_run_in_order_and_few_in_each_turn():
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
    assert list(turns) == sorted(range(1000), key=lambda number: number % 20)
    assert max(Counter(turns.values()).values()) <= 50


async def test_cells_that_sync_at_the_same_moment_do_not_all_queue_their_work_at_once():
    turnstile, waiting, most = Turnstile(), set(), 0

    async def sync(cell):
        nonlocal most
        queue = OperationQueue(Nursery(on_error=pytest.fail), turnstile)
        guids = [f"{cell}-{n}" for n in range(250)]
        async with queue.crowd():
            for guid in guids:
                waiting.add(guid)
                queue.push(guid, partial(asyncio.sleep, 0))
            most = max(most, len(waiting))
        for guid in guids:
            await queue.idle(guid)
            waiting.remove(guid)

    await asyncio.gather(*map(sync, range(20)))
    assert 250 <= most <= 3 * 250


async def test_operations_that_never_wait_share_a_few_tasks():
    queue, tasks = OperationQueue(Nursery(on_error=pytest.fail), Turnstile()), []

    async def note():
        tasks.append(asyncio.current_task())

    for number in range(250):
        queue.push(str(number), note)
    await queue.idle("249")
    assert (len(tasks), len(set(tasks))) == (250, 5)


async def test_operations_that_hang_or_fail_hold_up_no_others():
    errors, started, turns = [], [], 0
    queue = OperationQueue(Nursery(on_error=errors.append), Turnstile())

    async def operation(number):
        started.append(number)
        if number % 3 == 0:
            await asyncio.Event().wait()
        if number % 3 == 1:
            raise RuntimeError(number)

    for number in range(300):
        queue.push(str(number), partial(operation, number))
    while len(started) < 300:
        await asyncio.sleep(0)
        turns += 1
    queue.push("0", partial(operation, 2))  # It must wait for the one that hangs.
    await asyncio.sleep(0.01)
    await queue.close()
    assert started == list(range(300))
    assert len(errors) == 100
    assert turns < 30


async def test_a_cell_that_closes_in_the_line_leaves_its_places_to_the_next():
    turnstile, ran = Turnstile(), Counter()
    queues = [OperationQueue(Nursery(on_error=pytest.fail), turnstile) for _ in range(4)]

    async def note(cell):
        ran[cell] += 1

    for cell, queue in enumerate(queues):
        for number in range(50):
            queue.push(str(number), partial(note, cell))
    await asyncio.sleep(0)
    await queues[2].close()
    await queues[3].idle("49")
    assert ran == {0: 50, 1: 50, 3: 50}


async def test_rounds_that_fall_due_together_take_turns():
    turnstile, rounds, turn = Turnstile(), [], 0

    async def loop():
        await anext(ticks(0, turnstile))
        rounds.append(turn)

    loops = asyncio.gather(*(loop() for _ in range(100)))
    while not loops.done():
        await asyncio.sleep(0)
        turn += 1
    assert max(Counter(rounds).values()) <= 20


@pytest.mark.parametrize(("jobs", "first"), [(0, 0), (200, 200), (10_000, 1000)])
async def test_a_sync_gives_way_to_other_jobs_but_not_for_ever(jobs, first):
    turnstile, left, done = Turnstile(), iter(range(jobs)), []

    async def work():
        for job in left:
            await turnstile.enter()
            done.append(job)

    workers = asyncio.gather(*(work() for _ in range(100)))
    await asyncio.sleep(0)
    async with OperationQueue(Nursery(on_error=pytest.fail), turnstile).crowd():
        assert len(done) == pytest.approx(first, rel=0.25)
    await workers


@pytest.mark.looptime
@pytest.mark.parametrize(("urge", "syncs"), [(Bulker.sync_now, 1), (Bulker.evacuate, 3)])
async def test_an_urgent_sync_does_not_wait_for_other_cells(urge, syncs):
    turnstile, nursery = Turnstile(), Nursery(on_error=pytest.fail)
    operations, queue = AsyncMock(), OperationQueue(nursery, turnstile)
    operations.batch.return_value = {}
    bulker = Bulker(operations, queue, config=Config(), logger=silent_logger())
    async with turnstile.crowds:
        bulker.start(nursery)
        await asyncio.sleep(40)
        assert operations.batch.await_count == 0
        urge(bulker)
        await asyncio.sleep(25)
        assert operations.batch.await_count == syncs
    await nursery.close()
