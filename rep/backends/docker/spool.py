"""The output of a process, read from the spool that `relay.sh` describes."""

import asyncio
import itertools
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from rep.backends.docker.config import DISK_DIR, MOST_SPOOL_MIB
from rep.backends.docker.link import is_set_within
from rep.backends.docker.process import GAP, DockerProcess
from rep.backends.docker.records import ATTACHED, MAX_DATA_BYTES, MAX_RECORD_BYTES, parse
from rep.backends.protocol import BackendError, BackendUnavailableError, Stream
from rep.base.retry import backoff

_SPOOL = f"{DISK_DIR}/spool"
_PIECE_END = re.compile(rb"\x1e([0-9a-f]{12}) (stdout|stderr) (\d{1,9})\n")
_PILE_UP_S = 0.02
"""How long output may pile up before it is read again, so that a chatty process costs little."""


class Place(NamedTuple):
    """How far a spool has been delivered. These are the marks of a `Cursor`."""

    segment: int = 0
    offset: int = 0
    stdout_cut: int = 0
    """1 once the loss of the stream's end has been marked."""
    stderr_cut: int = 0


class Reading(NamedTuple):
    """What a segment holds from some offset on."""

    data: bytes | None
    """None if there is no such segment."""
    following: int
    """The next segment that may exist, or this one if it is the newest."""
    newest: int
    is_final: bool = False
    """Nothing will be added, as the container is dead."""


class Piece(NamedTuple):
    stream: Stream
    data: bytes
    end: int
    """The offset in the segment at which the next piece starts."""


def pieces(data: bytes, offset: int, token: str) -> Iterator[Piece]:
    """The whole pieces in `data`, which starts at `offset` in a segment of process `token`."""
    start = 0
    for mark in _PIECE_END.finditer(data):
        if mark[1].decode() == token and int(mark[3]) == offset + mark.start():
            yield Piece(Stream(mark[2].decode()), data[start : mark.start()], offset + mark.end())
            start = mark.end()


