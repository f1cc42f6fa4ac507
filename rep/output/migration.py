"""Moves output that was stored before there were envelopes into the tables of envelopes."""

from msgspec import Struct

from rep.backends.protocol import Stream
from rep.model.gaps import Gap
from rep.output.envelope import Envelope, Origin
from rep.output.stream import Head
from rep.store.protocol import Store, Table


class _OldPiece(Struct, frozen=True, omit_defaults=True):
    data: bytes = b""
    own: bool = False
    """Whether the workload wrote it. The cell's remarks and the checks' output looked alike."""
    stderr: bool = False

    def envelope(self, guid: str) -> Envelope:
        return Envelope(
            guid=guid,
            data=self.data,
            stream=Stream.STDERR if self.stderr else Stream.STDOUT,
            origin=Origin.WORKLOAD if self.own else Origin.CELL,
            gap=any(self.data == gap for gap in Gap),
        )


class _OldHead(Struct, frozen=True, omit_defaults=True):
    alias: str = ""
    last: _OldPiece = _OldPiece()
    sealed: int = 0
    ended_at_ns: int = 0


def load_and_migrate(
    store: Store, heads: Table[Head], envelopes: Table[Envelope]
) -> tuple[dict[str, Head], dict[str, Envelope]]:
    """Loads both tables, with the old rows moved in. Nothing awaits, so it is one commit."""
    found_heads, found_envelopes = heads.load(), envelopes.load()
    old_heads, old_pieces = store.table("output", _OldHead), store.table("output_pieces", _OldPiece)
    for guid, old in old_heads.load().items():
        found_heads[guid] = Head(old.alias, old.last.envelope(guid), old.sealed, old.ended_at_ns)
        heads.put(guid, found_heads[guid])
        old_heads.delete(guid)
    for row, piece in old_pieces.load().items():
        found_envelopes[row] = piece.envelope(row.partition(" ")[0])
        envelopes.put(row, found_envelopes[row])
        old_pieces.delete(row)
    return found_heads, found_envelopes
