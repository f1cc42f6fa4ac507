"""Requests to exit. The first is graceful, and a second takes away the grace period."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rep.executor.steps.errors import StoppedError
from rep.executor.steps.stop import Stop

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Shutdown:
    """Collects requests to exit. The first sets `stop`, and a second `hurry`."""

    def __init__(self) -> None:
        self.stop = Stop()
        self.hurry = asyncio.Event()
        self.cause = signal.SIGINT

    def request(self, cause: signal.Signals) -> None:
        if self.stop.requested:
            self.hurry.set()
        else:
            self.cause = cause
            self.stop.request()

    async def wait(self, ended: asyncio.Event) -> None:
        """Returns at the first request, or when the cell has ended by itself."""
        with suppress(StoppedError):
            async with self.stop.interrupts():
                await ended.wait()

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Turns INT, TERM and HUP into requests while the context lasts."""
        loop = asyncio.get_running_loop()
        # Under nohup, a hang-up is meant to be ignored.
        nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        caught = [each for each in _SIGNALS if not (nohup and each is signal.SIGHUP)]
        for each in caught:
            loop.add_signal_handler(each, self.request, each)
        try:
            yield
        finally:
            for each in caught:
                loop.remove_signal_handler(each)