class SpooledProcess(DockerProcess):
    """Asks for output whenever there is more, a segment at a time, and delivers it once."""

    _reader: asyncio.Task[None] | None = None
    _has_more = False
    _is_behind = False
    """The spool is known to hold output that is not delivered."""
    _may_have_missed_records = False
    _is_delivered = False
    """It has ended, and all its own output is delivered."""
    _after_gap = False
    _cut: frozenset[Stream] = frozenset()

    async def recover(self) -> None:
        copy = await self._remains.file(f"{_SPOOL}/id-{self._id}", MAX_RECORD_BYTES) or b""
        token, kind, fields = parse(copy.partition(b"\n")[0])
        if token.isalnum():
            self._token = token.decode()
            self.on_record(kind, fields)
        if self._started.is_set():
            await self._catch_up(self._read_dead)
        self._is_delivered = True
        self._finished.set()

    def _take(self, kind: bytes, words: list[bytes]) -> None:
        match kind, words:
            case b"cut", [stream]:
                self._cut |= {Stream(stream.decode())}
            case b"exit", [_, *states]:
                self._cut |= {s for s, state in zip(Stream, states, strict=True) if state == b"cut"}
        if kind == b"more":
            self._is_behind = True
        elif kind == ATTACHED:
            self._may_have_missed_records = True
        if kind in (b"more", b"cut", b"exit", b"failed", ATTACHED):
            self._fetch_output()

    def _fetch_output(self) -> None:
        self._has_more = True
        if not self._link.stopped and (not self._reader or self._reader.done()):
            self._reader = self._link.spawn(self._keep_reading())

    def _let_go(self) -> None:
        super()._let_go()
        if self._reader:
            self._reader.cancel()
            self._reader = None

    async def _collect(self) -> None:
        """Reads the rest from a container that died, and marks it as lost if that is gone."""
        for pause_s in backoff(0.05, 2):
            if self._is_delivered:
                return
            if not self._link.stopped:
                self._link.check()
            try:
                await self.recover()
            except BackendUnavailableError:
                await asyncio.sleep(pause_s)
            except BackendError:
                if self.ended or self._is_behind:
                    self._deliver(Stream.STDERR, GAP, self._place())
                self._is_delivered = True

    async def _keep_reading(self) -> None:
        """Reads for as long as there is more. If the link is lost, `_collect` takes over."""
        while self._has_more:
            try:
                await self._read_and_rest()
            except BackendError:
                self._has_more = self._may_have_missed_records = True
                if self._link.is_lost:
                    return
                await asyncio.sleep(1)

    async def _read_and_rest(self) -> None:
        """Catches up once. Unless the process writes fast, lets its output pile up afterwards."""
        if self._may_have_missed_records:
            self._may_have_missed_records = False
            await self._link.ask(f"report {self._token}")
        self._has_more = False
        was_over, segment = self._over.is_set(), self._place().segment
        await self._catch_up(self._read_live)
        self._is_behind = self._is_behind and self._has_more
        if was_over:
            self._is_delivered = True
            self._finished.set()
        if segment != self._place().segment:
            return
        if was_over:
            await asyncio.sleep(_PILE_UP_S)
        else:
            await is_set_within(self._over, _PILE_UP_S)

    async def _catch_up(self, read: Callable[[Place], Awaitable[Reading]]) -> None:
        """Delivers all that the spool holds now. A child may write faster than it is read."""
        cut, goal = self._cut, None
        while goal is None or self._place().segment <= goal:
            reading = await read(self._place())
            goal = reading.newest if goal is None else goal
            self._is_behind = self._is_behind or reading.newest > self._place().segment
            if not self._deliver_reading(reading):
                break
        else:
            self._has_more = True
        if Stream.STDOUT in cut and not self._place().stdout_cut:
            self._deliver(Stream.STDOUT, GAP, self._place()._replace(stdout_cut=1))
        if Stream.STDERR in cut and not self._place().stderr_cut:
            self._deliver(Stream.STDERR, GAP, self._place()._replace(stderr_cut=1))

    async def _read_live(self, place: Place) -> Reading:
        answer = await self._link.ask(f"send {self._token} {place.segment} {place.offset}")
        outcome, following, newest = answer.text.split()
        data = answer.data if outcome == "sent" else None
        if outcome == "unsent":  # The workload holds every pid.
            data = await self._read_file(place)
        return Reading(data, int(following), int(newest))

    async def _read_dead(self, place: Place) -> Reading:
        text = await self._remains.file(f"{_SPOOL}/{self._token}.newest", MAX_RECORD_BYTES) or b""
        newest = max(place.segment, int(text) if text.strip().isdigit() else 0)
        following = min(newest, max(place.segment + 1, newest - MOST_SPOOL_MIB))
        return Reading(await self._read_file(place), following, newest, is_final=True)

    async def _read_file(self, place: Place) -> bytes | None:
        data = await self._remains.file(f"{_SPOOL}/{self._token}.{place.segment}", MAX_DATA_BYTES)
        return data and data[place.offset :]

    def _deliver_reading(self, reading: Reading) -> bool:
        """Delivers the whole pieces, and moves on if the segment is finished. Says if it was."""
        start = self._place()
        found = pieces(reading.data or b"", start.offset, self._token)
        for stream, run in itertools.groupby(found, key=lambda piece: piece.stream):
            joined = list(run)
            place = start._replace(offset=joined[-1].end)
            self._deliver(stream, b"".join(piece.data for piece in joined), place)
        end = start.offset + len(reading.data or b"")
        if reading.following == start.segment:
            if reading.is_final and self._place().offset < end:
                self._deliver(Stream.STDERR, GAP, start._replace(offset=end))
            return False
        following = start._replace(segment=reading.following, offset=0)
        is_whole = reading.data is not None and self._place().offset == end
        if is_whole and reading.following == start.segment + 1:
            self._cursor.marks = tuple(following)
        else:
            self._deliver(Stream.STDERR, GAP, following)
        return True

    def _deliver(self, stream: Stream, data: bytes, place: Place) -> None:
        """Moves the cursor to `place`, and delivers `data`. Gaps in a row are marked once."""
        self._cursor.marks = tuple(place)
        was_gap, self._after_gap = self._after_gap, data is GAP
        if not (was_gap and self._after_gap):
            self._output(stream, data)

    def _place(self) -> Place:
        return Place(*self._cursor.marks)
