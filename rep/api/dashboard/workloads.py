"""Views of the LRPs and tasks: a list, one of them, and an LRP's instances."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter

from rep.api.census import Census, States
from rep.api.dashboard.query import NotFoundError, Query, View
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.lrp_rules import restart_due_ns
from rep.cluster.routing import routed_names
from rep.model.actions import Action, ActionList, RunAction, WrapperAction
from rep.model.definitions import DesiredLRP
from rep.model.placement import stored_rules
from rep.model.records import ActualLRP, Task
from rep.model.status import instance_state, task_reason, task_state
from rep.model.urls import without_credentials

_ON_THE_OVERVIEW = 8
_AMISS = ("unplaced", "crashed")
_MAX_SHOWN = 8
"""Of one workload's routes, or commands."""
_MAX_COMMAND_CHARS = 2000


class WorkloadViews:
    def __init__(self, bbs: EmbeddedBBS, census: Census) -> None:
        self._bbs = bbs
        self._census = census

    def overview(self) -> View:
        """Those that need attention come first."""
        census = self._census
        amiss = (key for state in _AMISS for key in self._find("", state, Query({})))
        shown = dict.fromkeys(islice(amiss, _ON_THE_OVERVIEW))
        shown |= dict.fromkeys(islice(self._find("", "", Query({})), _ON_THE_OVERVIEW))
        return {
            "rows": [self._row(key) for key in islice(shown, _ON_THE_OVERVIEW)],
            "states": census.lrps.counts + census.tasks.counts,
            "lrps": len(census.lrps.of),
            "tasks": len(census.tasks.of),
        }

    def listing(self, query: Query) -> View:
        kind, states = query["kind"], Counter[str]()
        if query.words:
            named = list(self._find(kind, "", query))
            states.update(map(self._state, named))
            found = [key for key in named if query["state"] in ("", self._state(key))]
        else:
            for _, known, _ in self._kinds(kind):
                states += known.counts
            found = list(self._find(kind, query["state"], query))
        return {**query.page(found, self._row), "states": states}

    def one(self, query: Query) -> View:
        kind, guid = query["kind"], query["guid"]
        work = self._bbs.tasks.get(guid) if kind == "task" else self._bbs.desired.get(guid)
        if work is None:
            raise NotFoundError(f'there is no {"task" if kind == "task" else "LRP"} "{guid}"')
        view = self._row((kind, guid))
        commands = islice(_commands(work.action), _MAX_SHOWN)
        view |= {
            "domain": work.domain,
            "rootfs": without_credentials(work.rootfs),
            "commands": list(commands),
        }
        if isinstance(work, Task):
            return view | {"result": work.result, "ended_ms": work.first_completed_at // 10**6}
        return view | {"ports": work.ports, "global": stored_rules(work).is_global}

    def instances(self, query: Query) -> View:
        state, index = query["state"], query.number("index")
        guid = query["guid"]
        found = self._bbs.actual_lrps(process_guid=guid, index=index) if guid else []
        if state:
            found = [each for each in found if instance_state(each) == state]
        if query.words:
            found = [each for each in found if query.matches(each.cell_id, each.instance_guid)]
        return query.page(sorted(found, key=attrgetter("index")), self._instance)

    def _kinds(self, kind: str) -> Iterator[tuple[str, States, Iterable[str]]]:
        if kind != "task":
            yield "lrp", self._census.lrps, self._census.lrps_by_name()
        if kind != "lrp":
            yield "task", self._census.tasks, self._census.tasks_by_age()

    def _find(self, kind: str, state: str, query: Query) -> Iterator[tuple[str, str]]:
        for name, known, guids in self._kinds(kind):
            if state:
                guids = [g for g in guids if known.of[g] == state] if known.counts[state] else ()
            if query.words:
                guids = filter(query.matches, guids)
            yield from ((name, guid) for guid in guids)

    def _state(self, key: tuple[str, str]) -> str:
        kind, guid = key
        return (self._census.tasks if kind == "task" else self._census.lrps).of[guid]

    def _row(self, key: tuple[str, str]) -> View:
        kind, guid = key
        if kind == "task":
            task = self._bbs.tasks[guid]
            return _sizes(kind, guid, task) | {
                "state": task_state(task),
                "reason": task_reason(task),
                "cell": task.cell_id,
                "created_ms": task.created_at // 10**6,
            }
        lrp, standing = self._bbs.desired[guid], self._census.standing(guid)
        return _sizes("lrp", guid, lrp) | {
            "state": standing.status,
            "reason": standing.reason,
            "wanted": lrp.instances,
            "running": standing.running,
            "counts": standing.tally.counts,
            "hosts": list(islice(routed_names(lrp), _MAX_SHOWN)),
        }

    def _instance(self, actual: ActualLRP) -> View:
        state = instance_state(actual)
        restarts = state == "crashed" and not self._bbs.bare
        return {
            "index": actual.index,
            "presence": actual.presence,
            "instance": actual.instance_guid,
            "state": state,
            "reason": actual.placement_error or actual.crash_reason,
            "cell": actual.cell_id,
            "zone": actual.availability_zone if actual.cell_id else "",
            "addresses": [f"{actual.address}:{port.host_port}" for port in actual.ports or ()],
            "crashes": actual.crash_count,
            "since_ms": actual.since // 10**6,
            "restart_ms": (restart_due_ns(actual) or 0) // 10**6 if restarts else 0,
        }


def _sizes(kind: str, guid: str, work: Task | DesiredLRP) -> View:
    return {"kind": kind, "guid": guid, "memory_mb": work.memory_mb, "disk_mb": work.disk_mb}


def _commands(action: Action | None) -> Iterator[str]:
    for member in action.members().values() if action else ():
        if isinstance(member, RunAction):
            line = shlex.join((member.path, *member.args))
            yield line if len(line) <= _MAX_COMMAND_CHARS else line[:_MAX_COMMAND_CHARS] + "…"
        elif isinstance(member, ActionList):
            for each in member.actions:
                yield from _commands(each)
        elif isinstance(member, WrapperAction):
            yield from _commands(member.action)
