"""Keeps a rescuer at hand while a container is paused, in case the agent is killed just then.

A rescuer is a shell that waits on a pipe from the agent. Only if that closes does it run `rescue`.
"""

import asyncio
import fcntl
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from rep.backends.docker.threads import Threads

RESCUE_S = 30
"""How long a rescue may take."""
_POLL_S = 0.05
_WAITING = ("/bin/sh", "-c", 'read -r _; exec "$@"', "rep-rescuer")
_RESCUE = (sys.executable, "-m", "rep.backends.docker.rescue")
_IMPORT_ROOT = Path(__file__).parents[3]


class Rescuers:
    """Starts rescuers. Each holds a lock on `directory`, so that the next agent can wait for it."""

    def __init__(self, threads: Threads, directory: Path) -> None:
        self._threads = threads
        self._directory = directory

    @asynccontextmanager
    async def standing_by(self, *arguments: str) -> AsyncIterator[None]:
        """Has `rescue` run with these arguments, if this process dies within the context."""
        stack = ExitStack()
        try:
            with suppress(OSError):  # The change must not fail for want of a rescuer.
                await self._threads.run(lambda: stack.enter_context(self._rescuer(arguments)))
            yield
        finally:
            await self._threads.run(stack.close)

    async def wait(self) -> None:
        """Waits for an earlier run's rescuers. Two connects at once confuse the engine."""
        with suppress(OSError):  # A time-out is one.
            async with asyncio.timeout(RESCUE_S):
                while await self._threads.run(self._any_at_work):  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_S)

    @contextmanager
    def _rescuer(self, arguments: Sequence[str]) -> Iterator[None]:
        with (
            self._locked(fcntl.LOCK_SH) as lock,
            subprocess.Popen(
                [*_WAITING, *_RESCUE, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=_IMPORT_ROOT,
                pass_fds=[lock],
                start_new_session=True,
            ) as shell,
        ):
            try:
                yield
            finally:
                shell.kill()

    def _any_at_work(self) -> bool:
        with suppress(BlockingIOError), self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
        return True

    @contextmanager
    def _locked(self, how: int) -> Iterator[int]:
        lock = os.open(self._directory, os.O_RDONLY)
        try:
            fcntl.flock(lock, how)
            yield lock
        finally:
            os.close(lock)
