"""Keeps the newest output of each container, in bounded memory, for `/api/output`."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from itertools import islice

from rep.base.clock import Clock
from rep.bbs.embedded.retention import KEEP_FINISHED_NS, MAX_FINISHED

MAX_BYTES_EACH = 2**20
MAX_BYTES_FINISHED = 64 * 2**20
_CHUNK_OVERHEAD_BYTES = 100
_GAP = b"[earlier output was dropped]\n"


class Output:
    """One container's chunks. A slow reader holds nothing back: it finds a marked gap."""

    def __init__(self, alias: str) -> None:
        self.alias = alias
        self.size_bytes = 0
        self.ended_at_ns: int | None = None
        self._chunks: deque[tuple[bytes, bool]] = deque()
        self._dropped = 0
        self._changed = asyncio.Event()

    def append(self, data: bytes, *, own: bool) -> None:
        self._chunks.append((data, own))
        self.size_bytes += len(data) + _CHUNK_OVERHEAD_BYTES
        self.shrink(MAX_BYTES_EACH)
        self._wake()

    def shrink(self, limit_bytes: int) -> None:
        while self.size_bytes > limit_bytes:
            data, _ = self._chunks.popleft()
            self.size_bytes -= len(data) + _CHUNK_OVERHEAD_BYTES
            self._dropped += 1

    def end(self, now_ns: int) -> None:
        self.ended_at_ns = now_ns
        self._wake()

    async def read(self, *, verbose: bool, follow: bool) -> AsyncIterator[bytes]:
        position = 0
        while True:
            changed, last = self._changed, not follow or self.ended_at_ns is not None
            unread = islice(self._chunks, max(0, position - self._dropped), None)
            data = b"".join(chunk for chunk, own in unread if own or verbose)
            data = _GAP + data if position < self._dropped else data
            position = self._dropped + len(self._chunks)
            if data:
                yield data
            if last:
                return
            await changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class OutputStore:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._outputs: dict[str, Output] = {}
        self._latest: dict[str, str] = {}
        self._finished: OrderedDict[str, None] = OrderedDict()
        self._unshrunk: OrderedDict[str, Output] = OrderedDict()
        self._finished_bytes = 0

    def open(self, guid: str, *, alias: str = "") -> None:
        """`alias`, a process guid, finds the newest instance even after it has crashed."""
        self.forget(guid)
        self._outputs[guid] = Output(alias)
        if alias:
            self._latest[alias] = guid

    def find(self, guid: str) -> Output | None:
        return self._outputs.get(guid) or self._outputs.get(self._latest.get(guid, ""))

    def write(self, guid: str, data: bytes, *, own: bool) -> None:
        if (output := self._outputs.get(guid)) and output.ended_at_ns is None:
            output.append(data, own=own)

    def end(self, guid: str) -> None:
        if (output := self._outputs.get(guid)) and output.ended_at_ns is None:
            output.end(self._clock())
            self._finished[guid] = None
            self._unshrunk[guid] = output
            self._finished_bytes += output.size_bytes
            self.expire()

    def forget(self, guid: str) -> None:
        if output := self._outputs.pop(guid, None):
            self._finished.pop(guid, None)
            if self._unshrunk.pop(guid, None):
                self._finished_bytes -= output.size_bytes
            if self._latest.get(output.alias) == guid:
                del self._latest[output.alias]
            output.end(self._clock())

    def expire(self) -> None:
        while self._finished_bytes > MAX_BYTES_FINISHED:
            _, output = self._unshrunk.popitem(last=False)
            self._finished_bytes -= output.size_bytes
            output.shrink(0)
        cutoff_ns = self._clock() - KEEP_FINISHED_NS
        while guid := next(iter(self._finished), ""):
            fresh = (self._outputs[guid].ended_at_ns or 0) >= cutoff_ns
            if fresh and len(self._finished) <= MAX_FINISHED:
                return
            self.forget(guid)

    def clear(self) -> None:
        for guid in list(self._outputs):
            self.forget(guid)
