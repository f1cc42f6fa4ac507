"""Keeps the newest output of each container, in bounded memory and in the store."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from rep.base.clock import Clock
from rep.model.gaps import Gap
from rep.model.retention import KEEP_FINISHED_NS, MAX_FINISHED
from rep.output.envelope import Envelope, Origin, OutputSink
from rep.output.migration import load_and_migrate
from rep.output.stream import (
    MAX_PIECE_BYTES,
    NOTHING,
    Head,
    Output,
    continues,
    gap_envelope,
    joined,
    size_bytes,
)
from rep.store.null import NoStore
from rep.store.protocol import Store

MAX_BYTES_EACH = 2**20
MAX_BYTES_FINISHED = 64 * 2**20

_MERGE_BYTES = 4096
# A container's row numbers wrap around here, or staged deletions would pile up on a full disk.
# It is more than a container can keep.
_MAX_ROWS = 16_384


class _ByIndex:
    """The guid of one instance for each index of each LRP."""

    def __init__(self) -> None:
        self._guids: dict[str, dict[int, str]] = {}

    def of(self, alias: str) -> Mapping[int, str]:
        return self._guids.get(alias, {})

    def index_of(self, guid: str, head: Head) -> int | None:
        """An instance's index, unless another has taken its place."""
        is_held = head.index is not None and self.of(head.alias).get(head.index) == guid
        return head.index if is_held else None

    def put(self, guid: str, head: Head) -> None:
        if head.index is not None:
            self._guids.setdefault(head.alias, {})[head.index] = guid

    def discard(self, guid: str, head: Head) -> None:
        if (index := self.index_of(guid, head)) is not None:
            del self._guids[head.alias][index]
            if not self._guids[head.alias]:
                del self._guids[head.alias]


