"""`/api/cells`: lists the cells, evacuates and restarts them, and sets their log level."""

from collections import Counter
from collections.abc import Sequence

from aiohttp import web
from msgspec import UNSET, Struct

from rep.api.replies import APIError, flag, json_reply, list_reply, not_found, read_body
from rep.base.errors import RepError
from rep.cluster.core import Cluster
from rep.cluster.log_files import LogFiles
from rep.cluster.members import Member
from rep.lager.logger import Level
from rep.lager.render import silent_logger
from rep.model.api import CellView, LogLevel
from rep.model.auction import TaskItem
from rep.model.presence import CellCapacity


class Totals(Struct, frozen=True):
    """Sums over some cells. One that is away has a status, but adds no capacity."""

    statuses: dict[str, int]
    capacity: CellCapacity
    available: CellCapacity


class CellViewBuilder:
    """Builds the `CellView` of a cluster's member. Without `logs`, it names no log file."""

    def __init__(self, logs: LogFiles | None = None) -> None:
        self._logs = logs
        self._silent = silent_logger()
        self._counts: dict[str, tuple[object, int, int]] = {}
        """By cell id: the ledger's `available` at the last count, then instances and tasks."""

    def view(self, member: Member, *, brief: bool = True) -> CellView:
        """Returns the view. The `brief` form leaves out the state, which lists every container."""
        cell, cell_id = member.cell, member.config.cell_id
        instances, tasks = self._count(member)
        return CellView(
            **{key: getattr(member.presence, key) for key in member.presence.__struct_fields__},
            status=member.status,
            available=available(member),
            instance_count=instances,
            task_count=tasks,
            log_level=member.logger.level.name.lower(),
            log_file=str(self._logs.path(cell_id)) if self._logs else "",
            problem=cell.health.problem if cell else "",
            state=UNSET if brief else cell.state(self._silent) if cell else None,
        )

    def _count(self, member: Member) -> tuple[int, int]:
        """Counts the cell's instances and tasks. Cached until a reservation or a release."""
        if member.cell is None:
            return 0, 0
        executor, cell_id = member.cell.executor, member.config.cell_id
        counted = self._counts.get(cell_id)
        if counted is None or counted[0] is not executor.ledger.available:
            containers = executor.containers()
            tasks = sum(isinstance(each.item, TaskItem) for each in containers)
            counted = executor.ledger.available, len(containers) - tasks, tasks
            self._counts[cell_id] = counted
        return counted[1:]


class CellAPI:
    def __init__(self, cluster: Cluster, logs: LogFiles) -> None:
        self._cluster = cluster
        self._view = CellViewBuilder(logs).view

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/cells", self._list),
            web.get("/api/cells/{cell_id}", self._one),
            web.post("/api/cells/{cell_id}/evacuate", self._evacuate),
            web.post("/api/cells/{cell_id}/start", self._start),
            web.put("/api/cells/{cell_id}/log-level", self._set_log_level),
        ]

    async def _list(self, request: web.Request) -> web.StreamResponse:
        query, brief = request.query, flag(request, "brief")
        members = [
            member
            for cell_id, member in self._cluster.members.items()
            if query.get("zone", "") in ("", member.config.zone)
            and query.get("status", "") in ("", member.status)
            and query.get("q", "").lower() in cell_id.lower()
        ]
        return await list_reply(request, members, lambda each: self._view(each, brief=brief))

    async def _one(self, request: web.Request) -> web.Response:
        member = _find_member(self._cluster, request)
        return json_reply(self._view(member, brief=flag(request, "brief")))

    async def _evacuate(self, request: web.Request) -> web.Response:
        member = _find_member(self._cluster, request)
        if member.cell is None:
            raise APIError(409, f"{member.config.cell_id} is away already")
        member.cell.evacuate()
        return json_reply(self._view(member), 202)

    async def _set_log_level(self, request: web.Request) -> web.Response:
        member = _find_member(self._cluster, request)
        level = (await read_body(request, LogLevel)).log_level
        self._cluster.set_log_level(member.config.cell_id, Level[level.upper()])
        return json_reply(self._view(member))

    async def _start(self, request: web.Request) -> web.Response:
        member = _find_member(self._cluster, request)
        cell_id = member.config.cell_id
        try:
            await self._cluster.bring_back(cell_id)
        except RepError as error:
            raise APIError(503, f"{cell_id} cannot start: {error}") from error
        if member.cell is None:
            raise APIError(503, f"{cell_id} cannot start: the cluster is shutting down")
        return json_reply(self._view(member))


def _find_member(cluster: Cluster, request: web.Request) -> Member:
    if (member := cluster.members.get(cell_id := request.match_info["cell_id"])) is None:
        raise not_found("cell", cell_id, cluster.members)
    return member


def available(member: Member) -> CellCapacity:
    """Returns what the cell has not reserved, which is nothing while it is away."""
    if member.cell is None:
        return CellCapacity(0, 0, 0)
    free = member.cell.executor.ledger.available
    return CellCapacity(free.memory_mb, free.disk_mb, free.containers)


def totals(members: Sequence[Member]) -> Totals:
    here = [member for member in members if member.cell]
    return Totals(
        statuses=dict(Counter[str](member.status for member in members)),
        capacity=_sum([member.presence.capacity for member in here]),
        available=_sum([available(member) for member in here]),
    )


def _sum(sizes: list[CellCapacity]) -> CellCapacity:
    return CellCapacity(
        sum(each.memory_mb for each in sizes),
        sum(each.disk_mb for each in sizes),
        sum(each.containers for each in sizes),
    )
