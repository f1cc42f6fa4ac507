"""`/api/events`, a stream of the cluster's events, and `/api/timeline`, one workload's."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from operator import attrgetter

from aiohttp import web
from msgspec.structs import replace

from rep.api.records import missing
from rep.api.replies import flag, list_reply, number, stream, whole_number
from rep.api.wording import describe, describe_cell, without_passwords
from rep.bbs.embedded import events
from rep.cluster.core import Cluster
from rep.cluster.members import Member
from rep.model import gojson
from rep.model.api import Happening

MAX_EVENTS = 20_000
MAX_RECORD_BYTES = 32 * 2**20
"""The limit for the task and LRP records in events. Older events keep only their brief form."""
MAX_TIMELINE = 200
MAX_TIMELINES = 2000
MAX_TIMELINE_BYTES = 64 * 2**20
"""The limit for all timelines together."""
_BATCH = 200
_HEARTBEAT_S = 15
_MAX_TEXT = 1000
_TEXTS = ("guid", "instance_guid", "cell_id", "message", "detail")
_BEGINNINGS = (events.TaskCreated, events.DesiredLRPCreated)
_texts = attrgetter(*_TEXTS)


class History:
    """Keeps the latest events of the cluster and of each workload, and serves them.

    A reader holds only the id that it has reached, so a slow one costs no memory.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._bbs = cluster.bbs
        self._clock = cluster.clock
        self._ring: deque[Happening] = deque(maxlen=MAX_EVENTS)
        self._records: deque[tuple[events.Event | None, int]] = deque()
        """The BBS's own form of the ring's newest events, each with its size in bytes."""
        self._record_bytes = 0
        # In microseconds, so that ids rise across restarts and still fit in a double.
        self._next_id = self._clock() // 1000
        self._timelines: OrderedDict[str, deque[Happening]] = OrderedDict()
        self._timeline_bytes = 0
        self._cell_messages: dict[str, str] = {}
        """What the latest event of each cell said."""
        self._grown = asyncio.Event()
        self._bbs.listen(self._note)
        cluster.cell_listeners.append(self._note_cell)
        cluster.spawn_loop(cluster.watch_store())

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/events", self._events, allow_head=False),
            web.get("/api/timeline/{guid}", self._timeline),
        ]

    def newest_first(self, guid: str = "") -> Iterator[Happening]:
        """Returns one workload's events, or with no `guid` all. Read them before the next await."""
        if guid:
            return reversed(self._timelines.get(guid, deque()))
        return reversed(self._ring)

    def _note(self, event: events.Event) -> None:
        happening = _shortened(describe(event, self._next_id, self._clock()))
        self._add(happening, event)
        timelines, guid = self._timelines, happening.guid
        if type(event) in _BEGINNINGS:
            self._drop_timeline(guid)
        if (timeline := timelines.get(guid)) is None:
            timeline = timelines[guid] = deque()
        timelines.move_to_end(guid)
        timeline.append(happening)
        self._timeline_bytes += _size_bytes(happening)
        if len(timeline) > MAX_TIMELINE:
            self._timeline_bytes -= _size_bytes(timeline.popleft())
        while len(timelines) > MAX_TIMELINES or self._timeline_bytes > MAX_TIMELINE_BYTES:
            self._drop_timeline(next(iter(timelines)))

    def _drop_timeline(self, guid: str) -> None:
        self._timeline_bytes -= sum(map(_size_bytes, self._timelines.pop(guid, ())))

    def _note_cell(self, member: Member) -> None:
        happening = describe_cell(member, self._next_id, self._clock())
        if self._cell_messages.get(happening.cell_id, "ready") != happening.message:
            self._cell_messages[happening.cell_id] = happening.message
            self._add(happening, None)

    def _add(self, happening: Happening, event: events.Event | None) -> None:
        self._ring.append(happening)
        self._records.append((event, size := events.size_bytes(event) if event else 0))
        self._record_bytes += size
        while self._record_bytes > MAX_RECORD_BYTES or len(self._records) > len(self._ring):
            self._record_bytes -= self._records.popleft()[1]
        self._next_id += 1
        self._grown.set()

    async def _timeline(self, request: web.Request) -> web.StreamResponse:
        guid, index = request.match_info["guid"], number(request, "index")
        if not (guid in self._timelines or guid in self._bbs.desired or guid in self._bbs.tasks):
            raise missing(self._bbs, "task or LRP", guid)
        kept = self._timelines.get(guid, ())
        return await list_reply(
            request, [each for each in kept if index is None or each.index in (None, index)]
        )

    async def _events(self, request: web.Request) -> web.StreamResponse:
        guid, cell_id = request.query.get("guid", ""), request.query.get("cell_id", "")
        brief, follow = flag(request, "brief"), flag(request, "follow", default=True)

        def wanted(each: Happening) -> bool:
            return guid in ("", each.guid) and cell_id in ("", each.cell_id)

        position = end = self._next_id
        if (last_seen := whole_number(request.headers.get("Last-Event-ID", ""))) is not None:
            position = min(last_seen + 1, end)
        elif last := number(request, "last"):
            kept = islice(reversed(self._ring), None if brief else len(self._records))
            past = (each.id for each in kept if wanted(each))
            position = min(islice(past, last), default=end)
        response = stream("text/event-stream", {"Cache-Control": "no-store"})
        with suppress(ConnectionError):
            await response.prepare(request)
            while follow or position < end:
                if position == self._next_id:
                    await self._wait(response)
                batch = self._from(position, brief=brief)
                position = batch[-1].id + 1
                sent = (_line(each) for each in batch if each.type == "gap" or wanted(each))
                await response.write(b"".join(sent))
                await asyncio.sleep(0)
        return response

    async def _wait(self, response: web.StreamResponse) -> None:
        """Waits for a new event, and meanwhile sends comments to keep the connection open."""
        seen = self._next_id
        while seen == self._next_id:
            self._grown.clear()
            try:
                async with asyncio.timeout(_HEARTBEAT_S):
                    await self._grown.wait()
            except TimeoutError:
                await response.write(b":\n\n")

    def _from(self, position: int, *, brief: bool) -> list[Happening]:
        """Returns a batch of events from the id `position` on, or a gap if those are gone."""
        behind = self._next_id - position
        if behind > len(self._ring if brief else self._records):
            message = "events were missed; read the records again"
            return [Happening(id=self._next_id - 1, at=self._clock(), type="gap", message=message)]
        places = range(-behind, min(0, _BATCH - behind))
        return [self._ring[n] if brief else self._with_record(n) for n in places]

    def _with_record(self, place: int) -> Happening:
        """Returns an event in its full form. `place` is negative: it counts from the newest."""
        event, _ = self._records[place]
        happening = self._ring[place]
        return replace(happening, data=without_passwords(event)) if event else happening


def _shortened(happening: Happening) -> Happening:
    """Truncates the fields that a client can make as long as it likes."""
    texts = _texts(happening)
    if len("".join(texts)) <= _MAX_TEXT:
        return happening
    return replace(
        happening, **{k: text[:_MAX_TEXT] for k, text in zip(_TEXTS, texts, strict=True)}
    )


def _size_bytes(happening: Happening) -> int:
    """Roughly what an event's brief form takes in memory."""
    return 300 + len(happening.message) + len(happening.detail)


def _line(happening: Happening) -> bytes:
    """Encodes a server-sent event."""
    return b"id: %d\ndata: %s\n\n" % (happening.id, gojson.encode(happening))
