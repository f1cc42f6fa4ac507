"""Views of the cluster's history, less the events that repeat what another one says."""

from collections.abc import Iterable, Iterator
from itertools import islice

from rep.api.dashboard.query import PAGE_SIZE, Query, View
from rep.api.history import MAX_TIMELINE, History
from rep.bbs.embedded import events
from rep.model.api import Happening


def latest(history: History, query: Query) -> View:
    """The newest first, from the one numbered `until` back."""
    kind, cell, until = query["kind"], query["cell"], query.number("until")
    limit = min(query.number("limit") or PAGE_SIZE, MAX_TIMELINE)
    recent = (
        each
        for each in history.newest_first(query["guid"])
        if (until is None or each.id <= until) and cell in ("", each.cell_id)
    )
    found = (
        each
        for each in _telling(recent)
        if query.matches(each.guid, each.status, each.cell_id, each.message)
        and (not kind or kind == _kind(each))
    )
    rows = list(islice(found, limit + 1))
    older = rows[limit].id if len(rows) > limit else None
    return {"rows": [_row(each) for each in rows[:limit]], "older": older}


def _telling(happenings: Iterable[Happening]) -> Iterator[Happening]:
    """A crash is announced, and then changes or removes the instance's record."""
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
    if not happening.guid:
        return "cell"
    return "task" if happening.type.startswith("task_") else "lrp"


def _row(happening: Happening) -> View:
    state = happening.status
    said = happening.message.removeprefix(state).lstrip(":, ")
    return {
        "number": happening.id,
        "at_ms": happening.at // 10**6,
        "kind": _kind(happening),
        "guid": happening.guid,
        "index": happening.index,
        "instance": happening.instance_guid,
        "cell": happening.cell_id,
        "state": state,
        "detail": "" if said == "removed" else said,
    }
