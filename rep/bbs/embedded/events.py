"""What changed in the BBS, under Diego's names, for listeners and subscribers."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import UnionType
from typing import ClassVar, Self, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rep.lager.logger import Logger
from rep.model import gojson
from rep.model.cause import Cause
from rep.model.definitions import DesiredLRP
from rep.model.gojson import OmitEmpty
from rep.model.records import ActualLRP, ActualLRPInstanceKey, ActualLRPKey, Task

MAX_BEHIND = 1024
MAX_BYTES_BEHIND = 64 * 2**20
_PLAIN_INSTANCE_BYTES = 600
_TAG_BYTES = 6


class TaskCreated(Struct, frozen=True):
    type: ClassVar[str] = "task_created"
    task: Task


class TaskChanged(Struct, frozen=True):
    type: ClassVar[str] = "task_changed"
    before: Task
    after: Task


class TaskRemoved(Struct, frozen=True):
    type: ClassVar[str] = "task_removed"
    task: Task


class DesiredLRPCreated(Struct, frozen=True):
    type: ClassVar[str] = "desired_lrp_created"
    desired_lrp: DesiredLRP
    trace_id: OmitEmpty[str] = ""


class DesiredLRPChanged(Struct, frozen=True):
    type: ClassVar[str] = "desired_lrp_changed"
    before: DesiredLRP
    after: DesiredLRP
    trace_id: OmitEmpty[str] = ""


class DesiredLRPRemoved(Struct, frozen=True):
    type: ClassVar[str] = "desired_lrp_removed"
    desired_lrp: DesiredLRP
    trace_id: OmitEmpty[str] = ""


class ActualLRPInstanceCreated(Struct, frozen=True):
    type: ClassVar[str] = "actual_lrp_instance_created"
    actual_lrp: ActualLRP
    trace_id: OmitEmpty[str] = ""


class ActualLRPInstanceChanged(Struct, frozen=True):
    """An instance changed. A move back to UNCLAIMED is a creation and a removal instead."""

    type: ClassVar[str] = "actual_lrp_instance_changed"
    before: ActualLRP
    after: ActualLRP
    trace_id: OmitEmpty[str] = ""


class ActualLRPInstanceRemoved(Struct, frozen=True):
    type: ClassVar[str] = "actual_lrp_instance_removed"
    actual_lrp: ActualLRP
    trace_id: OmitEmpty[str] = ""


class ActualLRPCrashed(Struct, frozen=True):
    type: ClassVar[str] = "actual_lrp_crashed"
    key: ActualLRPKey
    instance: ActualLRPInstanceKey
    crash_count: int
    crash_reason: str
    since: int
    crash_cause: OmitEmpty[Cause | None] = None
    outdated: OmitEmpty[bool] = False
    """Whether the instance ran an older definition than its LRP has now."""


TaskEvent = TaskCreated | TaskChanged | TaskRemoved
DesiredLRPEvent = DesiredLRPCreated | DesiredLRPChanged | DesiredLRPRemoved
InstanceEvent = ActualLRPInstanceCreated | ActualLRPInstanceChanged | ActualLRPInstanceRemoved
Event = TaskEvent | DesiredLRPEvent | InstanceEvent | ActualLRPCrashed
Listener = Callable[[Event], None]
Filter = Callable[[Event], bool]


def size_bytes(event: Event) -> int:
    """Estimates how much memory an event keeps in use."""
    # A fleet makes these by the hundred thousand, and encoding each would be slow.
    if isinstance(event, InstanceEvent):
        actual = event.after if isinstance(event, ActualLRPInstanceChanged) else event.actual_lrp
        if not (actual.actual_lrp_internal_routes or actual.crash_reason):
            size = _PLAIN_INSTANCE_BYTES + len(actual.domain) + len(actual.placement_error)
            for name, value in actual.metric_tags.items():
                size += _TAG_BYTES + len(name) + len(value)
            return size
    try:
        return len(msgspec.json.encode(event))
    except UnicodeError:  # A lone surrogate, which only the slower encoder mends.
        return len(gojson.encode(event))


class Subscription:
    """The events that one reader has yet to take. One that is too far behind is `dropped`.

    It ends, after the events that it holds, once it is dropped or the BBS has stopped.
    """

    def __init__(self, wanted: Filter | None, max_behind: int) -> None:
        self.dropped = False
        self._max_behind = max_behind
        self._wanted = wanted
        self._ended = False
        self._events: deque[tuple[Event, int]] = deque()
        self._size_bytes = 0
        self._ready = asyncio.Event()

    def offer(self, event: Event) -> None:
        if self._ended or (self._wanted and not self._wanted(event)):
            return
        if len(self._events) >= self._max_behind or self._size_bytes >= MAX_BYTES_BEHIND:
            self.dropped = self._ended = True
        else:
            self._events.append((event, size := size_bytes(event)))
            self._size_bytes += size
        self._ready.set()

    def end(self) -> None:
        self._ended = True
        self._ready.set()

    def take_waiting(self) -> list[Event]:
        return [self._take() for _ in range(len(self._events))]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._events:
            if self._ended:
                raise StopAsyncIteration
            self._ready.clear()
            await self._ready.wait()
        return self._take()

    def _take(self) -> Event:
        event, size = self._events.popleft()
        self._size_bytes -= size
        return event


class Hub:
    """Passes each event to the listeners at once, and to the subscriptions' queues."""

    def __init__(self, logger: Logger) -> None:
        self._logger = logger
        self._listeners: dict[type, tuple[Listener, ...]] = dict.fromkeys(get_args(Event), ())
        self._subscriptions: list[Subscription] = []
        self.trace_id = ""

    def listen(self, listener: Listener, kinds: type | UnionType = Event) -> Callable[[], None]:
        """Adds a listener for those kinds of event, and returns a function that removes it.

        A listener runs in the middle of a change: it may read the records, but not write them.
        """
        for kind in get_args(kinds) or (kinds,):
            self._listeners[kind] += (listener,)

        def stop() -> None:
            for kind, listeners in self._listeners.items():
                self._listeners[kind] = tuple(each for each in listeners if each is not listener)

        return stop

    @contextmanager
    def subscribe(
        self, wanted: Filter | None = None, max_behind: int = MAX_BEHIND
    ) -> Iterator[Subscription]:
        subscription = Subscription(wanted, max_behind)
        self._subscriptions.append(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)
            subscription.end()

    def end_subscriptions(self) -> None:
        for subscription in self._subscriptions:
            subscription.end()

    @contextmanager
    def tracing(self, trace_id: str) -> Iterator[None]:
        """Puts the id on the LRP events emitted in the block, which must not yield to the loop."""
        self.trace_id = trace_id
        try:
            yield
        finally:
            self.trace_id = ""

    def emit(self, event: Event) -> None:
        if self.trace_id and isinstance(event, DesiredLRPEvent | InstanceEvent):
            event = replace(event, trace_id=self.trace_id)
        for subscription in self._subscriptions:
            subscription.offer(event)
        for listener in self._listeners[type(event)]:
            try:
                listener(event)
            except Exception as error:  # It must not leave the change half made.
                self._logger.error("failed-to-notify-listener", error, {"event": event.type})
