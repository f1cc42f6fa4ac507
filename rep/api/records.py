"""The routes that read tasks, LRPs and instances, in cfdot's JSON. `rep serve` has them too."""

import asyncio
from collections.abc import Callable, Mapping
from itertools import chain
from operator import attrgetter
from types import MappingProxyType

from aiohttp import web

from rep.agent.admission import WorkLog
from rep.api.addresses import NO_REACH, Reach
from rep.api.replies import (
    APIError,
    flag,
    json_reply,
    list_reply,
    lrp_reply,
    matching,
    not_found,
    page,
)
from rep.bbs.embedded import events
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.model.api import LRPView
from rep.model.definitions import DesiredLRP
from rep.model.masking import masked
from rep.model.records import ActualLRP, ActualLRPState, Task, TaskState
from rep.model.status import Fate, crash_reason

UNFINISHED = (TaskState.PENDING, TaskState.RUNNING)


class RecordRoutes:
    def __init__(
        self,
        bbs: EmbeddedBBS,
        work: WorkLog,
        reach: Callable[[DesiredLRP], Reach] = lambda _: NO_REACH,
        fates: Mapping[str, Fate] = MappingProxyType({}),
    ) -> None:
        self._fates = fates
        self._bbs = bbs
        self._work = work
        self._reach = reach

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/tasks", self._tasks),
            web.get("/api/tasks/{guid}", self._task),
            web.get("/api/lrps", self._lrps),
            web.get("/api/lrps/{guid}", self._lrp),
            web.get("/api/instances", self._instances),
            web.get("/api/work", self._work_log),
        ]

    def view(self, desired: DesiredLRP, request: web.Request | None = None) -> LRPView:
        """Returns an LRP with its instances: all, or the page that `request` asks for."""
        guid = desired.process_guid
        actuals = self._bbs.actual_lrps(process_guid=guid)
        actuals.sort(key=attrgetter("index"))  # An index's ordinary record stays first.
        shown = list(page(request, actuals)) if request else actuals
        fated = [each for each in shown if each.cell_id in self._fates] if self._fates else []
        reach = self._reach(desired)
        return LRPView(
            desired=masked(desired),
            actual=shown,
            statuses={each.instance_guid: self._fates[each.cell_id] for each in fated},
            outdated=tuple(self._bbs.outdated(guid)),
            stopping=self._bbs.stop_counts[guid],
            urls=reach.urls,
            addresses=reach.addresses,
            names=reach.names,
            reason=next(filter(None, map(_why_not_running, actuals)), ""),
        )

    async def _tasks(self, request: web.Request) -> web.StreamResponse:
        tasks = self._bbs.tasks.values()
        found = matching(request, tasks, "domain", "cell_id", "state", name="task_guid")
        return await list_reply(request, found, masked)

    async def _task(self, request: web.Request) -> web.Response:
        task = find_task(self._bbs, request)
        while flag(request, "wait") and task.state in UNFINISHED:
            task = await next_change(self._bbs, task.task_guid)
        return json_reply(masked(task))

    async def _lrps(self, request: web.Request) -> web.StreamResponse:
        found = matching(request, self._bbs.desired.values(), "domain", name="process_guid")
        return await list_reply(request, found, self.view)

    async def _lrp(self, request: web.Request) -> web.StreamResponse:
        return await lrp_reply(request, self.view(find_lrp(self._bbs, request), request))

    async def _instances(self, request: web.Request) -> web.StreamResponse:
        where = {key: request.query.get(key, "") for key in ("domain", "cell_id", "process_guid")}
        actuals = self._bbs.actual_lrps(where["domain"], where["cell_id"], where["process_guid"])
        return await list_reply(request, matching(request, actuals, "state"))

    async def _work_log(self, request: web.Request) -> web.StreamResponse:
        return await list_reply(request, matching(request, self._work.verdicts, "cell_id"))


def find_task(bbs: EmbeddedBBS, request: web.Request) -> Task:
    if (task := bbs.tasks.get(guid := request.match_info["guid"])) is None:
        raise missing(bbs, "task", guid)
    return task


def find_lrp(bbs: EmbeddedBBS, request: web.Request) -> DesiredLRP:
    if (desired := bbs.desired.get(guid := request.match_info["guid"])) is None:
        raise missing(bbs, "LRP", guid)
    return desired


def missing(bbs: EmbeddedBBS, what: str, guid: str) -> APIError:
    """Returns the 404 for an unknown guid, with a near name or a hint of where to look."""
    if bbs.bare:
        return APIError(404, f"{not_found(what, guid)}; /api/work shows what was refused")
    names = chain(bbs.desired if what != "task" else (), bbs.tasks if what != "LRP" else ())
    return not_found(what, guid, names)


def _why_not_running(actual: ActualLRP) -> str:
    """Returns the first line of an instance's placement error or crash reason, if it has one."""
    if actual.state is ActualLRPState.RUNNING:
        return ""
    return (actual.placement_error or crash_reason(actual)).partition("\n")[0]


async def next_change(bbs: EmbeddedBBS, guid: str) -> Task:
    """Waits for a task to change, and returns it as the event had it.

    It is not read again, because a task with a callback is deleted soon after it completes.
    """
    changed, seen = asyncio.Event(), list[Task]()

    def note(event: events.Event) -> None:
        match event:
            case events.TaskChanged(_, task) | events.TaskRemoved(task) if task.task_guid == guid:
                seen.append(task)
                changed.set()

    stop = bbs.listen(note)
    try:
        await changed.wait()
    finally:
        stop()
    if guid not in bbs.tasks and seen[-1].state in UNFINISHED:
        raise missing(bbs, "task", guid)
    return seen[-1]
