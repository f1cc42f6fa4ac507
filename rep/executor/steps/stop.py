"""Diego's stop: a request passed down the step tree, apart from asyncio's cancellation."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType

from rep.executor.steps.errors import StoppedError


class Stop:
    __slots__ = ("_listeners", "_parent", "obeyed", "requested")

    def __init__(self, parent: "Stop | None" = None) -> None:
        self.requested: bool = parent is not None and parent.requested
        self.obeyed = False
        """Whether it cut a step short, or kept one from starting."""
        self._parent = parent
        self._listeners: list[Callable[[], None]] = []

    def request(self) -> None:
        if not self.requested:
            self.requested = True
            for listener in self._listeners:
                listener()

    def obey(self) -> None:
        self.obeyed = True
        if self._parent and self._parent.requested:
            self._parent.obey()

    def check(self) -> None:
        if self.requested:
            self.obey()
            raise StoppedError

    @contextmanager
    def child(self) -> Iterator["Stop"]:
        """A stop that follows this one, and can also be requested alone."""
        child = Stop(self)
        self._listeners.append(child.request)
        try:
            yield child
        finally:
            self._listeners.remove(child.request)

    def interrupts(self) -> "_Interruption":
        """Abandons the body with `StoppedError` as soon as the stop is requested."""
        return _Interruption(self, self._listeners)


class _Interruption:
    """A class and not a generator, because every running instance holds one for its life."""

    __slots__ = ("_listeners", "_scope", "_stop")

    def __init__(self, stop: Stop, listeners: list[Callable[[], None]]) -> None:
        self._stop = stop
        self._listeners = listeners
        self._scope = asyncio.timeout(None)

    def __call__(self) -> None:
        self._scope.reschedule(0)

    async def __aenter__(self) -> None:
        self._stop.check()
        await self._scope.__aenter__()
        self._listeners.append(self)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._listeners.remove(self)
        try:
            await self._scope.__aexit__(kind, error, traceback)
        except TimeoutError:
            self._stop.obey()
            raise StoppedError from None
