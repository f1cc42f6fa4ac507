"""A file that cannot be written, under the real store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, cast

from rep.lager.logger import Logger
from rep.store.disk import DiskStore
from rep.store.file import StoreFile
from rep.store.protocol import StoreError
from rep.store.reserve import Reserve


class FaultyFile:
    """A `StoreFile` and its `Reserve`. They keep nothing, and fail while there is a `problem`."""

    path = Path("/var/vcap/data/rep/rep.db")

    def __init__(self) -> None:
        self.rows: dict[str, dict[str, bytes]] = {}
        self.problem = ""

    def write(self, _puts: object, _deletes: object) -> None:
        if self.problem:
            raise StoreError(f"cannot write {self.path}: {self.problem}")

    def take(self) -> bool:
        return not self.problem

    def give_up(self) -> None:
        pass


class _AtOnce(Executor):
    """Makes each call on the spot, as virtual time cannot wait for a thread."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except StoreError as error:
            future.set_exception(error)
        return future


@asynccontextmanager
async def open_faulty_store(file: FaultyFile, logger: Logger) -> AsyncIterator[DiskStore]:
    store = DiskStore(cast(StoreFile, file), _AtOnce(), logger, cast(Reserve, file))
    writer = asyncio.create_task(store.run())
    try:
        yield store
    finally:
        store.close()
        await writer
