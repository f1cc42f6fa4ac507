"""Runs work once for all the callers that want it at the same time, such as an image pull."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable


class SharedWork:
    """Callers with one key share one run, which is cancelled when the last of them leaves."""

    def __init__(self) -> None:
        self._runs: dict[Hashable, tuple[asyncio.Future[None], set[object]]] = {}

    async def join(self, key: Hashable, work: Callable[[], Awaitable[None]]) -> None:
        """Waits for the run under `key`, and starts `work` if there is none. Raises its error."""
        if key not in self._runs or self._runs[key][0].done():
            self._runs[key] = asyncio.ensure_future(work()), set()
        run, callers = joined = self._runs[key]
        callers.add(caller := object())
        try:
            await asyncio.wait([run])
            run.result()
        finally:
            callers.remove(caller)
            if not callers:
                if self._runs.get(key) is joined:
                    del self._runs[key]
                run.cancel()
                await asyncio.gather(run, return_exceptions=True)
