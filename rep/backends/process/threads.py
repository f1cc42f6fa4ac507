"""Where blocking work leaves the event loop, and its errors become the backend's."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from tarfile import TarError
from typing import TypeVar

import psutil

from rep.backends.protocol import BackendError
from rep.base.errors import describe

T = TypeVar("T")


async def in_thread(doing: str, work: Callable[[], T]) -> T:
    """Runs `work` in a thread. Its errors become a `BackendError`: "cannot {doing}: ...".

    A thread cannot be stopped, so a cancelled call waits for it, and `destroy` never races it.
    """
    job = asyncio.get_running_loop().run_in_executor(None, work)
    try:
        await asyncio.wait([job])
    except asyncio.CancelledError:
        while not job.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([job])
        job.exception()  # Retrieved, so that asyncio does not log it.
        raise
    try:
        return job.result()
    except (OSError, ValueError, TarError, psutil.Error) as error:
        reason = getattr(error, "strerror", None) or describe(error)
        raise BackendError(f"cannot {doing}: {reason}") from error
