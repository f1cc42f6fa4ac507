"""`/api/logs`: the output of several workloads, in whole lines, merged by time."""

import asyncio
import heapq
import re
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import msgspec
from aiohttp import web
from msgspec.structs import asdict, replace

from rep.api.output import frame_of
from rep.api.records import UNFINISHED
from rep.api.replies import APIError, flag, number, stream
from rep.api.selection import Selection, Source, selection_of, source_of
from rep.backends.protocol import Stream
from rep.base.clock import Clock
from rep.base.pacing import paced, paced_batches
from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.api import LogFrame
from rep.model.attaching import wants_client
from rep.model.gaps import Gap
from rep.output import stream as outputs
from rep.output.envelope import Envelope, Origin
from rep.output.lines import LineBuffer, last_lines
from rep.output.store import OutputStore
from rep.output.stream import JOINED_WITHIN_NS, Output, as_written, gap_envelope, size_bytes

MAX_PAST_CONTAINERS = 1000
MAX_PAST_BYTES = 64 * 2**20
_WRITE_BYTES = 2**16
_LEFT_OUT = Envelope(
    data=b"[older containers' output is left out; name fewer workloads]\n",
    stream=Stream.STDERR,
    origin=Origin.CELL,
    gap=True,
)
_NO_SOURCE = Source("", "", None, "")

_Piece = tuple[Source, Envelope]
"""Some of a container's output. One with no data marks the end of it."""


class LogRoutes:
    def __init__(self, bbs: EmbeddedBBS, output: OutputStore, clock: Clock) -> None:
        self._bbs = bbs
        self._output = output
        self._clock = clock
        self._reused_at_ns: dict[str, int] = {}
        """When an LRP took the name of an earlier one, whose output is still kept."""
        bbs.listen(self._note, events.DesiredLRPEvent)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/logs", self._read, allow_head=False)]

    async def _read(self, request: web.Request) -> web.StreamResponse:
        since_ns, tail, follow = _since(request), number(request, "tail"), flag(request, "follow")
        selection = await selection_of(request, self._bbs)
        tap = _Tap(self._bbs, self._output, selection, verbose=flag(request, "verbose"))
        response = stream("application/x-ndjson")
        writer = _Writer(response, since_ns)
        self._output.taps.append(tap)
        stop_listening = self._bbs.listen(lambda _: tap.changed.set())
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                async for piece in self._past(tap, since_ns, tail, follow=follow):
                    await writer.add(*piece)
                while follow:
                    tap.changed.clear()
                    async for piece in paced(tap.take()):
                        await writer.add(*piece)
                    await writer.send()
                    if not tap.changed.is_set() and self._is_over(selection):
                        break
                    await tap.changed.wait()
                await writer.send()
        finally:
            stop_listening()
            self._output.taps.remove(tap)
        return response

    async def _past(
        self, tap: "_Tap", since_ns: int, tail: int | None, *, follow: bool
    ) -> AsyncIterator[_Piece]:
        """Yields what is kept, oldest first. `tap` is left with exactly what came after it."""
        found, is_whole = await self._newest(tap, since_ns)
        # With no await between these, nothing is missed, and nothing comes twice.
        found |= {source.guid: source for source in tap.restart()}
        kept = [
            (source, output.kept(), output.ended or not follow)
            for source in found.values()
            if (output := self._output.find(source.guid))
        ]
        if not is_whole and tail != 0:
            yield _NO_SOURCE, replace(_LEFT_OUT, at_ns=since_ns)
        kept.sort(key=lambda each: each[1][-1].at_ns, reverse=True)
        room = defaultdict[tuple[str, int | None], int](lambda: tail or 0)
        containers = []
        async for source, envelopes, ended in paced(kept):
            shown = [each for each in envelopes if each.data and tap.shows(source, each)]
            if tail is not None:  # It counts the lines of an index, through all its containers.
                shown, lines = last_lines(shown, room[source.name, source.index])
                room[source.name, source.index] -= lines
            containers.append(_pieces(source, shown, ended=ended))
        merged = heapq.merge(*reversed(containers), key=lambda piece: piece[1].at_ns)
        async for piece in paced(merged):
            yield piece

    async def _newest(self, tap: "_Tap", since_ns: int) -> tuple[dict[str, Source], bool]:
        """Finds the selected containers that wrote last. Also says whether those are all."""
        newest: list[tuple[int, str, int, Source]] = []
        is_whole = True
        async for batch in paced_batches(self._output.guids()):
            for guid in batch:
                output = self._output.find(guid)
                if not (output and (output.head.last.data or output.dropped)):
                    continue
                at_ns = output.head.last.at_ns or output.head.ended_at_ns
                is_recent = at_ns + JOINED_WITHIN_NS >= since_ns
                if is_recent and self._is_current(guid, output) and (source := tap.source(guid)):
                    heapq.heappush(newest, (at_ns, guid, output.size_bytes, source))
                    if len(newest) > MAX_PAST_CONTAINERS:
                        heapq.heappop(newest)
                        is_whole = False
        total_bytes = sum(size for _, _, size, _ in newest)
        while total_bytes > MAX_PAST_BYTES:
            total_bytes -= heapq.heappop(newest)[2]
            is_whole = False
        return {guid: source for _, guid, _, source in newest}, is_whole

    def _is_current(self, guid: str, output: Output) -> bool:
        """Whether the output is that of a workload which has not been removed."""
        if not (alias := output.head.alias):
            return guid in self._bbs.tasks
        is_older = 0 < output.head.ended_at_ns <= self._reused_at_ns.get(alias, 0)
        return alias in self._bbs.desired and not is_older

    def _is_over(self, selection: Selection) -> bool:
        """Whether no more can come. An app, like the whole cluster, can always start more."""
        if selection.apps or not selection.names:
            return False
        return not any(map(self._may_write, selection.names))

    def _may_write(self, name: str) -> bool:
        task, output = self._bbs.tasks.get(name), self._output.find(name)
        if name in self._bbs.desired or self._output.newest_open(name):
            return True
        return bool(task and (task.state in UNFINISHED or (output and not output.ended)))

    def _note(self, event: events.Event) -> None:
        match event:
            case events.DesiredLRPCreated(lrp) if self._output.find(lrp.process_guid):
                self._reused_at_ns[lrp.process_guid] = self._clock()
            case events.DesiredLRPRemoved(lrp):
                self._reused_at_ns.pop(lrp.process_guid, None)


