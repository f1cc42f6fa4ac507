"""The records of LRP instances. Every change is stored, and emitted as an event."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from rep.bbs.embedded.events import (
    ActualLRPInstanceChanged,
    ActualLRPInstanceCreated,
    ActualLRPInstanceRemoved,
    Hub,
)
from rep.bbs.errors import ResourceNotFoundError
from rep.model.records import (
    EVACUATING,
    ORDINARY,
    SUSPECT,
    ActualLRP,
    ActualLRPInstanceKey,
    ActualLRPKey,
    ActualLRPState,
)
from rep.store.protocol import Store

K = TypeVar("K")
V = TypeVar("V")

_REPEATED = (
    "process_guid",
    "domain",
    "cell_id",
    "address",
    "preferred_address",
    "presence",
    "availability_zone",
)

_Slot = tuple[str, str, int]
"""A record's presence, process guid and index."""
_NONE: Mapping[int, ActualLRP] = MappingProxyType({})


class _Row(Struct, frozen=True, gc=False):
    """A record as it is stored, with the revision of the LRP that it was started from."""

    actual: ActualLRP
    revision: int = 0


class ActualRecords:
    """Holds every `ActualLRP`, and finds them by LRP, presence or cell."""

    def __init__(self, store: Store, hub: Hub) -> None:
        self._hub = hub
        self._table = store.table("bbs_actual_lrps", _Row)
        self.ordinary: dict[str, dict[int, ActualLRP]] = {}
        self._by_presence = {ORDINARY: self.ordinary, EVACUATING: {}, SUSPECT: {}}
        self.counts = dict.fromkeys(ActualLRPState, 0)
        """How many ordinary records are in each state."""
        self.unclaimed: dict[str, dict[int, None]] = {}
        self.by_cell: dict[str, dict[_Slot, ActualLRP]] = {}
        self._revisions: dict[str, dict[str, dict[int, int]]] = {p: {} for p in self._by_presence}
        """Laid out as the records are, and without the zeros."""
        for row in self._table.load().values():
            self._index(_interned(row.actual), row.revision)

    def get(self, guid: str, index: int, presence: str = ORDINARY) -> ActualLRP | None:
        return self._by_presence[presence].get(guid, _NONE).get(index)

    def require(self, key: ActualLRPKey) -> ActualLRP:
        """Returns the index's ordinary record, or raises `ResourceNotFoundError`."""
        if (actual := self.get(key.process_guid, key.index)) is None:
            raise ResourceNotFoundError
        return actual

    def held_by(self, key: ActualLRPKey, instance: ActualLRPInstanceKey) -> ActualLRP | None:
        """Returns the record of that very instance, whatever its presence."""
        for records in self._by_presence.values():
            actual = records.get(key.process_guid, _NONE).get(key.index)
            if (
                actual
                and actual.instance_guid == instance.instance_guid
                and actual.cell_id == instance.cell_id
            ):
                return actual
        return None

    def revision(self, actual: ActualLRP) -> int:
        """Returns the revision of the LRP that the instance was started from."""
        revisions = self._revisions[actual.presence].get(actual.process_guid)
        return revisions.get(actual.index, 0) if revisions else 0

    def last_revision(self, guid: str) -> int:
        """Returns the highest revision among an LRP's records."""
        return max(max(each.get(guid, {}).values(), default=0) for each in self._revisions.values())

    def not_at(self, guid: str, revision: int) -> set[int]:
        """Returns the indexes that have a record of another revision."""
        found: set[int] = set()
        for presence, records in self._by_presence.items():
            revision_of = self._revisions[presence].get(guid, {}).get
            found.update([i for i in records.get(guid, _NONE) if revision_of(i, 0) != revision])
        return found

    def of_revision(self, guid: str, revision: int) -> Iterator[ActualLRP]:
        """Yields an LRP's ordinary records of that revision."""
        revision_of = self._revisions[ORDINARY].get(guid, {}).get
        records = self.ordinary.get(guid, _NONE)
        return (actual for i, actual in records.items() if revision_of(i, 0) == revision)

    def at(self, guid: str, index: int) -> list[ActualLRP]:
        """Returns one index's records, of every presence."""
        return [each for presence in self._by_presence if (each := self.get(guid, index, presence))]

    def of(self, guid: str) -> list[ActualLRP]:
        """Returns one LRP's records, of every presence."""
        found: list[ActualLRP] = []
        for records in self._by_presence.values():
            found += records.get(guid, _NONE).values()
        return found

    def on_cell(self, cell_id: str) -> list[ActualLRP]:
        return list(self.by_cell.get(cell_id, {}).values())

    def find(
        self, domain: str = "", cell_id: str = "", process_guid: str = "", index: int | None = None
    ) -> list[ActualLRP]:
        """Returns the matching records, of every presence. An empty filter matches all."""
        found: list[ActualLRP] = []
        if process_guid:
            found = self.of(process_guid) if index is None else self.at(process_guid, index)
        elif cell_id:
            found = self.on_cell(cell_id)
        else:
            for records in self._by_presence.values():
                for indexes in records.values():
                    found += indexes.values()
        return (
            _matching(found, domain, cell_id, index)
            if domain or cell_id or index is not None
            else found
        )

    def put(self, actual: ActualLRP, revision: int | None = None) -> None:
        """Adds or replaces a record. With no `revision`, it keeps the one that it has."""
        before = self.get(actual.process_guid, actual.index, actual.presence)
        if before is actual and revision is None:
            return
        revision = self.revision(actual) if revision is None else revision
        if before:
            self._unindex(before)
        self._index(actual, revision)
        self._table.put(_name(actual), _Row(actual, revision))
        if before is None:
            self._hub.emit(ActualLRPInstanceCreated(actual))
        elif actual.state is ActualLRPState.UNCLAIMED and before.state is not actual.state:
            self._hub.emit(ActualLRPInstanceCreated(actual))
            self._hub.emit(ActualLRPInstanceRemoved(before))
        elif before is not actual:
            self._hub.emit(ActualLRPInstanceChanged(before, actual))

    def move(self, before: ActualLRP, after: ActualLRP) -> None:
        """Moves a record to another presence, of which its index must have none."""
        revision = self.revision(before)
        self._erase(before)
        self._index(after, revision)
        self._table.put(_name(after), _Row(after, revision))
        self._hub.emit(ActualLRPInstanceChanged(before, after))

    def delete(self, actual: ActualLRP) -> None:
        self._erase(actual)
        self._hub.emit(ActualLRPInstanceRemoved(actual))

    def _erase(self, actual: ActualLRP) -> None:
        self._unindex(actual)
        _discard(self._by_presence[actual.presence], actual.process_guid, actual.index)
        self._table.delete(_name(actual))

    def _index(self, actual: ActualLRP, revision: int) -> None:
        guid, slot = actual.process_guid, _slot(actual)
        self._by_presence[actual.presence].setdefault(guid, {})[actual.index] = actual
        if actual.presence == ORDINARY:
            self.counts[actual.state] += 1
        if revision:
            self._revisions[actual.presence].setdefault(guid, {})[actual.index] = revision
        if actual.cell_id:
            self.by_cell.setdefault(actual.cell_id, {})[slot] = actual
        elif actual.state is ActualLRPState.UNCLAIMED:
            self.unclaimed.setdefault(guid, {})[actual.index] = None

    def _unindex(self, actual: ActualLRP) -> None:
        slot = _slot(actual)
        if actual.presence == ORDINARY:
            self.counts[actual.state] -= 1
        _discard(self._revisions[actual.presence], actual.process_guid, actual.index)
        if actual.cell_id:
            _discard(self.by_cell, actual.cell_id, slot)
        else:
            _discard(self.unclaimed, actual.process_guid, actual.index)


def _interned(actual: ActualLRP) -> ActualLRP:
    """Makes a loaded record share its strings, which thousands of others have in common."""
    return replace(actual, **{name: sys.intern(getattr(actual, name)) for name in _REPEATED})


def _matching(
    actuals: Iterable[ActualLRP], domain: str, cell_id: str, index: int | None
) -> list[ActualLRP]:
    return [
        actual
        for actual in actuals
        if domain in ("", actual.domain)
        and cell_id in ("", actual.cell_id)
        and index in (None, actual.index)
    ]


def _slot(actual: ActualLRP) -> _Slot:
    return actual.presence, actual.process_guid, actual.index


def _name(actual: ActualLRP) -> str:
    return f"{actual.process_guid}/{actual.index}/{actual.presence}"


def _discard(groups: dict[str, dict[K, V]], group: str, key: K) -> None:
    if members := groups.get(group):
        members.pop(key, None)
        if not members:
            del groups[group]