class OutputStore:
    """The output of all of a process's containers, by guid.

    Each write is staged at once, so it is committed with the cursor that the executor notes.
    """

    def __init__(
        self,
        clock: Clock,
        *,
        store: Store | None = None,
        is_down: Callable[[str, int], bool] = lambda _alias, _index: False,
    ) -> None:
        """`is_down` says that an LRP's index runs nothing, so that its last output does not age."""
        store = store or NoStore()
        self.taps: list[OutputSink] = []
        """Each is also given all that is written from now on, of every container."""
        self._clock = clock
        self._is_down = is_down
        self._last_ended = _ByIndex()
        self._newest_open = _ByIndex()
        self._heads = store.table("output_heads", Head)
        self._envelopes = store.table("output_envelopes", Envelope)
        self._outputs: dict[str, Output] = {}
        self._newest_by_alias: dict[str, str] = {}
        self._finished: OrderedDict[str, None] = OrderedDict()
        self._finished_with_data: OrderedDict[str, Output] = OrderedDict()
        self._finished_bytes = 0
        self._load(*load_and_migrate(store, self._heads, self._envelopes))

    def open(
        self, guid: str, *, alias: str = "", index: int | None = None, cell_id: str = ""
    ) -> None:
        """Starts a container's output afresh. `alias`, a process guid, finds the newest one."""
        self.forget(guid)
        output = self._add(guid, Head(alias, index=index))
        output.cell_id = cell_id
        self._heads.put(guid, output.head)

    def find(self, guid: str) -> Output | None:
        """A container's output by its guid, or the newest instance's by a process guid."""
        return self._outputs.get(guid) or self._outputs.get(self._newest_by_alias.get(guid, ""))

    def guids(self) -> list[str]:
        return list(self._outputs)

    def last_ended(self, alias: str) -> Mapping[int, str]:
        """The guid of the instance that ended last, for each index of an LRP."""
        return self._last_ended.of(alias)

    def newest_open(self, alias: str) -> Mapping[int, str]:
        """The guid of the newest instance at each index of an LRP, unless its output has ended."""
        return self._newest_open.of(alias)

    def write(self, envelope: Envelope) -> None:
        """Adds an envelope. It is dropped unless the container's output is open."""
        if (output := self._outputs.get(envelope.guid)) and not output.ended:
            if output.head.alias and output.head.index is None:  # An older release stored none.
                output.head = replace(output.head, index=envelope.index)
                self._newest_open.put(envelope.guid, output.head)
            source = envelope.log_source if envelope.origin is Origin.CELL else ""
            for start in range(0, len(envelope.data), MAX_PIECE_BYTES):
                data = envelope.data[start : start + MAX_PIECE_BYTES]
                piece = replace(envelope, data=data, tags=None, log_guid="", log_source=source)
                self._append(envelope.guid, output, piece)

    def end(self, guid: str) -> None:
        if (output := self._outputs.get(guid)) and not output.ended:
            output.end(self._clock())
            self._heads.put(guid, output.head)
            self._note_finished(guid, output)
            for tap in self.taps:
                tap.end(guid)
            self.expire()

    def end_all_but(self, guids: Iterable[str]) -> None:
        """Ends the output of the containers that did not outlive a restart."""
        alive = set(guids)
        for guid, output in list(self._outputs.items()):
            if guid not in alive and not output.ended:
                if output.head.last.data:
                    self._append(guid, output, gap_envelope(Gap.LOST_WITH_CONTAINER))
                self.end(guid)

    def forget(self, guid: str) -> None:
        if output := self._outputs.get(guid):
            for tap in () if output.ended else self.taps:
                tap.end(guid)
            del self._outputs[guid]
            self._newest_open.discard(guid, output.head)
            self._finished.pop(guid, None)
            if self._finished_with_data.pop(guid, None):
                self._finished_bytes -= output.size_bytes
            if self._newest_by_alias.get(output.head.alias) == guid:
                del self._newest_by_alias[output.head.alias]
            self._last_ended.discard(guid, output.head)
            output.end(self._clock())
            self._heads.delete(guid)
            for number in range(output.dropped, output.head.sealed):
                self._envelopes.delete(_row(guid, number))

    def expire(self) -> None:
        """Holds finished output to its limits on size, age and number. The oldest goes first."""
        while self._finished_bytes > MAX_BYTES_FINISHED:
            guid, output = self._finished_with_data.popitem(last=False)
            self._finished_bytes -= output.size_bytes
            self._seal(guid, output, NOTHING)
            self._shrink(guid, output, 0)
            self._heads.put(guid, output.head)
        cutoff_ns = self._clock() - KEEP_FINISHED_NS
        while guid := next(iter(self._finished), ""):
            output = self._outputs[guid]
            has_room = len(self._finished) <= MAX_FINISHED
            if has_room and output.head.ended_at_ns >= cutoff_ns:
                return
            index = self._last_ended.index_of(guid, output.head)
            if has_room and index is not None and self._is_down(output.head.alias, index):
                output.end(self._clock())
                self._finished.move_to_end(guid)
            else:
                self.forget(guid)

    def clear(self) -> None:
        for guid in list(self._outputs):
            self.forget(guid)

    def _load(self, heads: dict[str, Head], envelopes: dict[str, Envelope]) -> None:
        for guid, head in heads.items():
            output = self._add(guid, head)
            oldest = head.sealed
            while oldest > head.sealed - _MAX_ROWS and _row(guid, oldest - 1) in envelopes:
                oldest -= 1
            for number in range(oldest, head.sealed):
                output.keep(envelopes[_row(guid, number)])
        ended = [(guid, output) for guid, output in self._outputs.items() if output.ended]
        for guid, output in sorted(ended, key=lambda pair: pair[1].head.ended_at_ns):
            self._note_finished(guid, output)

    def _add(self, guid: str, head: Head) -> Output:
        self._outputs[guid] = Output(head)
        if head.alias:
            self._newest_by_alias[head.alias] = guid
        if not self._outputs[guid].ended:
            self._newest_open.put(guid, head)
        return self._outputs[guid]

    def _note_finished(self, guid: str, output: Output) -> None:
        self._newest_open.discard(guid, output.head)
        self._finished[guid] = None
        self._finished_with_data[guid] = output
        self._finished_bytes += output.size_bytes
        self._last_ended.put(guid, output.head)

    def _append(self, guid: str, output: Output, envelope: Envelope) -> None:
        """Adds an envelope, joined to the last one if it is small and continues it."""
        last = output.head.last
        if (
            last.data
            and continues(last, envelope)
            and len(last.data) + len(envelope.data) <= _MERGE_BYTES
        ):
            output.head = replace(output.head, last=joined(last, envelope))
        else:
            self._seal(guid, output, envelope)
        self._shrink(guid, output, MAX_BYTES_EACH)
        self._heads.put(guid, output.head)
        for follower in output.followers:
            follower.offer(envelope)
        for tap in self.taps:
            tap.write(envelope)

    def _seal(self, guid: str, output: Output, following: Envelope) -> None:
        """Moves the head's envelope to a row of its own, and puts `following` in its place."""
        head = output.head
        if head.last.data:
            output.keep(head.last)
            self._envelopes.put(_row(guid, head.sealed), head.last)
            head = replace(head, sealed=head.sealed + 1)
        output.head = replace(head, last=following)

    def _shrink(self, guid: str, output: Output, limit_bytes: int) -> None:
        """Drops the oldest sealed envelopes until the output fits in `limit_bytes`."""
        while output.sealed and output.size_bytes > limit_bytes:
            self._envelopes.delete(_row(guid, output.dropped))
            output.sealed_bytes -= size_bytes(output.sealed.pop(0))


class CellSink:
    """The `OutputSink` of one cell, which writes to the shared store.

    A task may be running again on another cell while its old container here is still going.
    What that one writes is dropped.
    """

    def __init__(self, store: OutputStore, cell_id: str) -> None:
        self._store = store
        self._cell_id = cell_id

    def write(self, envelope: Envelope) -> None:
        if self._is_ours(envelope.guid):
            self._store.write(envelope)

    def end(self, guid: str) -> None:
        if self._is_ours(guid):
            self._store.end(guid)

    def _is_ours(self, guid: str) -> bool:
        output = self._store.find(guid)
        return output is not None and output.cell_id in ("", self._cell_id)


def _row(guid: str, number: int) -> str:
    return f"{guid} {number % _MAX_ROWS}"
