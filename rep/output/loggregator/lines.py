"""Turns containers' output into whole lines with Diego's tags, and puts them in the outbox."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from rep.backends.protocol import Stream
from rep.output.envelope import Envelope, Origin
from rep.output.loggregator.outbox import Outbox
from rep.output.loggregator.parcel import Parcel, pieces
from rep.store.protocol import Store

_PARCEL_BYTES = 8 * 2**10
_LINE_END = re.compile(rb"[\r\n]")
_CLOCK_STEP_NS = 10**9


def workload_tags(tags: Mapping[str, str] | None, guid: str, index: int | None) -> dict[str, str]:
    """A workload's `metric_tags`, with Diego's defaults for the two that say whose they are."""
    return {"source_id": guid, "instance_id": str(index or 0), **(tags or {})}


class Lines:
    """An `OutputSink`. It holds a line back until its end comes, and stores it meanwhile."""

    def __init__(self, outbox: Outbox, store: Store, *, cell_id: str, origin: str) -> None:
        self.printed_bytes = Counter[str]()
        """What each container has printed since this was last cleared."""
        self._outbox = outbox
        self._origin = origin
        self._next_ns = 0
        self._table = store.table(f"{cell_id}/loggregator-unfinished", Parcel)
        self._unfinished: dict[str, dict[str, Parcel]] = {}
        """The start of a line, by its container's guid and then its row."""
        for row, parcel in self._table.load().items():
            self._unfinished.setdefault(parcel.guid, {})[row] = parcel

    def write(self, envelope: Envelope) -> None:
        guid, data, is_own = envelope.guid, envelope.data, envelope.origin is Origin.CELL
        if not (envelope.log_guid or is_own):
            return
        source = envelope.log_source or envelope.source_type
        if is_own or envelope.gap:  # Such as `Exit status 0`, after a last line with no end.
            for stream in Stream:
                self._post(self._take(guid, _row(guid, source, stream)))
        else:
            self.printed_bytes[guid] += len(data) - data.count(b"\n") - data.count(b"\r")
        tags = workload_tags(envelope.tags, envelope.log_guid, envelope.index)
        tags = {"origin": self._origin, "source_type": source, **tags}
        row = _row(guid, source, envelope.stream)
        if start := self._take(guid, row):
            data = start.data + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        *full, rest = pieces(data[end:])
        parcel = Parcel(guid=guid, tags=tags, stream=envelope.stream, at_ns=envelope.at_ns)
        for whole in (data[:end], *full):
            self._post(replace(parcel, data=whole))
        if rest:
            self._unfinished.setdefault(guid, {})[row] = parcel = replace(parcel, data=rest)
            self._table.put(row, parcel)

    def end(self, guid: str) -> None:
        for row, parcel in self._unfinished.pop(guid, {}).items():
            self._table.delete(row)
            self._post(parcel)
        self.printed_bytes.pop(guid, None)

    def end_all_but(self, guids: Collection[str]) -> None:
        """Sends the unfinished lines of the containers that did not outlive a restart."""
        for guid in [guid for guid in self._unfinished if guid not in guids]:
            self.end(guid)

    def _take(self, guid: str, row: str) -> Parcel | None:
        if parcel := self._unfinished.get(guid, {}).pop(row, None):
            self._table.delete(row)
        return parcel

    def _post(self, parcel: Parcel | None) -> None:
        """Puts lines in the outbox, in parcels small enough for containers to take turns."""
        start = 0
        while parcel and start < len(parcel.data):
            found = _LINE_END.search(parcel.data, start + _PARCEL_BYTES)
            data = parcel.data[start : found.end() if found else None]
            at_ns = self._stamp(parcel.at_ns, len(data))
            self._outbox.put(replace(parcel, data=data, at_ns=at_ns))
            start += len(data)

    def _stamp(self, at_ns: int, most_lines: int) -> int:
        """A time after that of every earlier line, as `cf logs` sorts by it and pages by it."""
        if at_ns < self._next_ns < at_ns + _CLOCK_STEP_NS:
            at_ns = self._next_ns
        self._next_ns = at_ns + most_lines + 1
        return at_ns


def _row(guid: str, source: str, stream: Stream) -> str:
    return f"{guid} {stream.value} {source}"