def _since(request: web.Request) -> int:
    if not re.fullmatch("[0-9]{1,19}", text := request.query.get("since", "0")):
        raise APIError(400, "since: must be a time in Unix nanoseconds")
    return int(text)


def _pieces(source: Source, envelopes: list[Envelope], *, ended: bool) -> Iterator[_Piece]:
    at_ns = 0
    for envelope in envelopes:
        for piece in as_written(envelope):
            at_ns = piece.at_ns or at_ns  # A gap may have no time of its own.
            yield source, piece if piece.at_ns else replace(piece, at_ns=at_ns)
    if ended:
        yield source, Envelope(at_ns=at_ns)


class _Tap:
    """An `OutputSink` that queues the selected containers' new output for one reader.

    If the reader is too slow, the oldest part becomes a gap in each container that had some.
    """

    def __init__(
        self, bbs: EmbeddedBBS, output: OutputStore, selection: Selection, *, verbose: bool
    ) -> None:
        self.changed = asyncio.Event()
        self._bbs = bbs
        self._output = output
        self._selection = selection
        self._verbose = verbose
        self._writers: dict[str, Source] = {}
        """The open containers that have written. One's last words may outlive its definition."""
        self._unread: deque[_Piece] = deque()
        self._size_bytes = 0
        self._missed: dict[Source, Envelope] = {}

    def source(self, guid: str) -> Source | None:
        """Describes a container, if it is selected."""
        if (output := self._output.find(guid)) is None:
            return None
        task = self._bbs.tasks.get(guid)
        if task and wants_client(task) and guid not in self._selection.names:
            return None  # Its output is a data stream, or a terminal's screen.
        head = output.head
        source = self._writers.get(guid) or source_of(self._bbs, guid, head.alias, head.index)
        return source if source in self._selection else None

    def shows(self, source: Source, envelope: Envelope) -> bool:
        """Whether to show an envelope. As in `cf logs`, an app's has the cell's remarks."""
        is_remark = envelope.origin is Origin.CELL and source.app
        return bool(self._verbose or envelope.origin is Origin.WORKLOAD or is_remark)

    def write(self, envelope: Envelope) -> None:
        if (source := self.source(envelope.guid)) and self.shows(source, envelope):
            self._writers[source.guid] = source
            self._offer(source, envelope)

    def end(self, guid: str) -> None:
        if source := self.source(guid):
            self._writers.pop(guid, None)
            self._offer(source, outputs.NOTHING)

    def restart(self) -> set[Source]:
        """Drops what is queued, and returns the containers that it came from."""
        sources = {source for source, _ in self._unread} | self._missed.keys()
        self._unread, self._missed, self._size_bytes = deque(), {}, 0
        return sources

    def take(self) -> Iterator[_Piece]:
        while self._missed or self._unread:
            yield self._missed.popitem() if self._missed else self._pop()

    def _offer(self, source: Source, envelope: Envelope) -> None:
        self._unread.append((source, envelope))
        self._size_bytes += size_bytes(envelope)
        while self._size_bytes > outputs.MAX_BYTES_BEHIND:
            source, lost = self._pop()
            if lost.data:
                self._missed[source] = replace(gap_envelope(Gap.DROPPED), at_ns=lost.at_ns)
            else:
                self._missed.setdefault(source, lost)
        self.changed.set()

    def _pop(self) -> _Piece:
        self._size_bytes -= size_bytes(self._unread[0][1])
        return self._unread.popleft()


class _Writer:
    """Writes pieces of output to a response, as frames of whole lines."""

    def __init__(self, response: web.StreamResponse, since_ns: int) -> None:
        self._response = response
        self._since_ns = since_ns
        self._buffers = defaultdict[str, LineBuffer](LineBuffer)
        self._unsent = bytearray()

    async def add(self, source: Source, envelope: Envelope) -> None:
        if not envelope.data:
            lines = self._buffers.pop(source.guid, LineBuffer()).flush()
        else:
            lines = self._buffers[source.guid].feed(envelope)
        for each in lines:
            if each.at_ns >= self._since_ns:
                frame = asdict(frame_of(each, source.guid, source.index))
                if source.app and each.log_source:
                    frame["source_type"] = each.log_source
                self._unsent += msgspec.json.encode(
                    LogFrame(**frame, name=source.name, app=source.app)
                )
                self._unsent += b"\n"
        if len(self._unsent) >= _WRITE_BYTES:
            await self.send()

    async def send(self) -> None:
        if self._unsent:
            data, self._unsent = bytes(self._unsent), bytearray()
            await self._response.write(data)
