"""Keeps the newest output of each container, in bounded memory and in the store."""

from collections import OrderedDict
from collections.abc import Iterable

from msgspec.structs import replace

from rep.base.clock import Clock
from rep.model.output_gaps import LOST_WITH_CONTAINER
from rep.model.retention import KEEP_FINISHED_NS, MAX_FINISHED
from rep.output.stream import MAX_PIECE_BYTES, Head, Output, Piece
from rep.store.null import NoStore
from rep.store.protocol import Store

MAX_BYTES_EACH = 2**20
MAX_BYTES_FINISHED = 64 * 2**20

_MERGE_BYTES = 4096
# More than a container can keep. Row names repeat, or deletions would pile up on a full disk.
_ROWS = 16_384
_LOST = Piece(LOST_WITH_CONTAINER, own=True, stderr=True)


class OutputStore:
    """Stages each write at once, so it is committed with the cursor that the executor notes."""

    def __init__(self, clock: Clock, *, store: Store | None = None) -> None:
        store = store or NoStore()
        self._clock = clock
        self._heads = store.table("output", Head)
        self._pieces = store.table("output_pieces", Piece)
        self._outputs: dict[str, Output] = {}
        self._latest: dict[str, str] = {}
        self._finished: OrderedDict[str, None] = OrderedDict()
        self._unshrunk: OrderedDict[str, Output] = OrderedDict()
        self._finished_bytes = 0
        self._load()

    def open(self, guid: str, *, alias: str = "") -> None:
        """`alias`, a process guid, finds the newest instance even after it has crashed."""
        self.forget(guid)
        self._heads.put(guid, self._add(guid, Head(alias)).head)

    def find(self, guid: str) -> Output | None:
        return self._outputs.get(guid) or self._outputs.get(self._latest.get(guid, ""))

    def write(self, guid: str, data: bytes, *, own: bool, stderr: bool = False) -> None:
        if (output := self._outputs.get(guid)) and not output.ended:
            for start in range(0, len(data), MAX_PIECE_BYTES):
                self._append(
                    guid, output, Piece(data[start : start + MAX_PIECE_BYTES], own, stderr)
                )

    def end(self, guid: str) -> None:
        if (output := self._outputs.get(guid)) and not output.ended:
            output.end(self._clock())
            self._heads.put(guid, output.head)
            self._note_finished(guid, output)
            self.expire()

    def end_all_but(self, guids: Iterable[str]) -> None:
        """After a restart, for the containers that did not outlive it."""
        alive = set(guids)
        for guid, output in list(self._outputs.items()):
            if guid not in alive and not output.ended:
                if output.head.last.data:
                    self._append(guid, output, _LOST)
                self.end(guid)

    def forget(self, guid: str) -> None:
        if output := self._outputs.pop(guid, None):
            self._finished.pop(guid, None)
            if self._unshrunk.pop(guid, None):
                self._finished_bytes -= output.size_bytes
            if self._latest.get(output.head.alias) == guid:
                del self._latest[output.head.alias]
            output.end(self._clock())
            self._heads.delete(guid)
            for number in range(output.dropped, output.head.sealed):
                self._pieces.delete(_row(guid, number))

    def expire(self) -> None:
        while self._finished_bytes > MAX_BYTES_FINISHED:
            guid, output = self._unshrunk.popitem(last=False)
            self._finished_bytes -= output.size_bytes
            self._seal(guid, output, Piece())
            self._shrink(guid, output, 0)
            self._heads.put(guid, output.head)
        cutoff_ns = self._clock() - KEEP_FINISHED_NS
        while guid := next(iter(self._finished), ""):
            fresh = self._outputs[guid].head.ended_at_ns >= cutoff_ns
            if fresh and len(self._finished) <= MAX_FINISHED:
                return
            self.forget(guid)

    def clear(self) -> None:
        for guid in list(self._outputs):
            self.forget(guid)

    def _load(self) -> None:
        pieces = self._pieces.load()
        for guid, head in self._heads.load().items():
            output = self._add(guid, head)
            oldest = head.sealed
            while oldest > head.sealed - _ROWS and _row(guid, oldest - 1) in pieces:
                oldest -= 1
            for number in range(oldest, head.sealed):
                output.keep(pieces[_row(guid, number)])
        ended = [(guid, output) for guid, output in self._outputs.items() if output.ended]
        for guid, output in sorted(ended, key=lambda pair: pair[1].head.ended_at_ns):
            self._note_finished(guid, output)

    def _add(self, guid: str, head: Head) -> Output:
        self._outputs[guid] = Output(head)
        if head.alias:
            self._latest[head.alias] = guid
        return self._outputs[guid]

    def _note_finished(self, guid: str, output: Output) -> None:
        self._finished[guid] = None
        self._unshrunk[guid] = output
        self._finished_bytes += output.size_bytes

    def _append(self, guid: str, output: Output, piece: Piece) -> None:
        last = output.head.last
        if last.kind == piece.kind and len(last.data) + len(piece.data) <= _MERGE_BYTES:
            output.head = replace(output.head, last=replace(last, data=last.data + piece.data))
        else:
            self._seal(guid, output, piece)
        self._shrink(guid, output, MAX_BYTES_EACH)
        self._heads.put(guid, output.head)
        for follower in output.followers:
            follower.offer(piece)

    def _seal(self, guid: str, output: Output, following: Piece) -> None:
        head = output.head
        if head.last.data:
            output.keep(head.last)
            self._pieces.put(_row(guid, head.sealed), head.last)
        output.head = replace(head, last=following, sealed=head.sealed + bool(head.last.data))

    def _shrink(self, guid: str, output: Output, limit_bytes: int) -> None:
        while output.sealed and output.size_bytes > limit_bytes:
            self._pieces.delete(_row(guid, output.dropped))
            output.sealed_bytes -= output.sealed.pop(0).size_bytes


def _row(guid: str, number: int) -> str:
    return f"{guid} {number % _ROWS}"
