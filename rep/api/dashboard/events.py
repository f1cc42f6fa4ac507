"""The view of the cluster's events, without those that repeat what another one says."""

from collections.abc import Iterable, Iterator
from itertools import islice

from aiohttp import web
from msgspec import to_builtins

from rep.api.dashboard.lists import PAGE_SIZE, View
from rep.api.dashboard.search import Search, instance_name
from rep.api.history import MAX_EVENTS, MAX_TIMELINE, History
from rep.api.replies import number
from rep.base.pacing import paced
from rep.bbs.embedded import events
from rep.model.api import Happening

_CREATIONS = (events.DesiredLRPCreated.type, events.TaskCreated.type)


async def latest(history: History, request: web.Request) -> View:
    """A page of `Happening`s, newest first, from the id `until` back.

    `older` starts the next page. `cut` says that there is none because the rest are not kept.
    """
    guid, kind, cell_id = (request.query.get(key, "") for key in ("guid", "kind", "cell"))
    until, search = number(request, "until"), Search(request)
    limit = min(number(request, "limit") or PAGE_SIZE, MAX_TIMELINE)
    kept = list(history.newest_first(guid))
    recent = (
        each
        for each in kept
        if (until is None or each.id <= until) and cell_id in ("", each.cell_id)
    )
    shown: list[Happening] = []
    async for each in paced(_without_repeats(recent)):
        if kind in ("", _kind(each)) and _matches(search, each):
            shown.append(each)
            if len(shown) > limit:
                break
    older = shown[limit].id if len(shown) > limit else None
    rows = [{**to_builtins(each), "kind": _kind(each)} for each in shown[:limit]]
    from_creation = bool(kept) and kept[-1].type in _CREATIONS
    dropped = not from_creation if guid else len(kept) == MAX_EVENTS
    return {"rows": rows, "older": older, "cut": dropped and older is None}


def _matches(search: Search, each: Happening) -> bool:
    name = instance_name(each.guid, each.index)
    return search.matches(name, each.status, each.cell_id, each.message, guids=[each.instance_guid])


def _without_repeats(happenings: Iterable[Happening]) -> Iterator[Happening]:
    """Keeps one event for each crash. Takes and yields the newest first.

    The BBS announces a crash, and then changes or removes the instance's record: those are dropped.
    So is the removal of a record that had no container.
    """
    source = iter(happenings)
    window = list(islice(source, 3))
    while window:
        this, *earlier = window
        if this.type == events.ActualLRPInstanceRemoved.type:
            own = (each.type for each in earlier if each.instance_guid == this.instance_guid)
            if this.instance_guid and events.ActualLRPCrashed.type not in own:
                yield this
        elif this.status != "crashed" or this.type == events.ActualLRPCrashed.type:
            yield this
        window = [*earlier, *islice(source, 1)]


def _kind(happening: Happening) -> str:
    """Says what an event is about: a `cell`, a `task` or an `lrp`."""
    if not happening.guid:
        return "cell"
    return "task" if happening.type.startswith("task_") else "lrp"
