import asyncio
import math
from contextlib import closing

import pytest

from rep.base.watchdog import Watchdog

pytestmark = pytest.mark.looptime


async def test_a_block_gets_its_own_time_whatever_came_before():
    now = asyncio.get_running_loop().time
    with closing(Watchdog()) as watchdog:
        for before_s in (1, 100):
            with watchdog.allow(before_s):
                await asyncio.sleep(0.5)
            began_s = now()
            with pytest.raises(TimeoutError), watchdog.allow(10):
                await asyncio.sleep(1000)
            assert now() - began_s == pytest.approx(10)
        with watchdog.allow(1):
            watchdog.allow(math.inf)
            await asyncio.sleep(1000)


async def test_a_cancellation_is_not_taken_for_a_time_out():
    async def wait():
        with closing(Watchdog()) as watchdog, watchdog.allow(10):
            await asyncio.sleep(1000)

    task = asyncio.create_task(wait())
    await asyncio.sleep(1)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
