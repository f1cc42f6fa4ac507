"""One container's output, and its readers."""

import asyncio
import struct
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import aclosing

from msgspec import Struct
from msgspec.structs import replace

from rep.backends.protocol import Stream
from rep.model.gaps import Gap
from rep.output.envelope import Envelope, Origin

MAX_BYTES_BEHIND = 16 * 2**20
"""How much a follower may have left to read. One container's followers share the memory."""
MAX_PIECE_BYTES = 64 * 2**10
JOINED_WITHIN_NS = 10**9
NOTHING = Envelope()

_OVERHEAD_BYTES = 100
_TIME = struct.Struct("<HH")
"""Where a part of a joined envelope starts, and how many milliseconds after the first it came."""


class Head(Struct, frozen=True, omit_defaults=True, gc=False):
    """A container's row in the store. It holds the newest envelope, so most need no other row."""

    alias: str = ""
    last: Envelope = NOTHING
    sealed: int = 0
    """How many envelopes came before the last, kept or not."""
    ended_at_ns: int = 0
    index: int | None = None
    """An instance's index in the LRP that `alias` names."""


def size_bytes(envelope: Envelope) -> int:
    return len(envelope.data) + len(envelope.times) + _OVERHEAD_BYTES


def continues(first: Envelope, then: Envelope) -> bool:
    """Whether two envelopes can be joined into one, which keeps the first one's time."""
    return (
        (first.origin, first.stream, first.source_type, first.log_source)
        == (then.origin, then.stream, then.source_type, then.log_source)
        and not (first.gap or then.gap)
        and then.at_ns - first.at_ns < JOINED_WITHIN_NS
    )


def joined(first: Envelope, then: Envelope) -> Envelope:
    """Appends an envelope to a small one that it continues, and notes when it came."""
    times, later_ms = first.times, (then.at_ns - first.at_ns) // 10**6
    if later_ms > (_TIME.unpack(times[-_TIME.size :])[1] if times else 0):
        times += _TIME.pack(len(first.data), later_ms)
    return replace(first, data=first.data + then.data, times=times)


def as_written(envelope: Envelope) -> Iterator[Envelope]:
    """Undoes `joined`: yields the envelope's parts, each with its time to the millisecond."""
    start, at_ns = 0, envelope.at_ns
    for end, later_ms in _TIME.iter_unpack(envelope.times):
        yield replace(envelope, data=envelope.data[start:end], at_ns=at_ns, times=b"")
        start, at_ns = end, envelope.at_ns + later_ms * 10**6
    yield replace(envelope, data=envelope.data[start:], at_ns=at_ns, times=b"")


def gap_envelope(gap: Gap) -> Envelope:
    return Envelope(data=gap.value, stream=Stream.STDERR, gap=True)


class _Reader:
    """What one reader has yet to take. If it is too slow, the oldest part becomes a gap."""

    def __init__(self, *, verbose: bool, missed: bool) -> None:
        self.changed = asyncio.Event()
        self._verbose = verbose
        self._missed = missed
        self._unread: deque[Envelope] = deque()
        self._size_bytes = 0

    def offer(self, envelope: Envelope) -> None:
        if envelope.data and (envelope.origin is Origin.WORKLOAD or self._verbose):
            self._unread.append(envelope)
            self._size_bytes += size_bytes(envelope)
            while self._size_bytes > MAX_BYTES_BEHIND:
                self._pop()
                self._missed = True
            self.changed.set()

    def take(self) -> Envelope | None:
        """The next envelope, joined with those that continue it."""
        if self._missed:
            self._missed = False
            return gap_envelope(Gap.DROPPED)
        if not self._unread:
            return None
        until_bytes = self._size_bytes - MAX_PIECE_BYTES
        first = self._pop()
        parts = [first.data]
        while self._unread and self._size_bytes > until_bytes and continues(first, self._unread[0]):
            parts.append(self._pop().data)
        return replace(first, data=b"".join(parts))

    def _pop(self) -> Envelope:
        self._size_bytes -= size_bytes(self._unread[0])
        return self._unread.popleft()


class Output:
    """The kept output of one container. A fleet has 250,000 of these, so it is small."""

    __slots__ = ("cell_id", "followers", "head", "sealed", "sealed_bytes")

    def __init__(self, head: Head) -> None:
        self.head = head
        self.cell_id = ""
        """The only cell that may write to it, if that is known."""
        self.sealed: list[Envelope] | None = None
        """The kept envelopes before the head's. They no longer grow."""
        self.sealed_bytes = 0
        self.followers: tuple[_Reader, ...] = ()

    @property
    def ended(self) -> bool:
        return self.head.ended_at_ns > 0

    @property
    def size_bytes(self) -> int:
        return self.sealed_bytes + size_bytes(self.head.last)

    @property
    def dropped(self) -> int:
        """How many envelopes are gone, and so the number of the oldest that is kept."""
        return self.head.sealed - len(self.sealed or ())

    async def envelopes(
        self, *, verbose: bool, follow: bool, until: Callable[[], bool] = lambda: False
    ) -> AsyncGenerator[Envelope, None]:
        """Gives the envelopes, from the oldest that is kept.

        `verbose` adds the cell's and the health checks'. `follow` goes on until the output ends,
        or until `until` holds, which is asked at each `wake`.
        """
        reader = _Reader(verbose=verbose, missed=self.dropped > 0)
        for kept in (*(self.sealed or ()), self.head.last):
            reader.offer(kept)
        if follow:
            self.followers += (reader,)
        try:
            while True:
                reader.changed.clear()
                while envelope := reader.take():
                    yield envelope
                if not follow or self.ended or until():
                    return
                await reader.changed.wait()
        finally:
            self.followers = tuple(each for each in self.followers if each is not reader)

    async def read(self, *, verbose: bool, follow: bool) -> AsyncIterator[bytes]:
        """Like `envelopes`, but gives only their bytes."""
        async with aclosing(self.envelopes(verbose=verbose, follow=follow)) as envelopes:
            async for envelope in envelopes:
                yield envelope.data

    def kept(self) -> list[Envelope]:
        """The envelopes that are kept now, oldest first, after a gap if some are gone."""
        kept = [*(self.sealed or ()), self.head.last]
        if self.dropped:
            at_ns = kept[0].at_ns or self.head.ended_at_ns
            kept.insert(0, replace(gap_envelope(Gap.DROPPED), at_ns=at_ns))
        return kept

    def keep(self, envelope: Envelope) -> None:
        self.sealed = self.sealed or []
        self.sealed.append(envelope)
        self.sealed_bytes += size_bytes(envelope)

    def end(self, now_ns: int) -> None:
        self.head = replace(self.head, ended_at_ns=max(now_ns, 1))
        self.wake()

    def wake(self) -> None:
        """Has the followers look again at whether to go on."""
        for follower in self.followers:
            follower.changed.set()
