"""Removes containers that arrive after their removal, or whose removal failed unseen.

The engine carries out a create whose caller has timed out or been killed, however late.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rep.backends.protocol import BackendError
from rep.base.clock import monotonic_s
from rep.base.nursery import Nursery

_SUSPECT_FOR_S = 600
_MAX_SUSPECTS = 10_000
_INTERVAL_S = 2.0


class Strays:
    """The handles under which a container may yet turn up."""

    def __init__(
        self, sweep: Callable[[], Awaitable[None]], on_error: Callable[[BaseException], None]
    ) -> None:
        """`sweep` is called now and then, for as long as any handle is a suspect."""
        self._sweep = sweep
        self._tasks = Nursery(on_error=on_error)
        self._watcher: asyncio.Task[None] | None = None
        self._until_s: dict[str, float] = {}

    def __contains__(self, handle: str) -> bool:
        return handle in self._until_s

    def suspect(self, handle: str) -> None:
        self._until_s.pop(handle, None)
        self._until_s[handle] = monotonic_s() + _SUSPECT_FOR_S
        if len(self._until_s) > _MAX_SUSPECTS:
            del self._until_s[next(iter(self._until_s))]
        if not self._watcher or self._watcher.done():
            self._watcher = self._tasks.spawn(self._watch())

    async def close(self) -> None:
        await self._tasks.close()

    async def _watch(self) -> None:
        while self._until_s:
            await asyncio.sleep(_INTERVAL_S)
            with suppress(BackendError):  # Nobody is cleared while the engine is away.
                await self._sweep()
                now_s = monotonic_s()
                self._until_s = {h: at_s for h, at_s in self._until_s.items() if at_s > now_s}
