"""Views of the LRPs and tasks: a list, one of them, and an LRP's instances."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter

from aiohttp import web
from msgspec.structs import asdict

from rep.api.actions import run_actions
from rep.api.addresses import Addresses
from rep.api.census import Census, StatusIndex
from rep.api.dashboard.lists import View, numbered_page
from rep.api.dashboard.search import Search
from rep.api.replies import not_found, number
from rep.api.workloads import lrp_row
from rep.base.pacing import paced
from rep.bbs.embedded.bbs import EmbeddedBBS
from rep.bbs.embedded.lrp_rules import restart_due_ns
from rep.model.actions import RunAction
from rep.model.mounted_files import secret_names
from rep.model.placement import stored_rules
from rep.model.records import ActualLRP, Task
from rep.model.routes import routes_of
from rep.model.status import crash_reason
from rep.model.volumes import written

_Key = tuple[str, str]
"""A workload's kind and guid."""

_ON_THE_OVERVIEW = 8
_NEEDS_ATTENTION = ("unplaced", "crashed")
_MAX_SHOWN = 8
"""The most routes, and the most commands, that are shown for one workload."""
_MAX_COMMAND_CHARS = 2000


class WorkloadViews:
    """Answers the pages about workloads. A row is the API's `Workload`, with a few more fields."""

    def __init__(self, bbs: EmbeddedBBS, census: Census, addresses: Addresses) -> None:
        self._addresses = addresses
        self._bbs = bbs
        self._census = census

    def overview(self) -> View:
        """The counts, and a few rows. Workloads that need attention come first."""
        census = self._census
        urgent = (key for status in _NEEDS_ATTENTION for key in self._find(status=status))
        shown = dict.fromkeys(islice(urgent, _ON_THE_OVERVIEW))
        shown |= dict.fromkeys(islice(self._find(), _ON_THE_OVERVIEW))
        return {
            "rows": [self._row(key) for key in islice(shown, _ON_THE_OVERVIEW)],
            "statuses": census.lrps.counts + census.tasks.counts,
            "running": self._count_running(),
            "lrps": len(census.lrps.of),
            "tasks": len(census.tasks.of),
        }

    async def listing(self, request: web.Request) -> View:
        """A page of the workloads. A search for an instance finds its LRP."""
        kind, status = request.query.get("kind", ""), request.query.get("state", "")
        search, statuses = Search(request), Counter[str]()
        if search.words:
            named = await self._search(search, kind)
            statuses.update(map(self._status, named))
            found = [key for key in named if status in ("", self._status(key))]
        else:
            for _, known, _ in self._kinds(kind):
                statuses += known.counts
            found = list(self._find(kind, status))
        return {**numbered_page(request, found, self._row), "statuses": statuses}

    async def one(self, request: web.Request) -> View:
        """A workload's row, with more of its definition, and every line of its reason."""
        kind, guid = request.query.get("kind", ""), request.query.get("guid", "")
        await self._addresses.ask([guid] if kind == "lrp" else [])
        work = self._bbs.tasks.get(guid) if kind == "task" else self._bbs.desired.get(guid)
        if work is None:
            raise not_found("task" if kind == "task" else "LRP", guid)
        runs = list(run_actions(work.action))
        view = self._row((kind, guid)) | {
            "disk_mb": work.disk_mb,
            "commands": [_command_line(run) for run in runs[:_MAX_SHOWN]],
            "command_count": len(runs),
            "volumes": written(work),
            "secrets": secret_names(work),
        }
        if isinstance(work, Task):
            return view | {
                "reason": self._census.task_reason(work),
                "result": work.result,
                "ended_ms": work.first_completed_at // 10**6,
            }
        return view | {
            "reason": self._census.summary(guid).reason,
            "ports": work.ports,
            "host_count": len(routes_of(work)),
            "global": stored_rules(work).is_global,
        }

    async def instances(self, request: web.Request) -> View:
        guid, status = request.query.get("guid", ""), request.query.get("state", "")
        index, search = number(request, "index"), Search(request)
        found = self._bbs.actual_lrps(process_guid=guid, index=index) if guid else []
        if status:
            status_of = self._census.instance_status
            found = [each async for each in paced(found) if status_of(each) == status]
        if search.words:
            found = [each async for each in paced(found) if search.matches_instance(each)]
        return numbered_page(request, sorted(found, key=attrgetter("index")), self._instance_row)

    async def _search(self, search: Search, kind: str) -> list[_Key]:
        instances = paced(await search.instances(self._bbs))
        owners = {each.process_guid async for each in instances if search.matches_instance(each)}
        found = {
            (name, guid)
            async for name, guid in paced(list(self._find(kind)))
            if (name == "lrp" and guid in owners) or search.matches(guid)
        }
        return [key for key in self._find(kind) if key in found]  # Some may have gone meanwhile.

    def _count_running(self) -> int:
        """Counts the running workloads, and the LRPs that serve in full while they are moved."""
        census, desired = self._census, self._bbs.desired
        lrps = sum(
            1
            for guid, status in census.lrps.of.items()
            if status == "running" or 0 < desired[guid].instances <= census.summary(guid).running
        )
        return lrps + census.tasks.counts["running"]

    def _kinds(self, kind: str) -> Iterator[tuple[str, StatusIndex, Iterable[str]]]:
        """Yields `kind`, or both kinds, each with its statuses and its guids in list order."""
        if kind != "task":
            yield "lrp", self._census.lrps, self._census.lrps_by_name()
        if kind != "lrp":
            yield "task", self._census.tasks, self._census.tasks_by_age()

    def _find(self, kind: str = "", status: str = "") -> Iterator[_Key]:
        """Yields the workloads of a kind and a status. An empty one stands for any."""
        for name, known, guids in self._kinds(kind):
            if status:
                guids = [g for g in guids if known.of[g] == status] if known.counts[status] else ()
            yield from ((name, guid) for guid in guids)

    def _status(self, key: _Key) -> str:
        kind, guid = key
        return (self._census.tasks if kind == "task" else self._census.lrps).of[guid]

    def _row(self, key: _Key) -> View:
        kind, guid = key
        if kind == "task":
            task = self._bbs.tasks[guid]
            return asdict(self._census.task_row(task)) | {"created_ms": task.created_at // 10**6}
        lrp, summary = self._bbs.desired[guid], self._census.summary(guid)
        reach = self._addresses.of(lrp)
        return asdict(lrp_row(lrp, summary, reach._replace(urls=()))) | {
            "counts": summary.tally.counts,
            # In place of `urls`: a link needs the port by which the browser reached us.
            "hosts": [route.name for route in routes_of(lrp)[:_MAX_SHOWN]],
        }

    def _instance_row(self, actual: ActualLRP) -> View:
        status = self._census.instance_status(actual)
        restarts = status == "crashed" and not self._bbs.bare
        return {
            "index": actual.index,
            "presence": actual.presence,
            "instance_guid": actual.instance_guid,
            "status": status,
            "reason": actual.placement_error or crash_reason(actual),
            "cell_id": actual.cell_id,
            "zone": actual.availability_zone if actual.cell_id else "",
            "addresses": list(
                dict.fromkeys(f"{actual.address}:{port.host_port}" for port in actual.ports or ())
            ),
            "crashes": actual.crash_count,
            "since_ms": actual.since // 10**6,
            "restart_ms": (restart_due_ns(actual) or 0) // 10**6 if restarts else 0,
        }


def _command_line(run: RunAction) -> str:
    line = shlex.join((run.path, *run.args))
    return line if len(line) <= _MAX_COMMAND_CHARS else line[:_MAX_COMMAND_CHARS] + "…"
