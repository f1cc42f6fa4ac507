"""Diego's stop: a request passed down the step tree, apart from asyncio's cancellation."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rep.executor.steps.errors import StoppedError

_Listener = Callable[[], None]


class Stop:
    """A request that steps end their work. Unlike a cancelled task, they stop their processes."""

    __slots__ = ("_first", "_others", "_parent", "obeyed", "requested")

    def __init__(self, parent: "Stop | None" = None) -> None:
        self.requested: bool = parent is not None and parent.requested
        self.obeyed = False
        """Whether it cut a step short, or kept one from starting."""
        self._parent = parent
        self._first: _Listener | None = None
        """Most stops have one listener, and a dict for it would be 3% of a fleet's memory."""
        self._others: dict[_Listener, None] | None = None
        """In order. Not a list, from which thousands of parallel steps would be slow to leave."""

    def request(self) -> None:
        if not self.requested:
            self.requested = True
            if self._first:
                self._first()
            for listener in self._others or ():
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
        self._listen(child.request)
        try:
            yield child
        finally:
            self._unlisten(child.request)

    def interrupts(self) -> "_Interruption":
        """A context that abandons its body with `StoppedError` once the stop is requested."""
        return _Interruption(self)

    def _listen(self, listener: _Listener) -> None:
        if self._others:
            self._others[listener] = None
        elif self._first:
            self._others = {listener: None}
        else:
            self._first = listener

    def _unlisten(self, listener: _Listener) -> None:
        if listener == self._first:
            self._first = None
        elif self._others:
            del self._others[listener]


class _Interruption:
    """The context of `Stop.interrupts`: `asyncio.timeout`, with the stop in place of the clock.

    Each instance holds one for life, and this is a third of the size of one built on that.
    """

    __slots__ = ("_cancelling", "_stop", "_struck", "_task")

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._struck = False

    def __call__(self) -> None:
        asyncio.get_running_loop().call_soon(self._strike)

    def _strike(self) -> None:
        if self._task:
            self._struck = True
            self._task.cancel()

    async def __aenter__(self) -> None:
        self._stop.check()
        self._task = task = asyncio.current_task()
        assert task
        self._cancelling = task.cancelling()
        self._stop._listen(self)

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        task, self._task = self._task, None
        assert task
        self._stop._unlisten(self)
        only_struck = self._struck and task.uncancel() <= self._cancelling
        if only_struck and kind is asyncio.CancelledError:
            self._stop.obey()
            raise StoppedError from None
