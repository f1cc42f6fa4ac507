"""A wait for a task that waits thousands of times a second."""

import asyncio


class Wakeup:
    """Like an `asyncio.Event` that is cleared before each wait, for one task at a time."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    def wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.Future(loop=self._loop)
        return self._waiter

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
