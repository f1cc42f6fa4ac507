"""Diego's stop: a request passed down the step tree, apart from asyncio's cancellation."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType

from rep.executor.steps.errors import StoppedError


class Stop:
    """A request that steps end their work. Unlike a cancelled task, they stop their processes."""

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
        """Notes that a step was cut short by this stop, and by any requested one above it."""
        self.obeyed = True
        if self._parent and self._parent.requested:
            self._parent.obey()

    def check(self) -> None:
        """Raises `StoppedError` if the stop has been requested."""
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
        """A context that abandons its body with `StoppedError` once the stop is requested."""
        return _Interruption(self, self._listeners)


class _Interruption:
    """The context of `Stop.interrupts`. Smaller than a generator, and each instance holds one."""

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
