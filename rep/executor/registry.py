"""The containers' records in the store, from which a restarted cell takes them up again."""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from rep.backends.protocol import Network
from rep.base.clock import Clock, monotonic_s
from rep.executor.container import Container, RunRequest, State
from rep.executor.steps.journal import Journal, Mark
from rep.model.auction import LRPItem, TaskItem
from rep.model.records import InternalRoute
from rep.store.protocol import Store


class _Saved(Struct, frozen=True, omit_defaults=True, gc=False):
    """Stored. From `state` on, these are `Container`'s own fields."""

    lrp: LRPItem | None = None
    task: TaskItem | None = None
    state: State = State.RESERVED
    network: Network | None = None
    directories: tuple[str, ...] = ()
    internal_routes: tuple[InternalRoute, ...] = ()
    metric_tags: dict[str, str] = {}
    routable: bool = True
    trace_id: str = ""
    verdict: str = ""
    failure_reason: str = ""
    retryable: bool = False
    result: str | None = None
    reported: bool = False
    stopped: bool = False
    deleting: bool = False


_CELLS = "cells"
_FIELDS = _Saved.__struct_fields__[2:]
_values = attrgetter(*_FIELDS)


class Restored(NamedTuple):
    record: Container
    marks: dict[str, Mark]


def stored_cells(store: Store) -> list[str]:
    return list(store.table(_CELLS, bool).load())


class Registry:
    def __init__(self, store: Store, *, cell_id: str, clock: Clock) -> None:
        # Before any container is made, so that `rep clean` knows whose to look for.
        store.table(_CELLS, bool).put(cell_id, True)
        self._store = store
        self._clock = clock
        self._containers = store.table(f"{cell_id}/containers", _Saved)
        self._requests = store.table(f"{cell_id}/requests", RunRequest)
        self._marks = store.table(f"{cell_id}/steps", Mark)

    def load(self) -> list[Restored]:
        """A reservation's age starts afresh: the time away was no fault of the BBS's."""
        requests = self._requests.load()
        found = {}
        for guid, saved in self._containers.load().items():
            item = saved.lrp or saved.task or TaskItem(guid=guid)
            fields = dict(zip(_FIELDS, _values(saved), strict=True))
            record = Container(
                item=item, reserved_at_s=monotonic_s(), request=requests.get(guid), **fields
            )
            found[guid] = Restored(record, {})
        for key, mark in self._marks.load().items():
            guid, _, address = key.partition(" ")
            found[guid].marks[address] = mark
        return list(found.values())

    def journal(self, guid: str) -> Journal:
        return Journal(guid, store=self._store, table=self._marks, clock=self._clock)

    def save(self, record: Container) -> None:
        item = record.item
        items = (item, None) if isinstance(item, LRPItem) else (None, item)
        self._containers.put(item.guid, _Saved(*items, *_values(record)))

    def save_request(self, guid: str, request: RunRequest) -> None:
        self._requests.put(guid, request)

    def erase(self, guid: str, addresses: Iterable[str]) -> None:
        for address in addresses:
            self._marks.delete(f"{guid} {address}")
        self._containers.delete(guid)
        self._requests.delete(guid)
