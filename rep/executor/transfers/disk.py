"""Disk work, off the event loop. It never outlives its caller, so clean-up never races it."""

import asyncio
import shutil
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from rep.executor.transfers.protocol import TransferError

CHUNK_BYTES = 512 * 1024

T = TypeVar("T")

Checkpoint = Callable[[], None]
"""Raises once the work is no longer wanted. Long work calls it between chunks."""


class _StoppedError(Exception):
    pass


async def run(work: Callable[[], T]) -> T:
    """Runs `work` to its end, even if cancelled meanwhile."""
    return await run_stoppable(lambda _: work())


async def run_stoppable(work: Callable[[Checkpoint], T]) -> T:
    """Runs `work` in a thread. Cancellation stops it at its next checkpoint, and waits."""
    stopped = threading.Event()

    def checkpoint() -> None:
        if stopped.is_set():
            raise _StoppedError

    # A thread of its own: in a shared pool, a cancelled call would wait behind long conversions.
    thread = ThreadPoolExecutor(1, thread_name_prefix="transfer")
    outcome = asyncio.get_running_loop().run_in_executor(thread, work, checkpoint)
    thread.shutdown(wait=False)
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        stopped.set()
        while not outcome.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([outcome])
        outcome.exception()  # Marks it as seen.
        raise
    try:
        return outcome.result()
    except OSError as error:
        raise TransferError(f"Cannot use the cell's disk: {error}") from error


def remove(path: Path) -> None:
    """Removes a file or a tree if it can. A failed clean-up must not hide the outcome."""
    try:
        path.unlink(missing_ok=True)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


@asynccontextmanager
async def scratch(path: Path) -> AsyncIterator[Path]:
    """Removes whatever is at `path` when the context ends."""
    try:
        yield path
    finally:
        await run(lambda: remove(path))
