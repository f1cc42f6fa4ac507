"""Waits out the runtime's outages, so that no workload is blamed for one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from rep.backends.protocol import Backend, BackendUnavailableError
from rep.lager.logger import Logger

T = TypeVar("T")

_FIRST_RETRY_S = 0.1
_LAST_RETRY_S = 2.0


class Runtime:
    def __init__(self, backend: Backend) -> None:
        self.problem = ""
        """Why the runtime does not answer, while it does not."""
        self.lapses = 0
        """Grows with every sign of an outage. What failed meanwhile may have failed by it."""
        self._backend = backend

    async def watch(self, on_return: Callable[[], None], logger: Logger) -> None:
        async for problem in self._backend.availability():
            self.problem = problem
            self.lapses += 1
            if problem:
                logger.error("runtime-unavailable", BackendUnavailableError(problem))
            else:
                logger.info("runtime-available")
                on_return()

    async def patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """Repeats a call until the runtime has answered it."""
        pause_s = _FIRST_RETRY_S
        while True:
            try:
                return await call()
            except BackendUnavailableError:
                self.lapses += 1
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LAST_RETRY_S)

    def lapsed_since(self, lapses: int) -> bool:
        return bool(self.problem) or self.lapses != lapses
