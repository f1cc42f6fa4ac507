"""Stores the containers' records, so that a restarted cell can take them up again."""

from dataclasses import dataclass, field
from operator import attrgetter

import msgspec

from rep.backends.protocol import Network
from rep.base.clock import Clock, monotonic_s
from rep.executor.container import CACHED_DIRECTORIES, NO_NOTES, Container, RunRequest, State
from rep.executor.steps.journal import Journal, Mark
from rep.model.auction import LRPItem, TaskItem
from rep.model.cause import Cause
from rep.model.records import InternalRoute
from rep.store.protocol import Store, commit_if_possible


class _Saved(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A record as it is stored. From `state` on, these are `Container`'s own fields."""

    lrp: LRPItem | None = None
    task: TaskItem | None = None
    notes: dict[str, tuple[str, ...]] | None = None
    directories: tuple[str, ...] = ()
    """The cached directories, in a record that was stored before `notes` existed."""
    state: State = State.RESERVED
    network: Network | None = None
    internal_routes: tuple[InternalRoute, ...] = ()
    metric_tags: dict[str, str] = {}
    routable: bool = True
    trace_id: str = ""
    imposed_reason: str = msgspec.field(name="verdict", default="")
    failure_reason: str = ""
    failure_cause: Cause | None = None
    retryable: bool = False
    result: str | None = None
    reported: bool = False
    stopped: bool = False
    deleting: bool = False
    created_at_ns: int = 0


_CELLS = "cells"
_FIELDS = _Saved.__struct_fields__[4:]
_values = attrgetter(*_FIELDS)


@dataclass(slots=True)
class _Rows:
    """What the store holds of one container."""

    saved: _Saved
    request: RunRequest | None = None
    marks: dict[str, Mark] = field(default_factory=dict)


def stored_cells(store: Store) -> list[str]:
    """The id of every cell that has used this store."""
    return list(store.table(_CELLS, bool).load())


class Registry:
    """One cell's part of the store.

    The store can be read only once, so the registry remembers what it has written. A cell that
    is restarted in the same process keeps its registry, and recovers as from the disk.
    """

    def __init__(self, store: Store, *, cell_id: str, clock: Clock) -> None:
        # Before any container is made, so that `rep clean` knows whose to look for.
        store.table(_CELLS, bool).put(cell_id, True)
        self._store = store
        self._clock = clock
        self._containers = store.table(f"{cell_id}/containers", _Saved)
        self._requests = store.table(f"{cell_id}/requests", RunRequest)
        self._marks = store.table(f"{cell_id}/steps", Mark)
        self._rows: dict[str, _Rows] = {}
        self._is_read = False

    def load(self) -> list[Container]:
        """The stored containers. A reservation's age starts afresh, as the cell was away."""
        if not self._is_read:
            self._read()
        return [_record(guid, rows) for guid, rows in self._rows.items()]

    def journal(self, guid: str) -> Journal:
        """The journal of a container that has been saved."""
        marks = self._rows[guid].marks
        return Journal(guid, marks, store=self._store, table=self._marks, clock=self._clock)

    def save(self, record: Container) -> None:
        item, guid = record.item, record.guid
        lrp, task = (item, None) if isinstance(item, LRPItem) else (None, item)
        saved = _Saved(
            lrp, task, dict(record.notes) if record.notes else None, (), *_values(record)
        )
        rows = self._rows[guid] = self._rows.get(guid) or _Rows(saved)
        rows.saved = saved
        self._containers.put(guid, saved)
        if record.request is not rows.request and record.request:
            rows.request = record.request
            self._requests.put(guid, record.request)

    def save_notes(self, record: Container) -> None:
        """Stores a container's notes, and leaves the rest of its stored record as it is."""
        if rows := self._rows.get(record.guid):
            rows.saved = msgspec.structs.replace(rows.saved, notes=dict(record.notes))
            self._containers.put(record.guid, rows.saved)

    def erase(self, guid: str) -> None:
        """Deletes a container's record, request and journal."""
        for address in self._rows.pop(guid).marks:
            self._marks.delete(f"{guid} {address}")
        self._containers.delete(guid)
        self._requests.delete(guid)

    async def commit(self) -> None:
        """Makes all changes durable, unless the disk is full."""
        await commit_if_possible(self._store)

    def _read(self) -> None:
        requests = self._requests.load()
        for guid, saved in self._containers.load().items():
            self._rows[guid] = _Rows(saved, requests.get(guid))
        for key, mark in self._marks.load().items():
            guid, _, address = key.partition(" ")
            self._rows[guid].marks[address] = mark
        self._is_read = True


def _record(guid: str, rows: _Rows) -> Container:
    saved = rows.saved
    notes = {CACHED_DIRECTORIES: saved.directories} if saved.directories else saved.notes
    return Container(
        item=saved.lrp or saved.task or TaskItem(guid=guid),
        reserved_at_s=monotonic_s(),
        request=rows.request,
        notes=notes or NO_NOTES,
        **dict(zip(_FIELDS, _values(saved), strict=True)),
    )
