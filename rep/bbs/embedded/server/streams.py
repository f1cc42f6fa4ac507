"""Which events each of the three streams carries, and as which messages."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from rep.bbs.embedded.events import (
    ActualLRPCrashed,
    ActualLRPInstanceChanged,
    ActualLRPInstanceCreated,
    ActualLRPInstanceRemoved,
    Event,
    Filter,
    TaskEvent,
)
from rep.bbs.embedded.server.calls import Json
from rep.bbs.embedded.server.groups import group_of
from rep.model.definitions import DesiredLRP
from rep.model.masking import with_masked_files
from rep.model.records import ActualLRP, ActualLRPState, Task


class StreamEvent(NamedTuple):
    """An event as a stream sends it: its type, and the name and content of its message."""

    type: str
    message: str
    body: Json
    cells: tuple[str, ...] = ()
    """The cells that it concerns, for subscribers that filter by cell. With none, all get it."""


class Stream(NamedTuple):
    """One event stream: its route, the events that it carries, and how it presents them."""

    method: str
    path: str
    wanted: Filter
    translate: Callable[[Sequence[Event]], Iterator[StreamEvent]]


def _one_to_one(events: Sequence[Event]) -> Iterator[StreamEvent]:
    return map(_translate, events)


def _translate(event: Event) -> StreamEvent:
    body = {key: _without_secret_files(value) for key, value in asdict(event).items()}
    match event:
        case ActualLRPInstanceCreated(actual) | ActualLRPInstanceRemoved(actual):
            return _named(event, body, actual.cell_id)
        case ActualLRPInstanceChanged(before, after):
            # A crash clears the instance's key, and the event must still say whose it was.
            known = after if after.cell_id else before
            body |= asdict(after.key) | asdict(known.instance_key)
            body |= {"before": _info(before), "after": _info(after)}
            return _named(event, body, known.cell_id)
        case ActualLRPCrashed(key, instance):
            return _named(event, body | asdict(key) | asdict(instance), instance.cell_id)
    return _named(event, body)


def _without_secret_files(value: object) -> object:
    return with_masked_files(value) if isinstance(value, Task | DesiredLRP) else value


def _named(event: Event, body: Json, *cells: str) -> StreamEvent:
    return StreamEvent(event.type, f"{type(event).__name__}Event", body, cells)


def _info(actual: ActualLRP) -> Json:
    return asdict(actual) | {"OptionalRoutable": {"Routable": actual.routable.routable}}


def _as_groups(events: Sequence[Event]) -> Iterator[StreamEvent]:
    """Translates events into the older kind, which is about groups of instances."""
    for i, event in enumerate(events):
        match event:
            case ActualLRPInstanceCreated(actual):
                if not _unclaimed(events, i):
                    yield _created(actual)
            case ActualLRPInstanceRemoved(actual):
                after = _unclaimed(events, i - 1)
                yield _changed(actual, after) if after else _removed(actual)
            case ActualLRPInstanceChanged(before, after) if _is_same_member(before, after):
                yield _changed(before, after)
            case ActualLRPInstanceChanged(before, after):
                yield from (_created(after), _removed(before))
            case _:
                yield _translate(event)


def _unclaimed(events: Sequence[Event], i: int) -> ActualLRP | None:
    """The record that went back to UNCLAIMED at `i`. To a group, that is one change."""
    match events[i : i + 2]:
        case [ActualLRPInstanceCreated(after), ActualLRPInstanceRemoved(before)] if (
            after.state is ActualLRPState.UNCLAIMED
            and after.modification_tag.epoch == before.modification_tag.epoch
        ):
            return after
    return None


def _is_same_member(before: ActualLRP, after: ActualLRP) -> bool:
    """Whether a group sees one record changed, and not one created and another removed."""
    taken_over = before.placed and after.placed and before.instance_key != after.instance_key
    return not taken_over and group_of(before).keys() == group_of(after).keys()


def _created(actual: ActualLRP) -> StreamEvent:
    body = {"actual_lrp_group": group_of(actual)}
    return StreamEvent("actual_lrp_created", "ActualLRPCreatedEvent", body, (actual.cell_id,))


def _removed(actual: ActualLRP) -> StreamEvent:
    body = {"actual_lrp_group": group_of(actual)}
    return StreamEvent("actual_lrp_removed", "ActualLRPRemovedEvent", body, (actual.cell_id,))


def _changed(before: ActualLRP, after: ActualLRP) -> StreamEvent:
    body = {"before": group_of(before), "after": group_of(after)}
    cells = (before.cell_id, after.cell_id)
    return StreamEvent("actual_lrp_changed", "ActualLRPChangedEvent", body, cells)


def _of_tasks(event: Event) -> bool:
    return isinstance(event, TaskEvent)


def _of_lrps(event: Event) -> bool:
    return not isinstance(event, TaskEvent)


STREAMS = (
    Stream("POST", "/v1/events/tasks.r1", _of_tasks, _one_to_one),
    Stream("POST", "/v1/events/lrp_instances.r1", _of_lrps, _one_to_one),
    Stream("GET", "/v1/events.r1", _of_lrps, _as_groups),
)
