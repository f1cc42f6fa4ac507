"""Diego's stop: a request passed down the step tree, apart from asyncio's cancellation."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from rep.executor.steps.errors import StoppedError


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self._listeners: list[Callable[[], None]] = []

    def request(self) -> None:
        if not self.requested:
            self.requested = True
            for listener in self._listeners:
                listener()

    @contextmanager
    def child(self) -> Iterator["Stop"]:
        """A stop that follows this one, and can also be requested alone."""
        child = Stop()
        child.requested = self.requested
        with self._listening(child.request):
            yield child

    @asynccontextmanager
    async def interrupts(self) -> AsyncIterator[None]:
        """Abandons the body with `StoppedError` as soon as the stop is requested."""
        if self.requested:
            raise StoppedError
        try:
            async with asyncio.timeout(None) as scope:
                with self._listening(lambda: scope.reschedule(0)):
                    yield
        except TimeoutError:
            if scope.expired():
                raise StoppedError from None
            raise

    @contextmanager
    def _listening(self, listener: Callable[[], None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
