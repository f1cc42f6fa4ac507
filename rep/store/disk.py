"""The store on disk: one writer, which commits whatever has piled up since its last commit."""

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

import msgspec

from rep.base.errors import describe
from rep.base.pacing import in_waves
from rep.base.retry import retry
from rep.lager.logger import Logger
from rep.model.gojson import valid_text
from rep.store.file import StoreFile
from rep.store.protocol import StoreError
from rep.store.reserve import Reserve

T = TypeVar("T")

_LINGER_S = 0.25
_RETRY_S = 1.0
_DELETED = object()


class DiskStore:
    """A `Store` that stages changes in memory and writes them in batches, from one thread.

    A batch is written when someone calls `commit`, or else shortly after its first change.
    Use `open_store` to make one.
    """

    def __init__(
        self, file: StoreFile, thread: Executor, logger: Logger, reserve: Reserve | None = None
    ) -> None:
        self.problem = ""
        self._file = file
        self._thread = thread
        self._logger = logger
        self._reserve = reserve or Reserve(file.path.parent)
        self._staged: dict[str, object] = {}
        self._waiting: list[asyncio.Future[None]] = []
        """Those who wait for what is staged."""
        self._writing: list[asyncio.Future[None]] | None = None
        """Those who wait for the batch that is being written; None if there is no such batch."""
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._closing = False

    def table(self, name: str, kind: type[T]) -> "_Table[T]":
        return _Table(name, kind, self._file, self._stage)

    async def commit(self) -> None:
        waiters = self._waiting if self._staged else self._writing
        if waiters is not None:
            waiter = asyncio.get_running_loop().create_future()
            waiters.append(waiter)
            if self._staged:
                self._due.set()
            await waiter

    async def settle(self) -> None:
        await retry(self.commit, on=StoreError, pauses=itertools.repeat(_RETRY_S))

    async def check_room(self) -> None:
        """Sets the reserve of disk space aside, and sets or clears `problem` by the result."""
        if await self._in_thread(self._reserve.take):
            self._set_problem("")
        else:
            self._set_problem(self.problem or f"the disk that holds {self._file.path} is full")

    async def run(self) -> None:
        """Writes batches as they fall due. Returns after `close`, once it has written the rest."""
        last = False
        while not last:
            await self._due.wait()
            self._due.clear()
            last = self._closing
            if self._timer:
                self._timer.cancel()
                self._timer = None
            if await self._flush() and self.problem:
                await self.check_room()
            if self.problem:
                self._wake_in(_RETRY_S)
        if self._timer:
            self._timer.cancel()

    @property
    def has_unwritten(self) -> bool:
        return bool(self._staged)

    def close(self) -> None:
        self._closing = True
        self._due.set()

    def _stage(self, key: str, value: object) -> None:
        self._staged[key] = value
        if self._timer is None:
            self._wake_in(_LINGER_S)

    def _wake_in(self, delay_s: float) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(delay_s, self._due.set)

    async def _flush(self) -> bool:
        """Writes what is staged and wakes those who wait for it. Returns whether it succeeded."""
        if not self._staged:
            return True
        batch, self._staged = self._staged, {}
        waiters, self._waiting = self._waiting, []
        self._writing = waiters
        failure = await self._write(batch)
        if failure:
            self._set_problem(failure)
            await self._in_thread(self._reserve.give_up)
            if failure := await self._write(batch):
                self._staged = batch | self._staged
        self._writing = None
        async for waiter in in_waves(waiters):
            if waiter.done():
                continue
            if failure:
                waiter.set_exception(StoreError(failure))
            else:
                waiter.set_result(None)
        return not failure

    async def _write(self, batch: dict[str, object]) -> str:
        """Writes one batch. Returns the error's text, or an empty string on success."""

        def write() -> None:
            puts = [(key, _encode(value)) for key, value in batch.items() if value is not _DELETED]
            self._file.write(puts, [key for key, value in batch.items() if value is _DELETED])

        try:
            await self._in_thread(write)
        except Exception as error:  # Whatever it is, the waiters must hear of it.
            return describe(error)
        return ""

    def _set_problem(self, problem: str) -> None:
        if problem and not self.problem:
            self._logger.error("store-unwritable", StoreError(problem))
            self._wake_in(_RETRY_S)
        elif self.problem and not problem:
            self._logger.info("store-writable")
        self.problem = problem

    async def _in_thread(self, call: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)


@asynccontextmanager
async def open_store(file: StoreFile, logger: Logger) -> AsyncIterator[DiskStore]:
    """Runs a `DiskStore` for the block. Raises `StoreError` if its last changes are lost."""
    loop = asyncio.get_running_loop()
    thread = ThreadPoolExecutor(1, "store")
    store = DiskStore(file, thread, logger)
    writer = asyncio.create_task(store.run())
    try:
        await store.check_room()
        yield store
    finally:
        store.close()
        try:
            await writer
            await loop.run_in_executor(thread, file.close)
        finally:
            thread.shutdown(wait=False)
    if store.problem and store.has_unwritten:
        raise StoreError(f"the latest changes are lost: {store.problem}")


class _Table(Generic[T]):
    """A `Table` of a `DiskStore`."""

    def __init__(
        self, name: str, kind: type[T], file: StoreFile, stage: Callable[[str, object], None]
    ) -> None:
        self._name = name
        self._kind = kind
        self._file = file
        self._stage = stage

    def load(self) -> dict[str, T]:
        rows = self._file.rows.pop(self._name, {})
        try:
            return {key: msgspec.json.decode(row, type=self._kind) for key, row in rows.items()}
        except msgspec.DecodeError as error:
            raise StoreError(
                f"cannot read the {self._name} in {self._file.path}: {error}"
            ) from error

    def put(self, key: str, value: T) -> None:
        self._stage(f"{self._name} {key}", value)

    def delete(self, key: str) -> None:
        self._stage(f"{self._name} {key}", _DELETED)


def _encode(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeError:  # One record must not keep all the others from the disk.
        return valid_text(json.dumps(msgspec.to_builtins(value), ensure_ascii=False)).encode()
