"""The BBS's outgoing calls. Convergence repeats any that is lost."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable

from rep.lager.logger import Logger

MAX_QUEUED = 500_000
WORKERS = 32

Call = Callable[[], Awaitable[None]]


class Outbox:
    """Queues calls and makes them in the background, with one queue (a lane) for each peer.

    Lanes take turns and make one call at a time, so a silent peer holds up only its own.
    """

    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self._lanes: dict[str, OrderedDict[Hashable, Call]] = {}
        self._turns: deque[str] = deque()
        self._queued = 0
        self._workers = 0
        self._wake = asyncio.Event()

    def send(self, lane: str, key: Hashable, call: Call) -> None:
        """Queues a call, in place of any with that key in its lane. A full outbox drops it."""
        if self._queued >= MAX_QUEUED:
            return
        if lane not in self._lanes:
            self._lanes[lane] = OrderedDict()
            self._turns.append(lane)
            self._wake.set()
        if key not in self._lanes[lane]:
            self._queued += 1
        self._lanes[lane][key] = call

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                self._wake.clear()
                for _ in range(min(len(self._turns), WORKERS - self._workers)):
                    self._workers += 1
                    group.create_task(self._work())
                await self._wake.wait()

    async def _work(self) -> None:
        try:
            while self._turns:
                await self._take_turn(self._turns.popleft())
                await asyncio.sleep(0)  # A cell in this process answers without yielding.
        finally:
            self._workers -= 1

    async def _take_turn(self, lane: str) -> None:
        _, call = self._lanes[lane].popitem(last=False)
        self._queued -= 1
        try:
            await call()
        except Exception as error:
            self._logger.error("failed-outgoing-call", error, {"to": lane})
        finally:
            if self._lanes[lane]:
                self._turns.append(lane)
            else:
                del self._lanes[lane]
