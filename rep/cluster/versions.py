"""The earlier versions of each workload. The newest is the BBS's own record."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.apps import app_of, other_processes, release_of
from rep.model.definitions import DesiredLRP
from rep.model.records import Task, TaskState
from rep.model.versions import Pins, VersionTag
from rep.store.protocol import Store

MAX_VERSIONS = 10
"""How many of a workload's versions are kept, the newest included."""


class Key(NamedTuple):
    """Names a workload. A task and an LRP may share a guid."""

    kind: Literal["task", "lrp"]
    guid: str

    @classmethod
    def of(cls, definition: Task | DesiredLRP) -> "Key":
        if isinstance(definition, Task):
            return cls("task", definition.task_guid)
        return cls("lrp", definition.process_guid)


class Entry(Struct, frozen=True, kw_only=True):
    """One version, secrets included, and how it had fared when the next was applied."""

    tag: VersionTag
    lrp: DesiredLRP | None = None
    task: Task | None = None
    good: bool = False
    failure: str = ""

    @property
    def definition(self) -> Task | DesiredLRP:
        definition = self.lrp or self.task
        assert definition is not None
        return definition


class Versions:
    """Stores the versions that have been superseded, for as long as their workload exists."""

    def __init__(self, bbs: EmbeddedBBS, store: Store) -> None:
        self._bbs = bbs
        self._table = store.table("versions", Entry)
        self._earlier: dict[Key, list[Entry]] = {}
        self._replacing: Key | None = None
        for entry in sorted(self._table.load().values(), key=lambda each: each.tag.number):
            self._earlier.setdefault(Key.of(entry.definition), []).append(entry)
        self.inherited = self._pin_applied_images(store)
        """The LRPs whose image was noted before there were versions, and so may have gone."""
        bbs.watch(self._note_late_failure)
        bbs.listen(self._note, events.DesiredLRPRemoved | events.TaskRemoved)

    def newest(self, key: Key) -> Entry | None:
        """The version that the workload has now, or None if there is no such workload."""
        bbs, guid = self._bbs, key.guid
        if key.kind == "lrp" and (desire := bbs.desires.get(guid)):
            failure = desire.failure.reason if desire.failure else ""
            own = Entry(tag=desire.tag, lrp=desire.lrp, good=bbs.has_served(guid), failure=failure)
            return self._as_app(own, desire.lrp) if app_of(desire.lrp) == guid else own
        if key.kind == "task" and (task := bbs.tasks.get(guid)):
            good = task.state not in (TaskState.PENDING, TaskState.RUNNING) and not task.failed
            tag = bbs.tag(guid, is_task=True)
            return Entry(tag=tag, task=task, good=good, failure=task.failure_reason)
        return None

    def earlier(self, key: Key) -> list[Entry]:
        """Newest first."""
        return self._earlier.get(key, [])[::-1]

    def standby_number(self, key: Key) -> int | None:
        """The version that stands in for an LRP's newest, if one does."""
        desire = self._bbs.desires.get(key.guid) if key.kind == "lrp" else None
        return desire.standby.tag.number if desire and desire.standby else None

    def add(self, superseded: Entry) -> None:
        """Keeps a version. The oldest makes room for it, unless that is the last good one."""
        key = Key.of(superseded.definition)
        entries = self._earlier.setdefault(key, [])
        entries.append(superseded)
        self._table.put(_name(key, superseded), superseded)
        if len(entries) >= MAX_VERSIONS:
            last_good = next((each for each in reversed(entries) if each.good), None)
            needed = (last_good and last_good.tag.number, self.standby_number(key))
            oldest = next(i for i, each in enumerate(entries) if each.tag.number not in needed)
            self._table.delete(_name(key, entries.pop(oldest)))

    @contextmanager
    def replacing(self, key: Key) -> Iterator[None]:
        """Keeps a task's history while its record is removed and made anew. It must not await."""
        self._replacing = key
        try:
            yield
        finally:
            self._replacing = None

    def in_use(self) -> Iterator[tuple[Task | DesiredLRP, Pins]]:
        """Yields every definition that runs or may run again, with its pins."""
        for desire in self._bbs.desires.values():
            yield desire.lrp, desire.tag.pins
            for fallback in (desire.fallback, desire.fallback and desire.fallback.earlier):
                if fallback:
                    yield fallback.lrp, fallback.tag.pins
        for guid, task in self._bbs.tasks.items():
            yield task, self._bbs.pins(guid)
        for entries in self._earlier.values():
            yield from ((entry.definition, entry.tag.pins) for entry in entries)

    def _as_app(self, entry: Entry, web: DesiredLRP) -> Entry:
        """Judges a pushed app's version by all its processes that have instances."""
        guids = other_processes(self._bbs.desired, web.process_guid)
        others = [
            desire
            for desire in (self._bbs.desires[guid] for guid in guids)
            if desire.lrp.instances and release_of(desire.lrp) == release_of(web)
        ]
        for other in others:
            if other.failure:
                failure = entry.failure or f"{other.lrp.process_guid}: {other.failure.reason}"
                return replace(entry, good=False, failure=failure)
        if others and not web.instances:
            served = (self._bbs.has_served(other.lrp.process_guid) for other in others)
            return replace(entry, good=all(served))
        return entry

    def _note_late_failure(self, guid: str) -> None:
        """Corrects the entry of a version that has failed while it stood in for a newer one."""
        desire = self._bbs.desires.get(guid)
        if desire and desire.fallback and desire.fallback.after_failure:
            (number, reason), key = desire.fallback.after_failure, Key("lrp", guid)
            for place, entry in enumerate(entries := self._earlier.get(key, [])):
                if entry.tag.number == number and entry.good:
                    entries[place] = replace(entry, good=False, failure=reason)
                    self._table.put(_name(key, entry), entries[place])

    def _note(self, event: events.Event) -> None:
        match event:
            case events.DesiredLRPRemoved(definition) | events.TaskRemoved(definition):
                if (key := Key.of(definition)) != self._replacing:
                    for entry in self._earlier.pop(key, ()):
                        self._table.delete(_name(key, entry))

    def _pin_applied_images(self, store: Store) -> list[str]:
        """Turns the image ids that older releases stored into pins, and lists their LRPs."""
        table, pinned = store.table("applied_images", str), []
        for guid, image_id in table.load().items():
            if guid in self._bbs.desired:
                self._bbs.pin(guid, Pins(image_id), is_task=False)
                pinned.append(guid)
            table.delete(guid)
        return pinned


def _name(key: Key, entry: Entry) -> str:
    return f"{key.kind}/{key.guid}/{entry.tag.number}"
