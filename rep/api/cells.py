"""`/api/cells`: lists the cells, evacuates and restarts them, and sets their log level."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from aiohttp import web
from msgspec import UNSET, Struct

from rep.agent.faults import ABSENCES
from rep.api.evacuation import evacuation_of
from rep.api.replies import APIError, flag, json_reply, list_reply, not_found, read_body
from rep.base.errors import RepError
from rep.cluster.core import Cluster
from rep.cluster.log_files import LogFiles
from rep.cluster.members import Member
from rep.lager.logger import Level
from rep.lager.render import silent_logger
from rep.model.api import CellView, LogLevel
from rep.model.auction import Resources, TaskItem
from rep.model.presence import CellCapacity

_LIFT_TIMEOUT_S = 1


class Totals(Struct, frozen=True):
    """Sums over some cells. One that takes no work has a status, but adds no capacity."""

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
            problem=member.problem,
            faults=tuple(member.faults),
            takes_work=member.takes_work,
            fate=member.fate,
            evacuation_deadline=member.deadline_ns,
            evacuation_timed_out=member.timed_out,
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
    def __init__(self, cluster: Cluster, logs: LogFiles | None) -> None:
        self._cluster = cluster
        self._view = CellViewBuilder(logs).view

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/cells", self._list),
            web.get("/api/cells/{cell_id}", self._one),
            web.get("/api/cells/{cell_id}/evacuation", self._evacuation),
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

    async def _evacuation(self, request: web.Request) -> web.Response:
        return json_reply(await evacuation_of(self._cluster, _find_present(self._cluster, request)))

    async def _evacuate(self, request: web.Request) -> web.Response:
        member = _find_present(self._cluster, request)
        self._cluster.evacuate(member)
        return json_reply(self._view(member), 202)

    async def _set_log_level(self, request: web.Request) -> web.Response:
        member = _find_member(self._cluster, request)
        level = (await read_body(request, LogLevel)).log_level
        self._cluster.set_log_level(member.config.cell_id, Level[level.upper()])
        return json_reply(self._view(member))

    async def _start(self, request: web.Request) -> web.Response:
        member = _find_member(self._cluster, request)
        cell_id = member.config.cell_id
        lifted = self._lift_absences(cell_id)
        try:
            await self._cluster.bring_back(cell_id)
        except RepError as error:
            raise APIError(503, f"{cell_id} cannot start: {error}") from error
        with suppress(TimeoutError):
            async with asyncio.timeout(_LIFT_TIMEOUT_S):
                for over in lifted:
                    await over.wait()
        if member.cell is None or self._cluster.closing:
            raise APIError(503, f"{cell_id} cannot start: the cluster is shutting down")
        return json_reply(self._view(member))

    def _lift_absences(self, cell_id: str) -> list[asyncio.Event]:
        """Clears the faults that keep a cell away. Each event is set once its fault is over."""
        if (faults := self._cluster.faults) is None:
            return []
        found = [each for each in faults.in_force([cell_id]) if each.fault.kind in ABSENCES]
        for active in found:
            faults.clear(active)
        return [active.over for active in found]


def _find_member(cluster: Cluster, request: web.Request) -> Member:
    if (member := cluster.members.get(cell_id := request.match_info["cell_id"])) is None:
        raise not_found("cell", cell_id, cluster.members)
    return member


def _find_present(cluster: Cluster, request: web.Request) -> Member:
    if (member := _find_member(cluster, request)).cell is None:
        raise APIError(409, f"{member.config.cell_id} is away already")
    return member


def available(member: Member) -> CellCapacity:
    """Returns what the cell has not reserved, which is nothing while it is away."""
    if member.cell is None:
        return CellCapacity(0, 0, 0)
    free = member.cell.executor.ledger.available
    return CellCapacity(free.memory_mb, free.disk_mb, free.containers)


def totals(members: Sequence[Member]) -> Totals:
    statuses = [member.status for member in members]
    ledgers = [
        member.cell.executor.ledger
        for member, status in zip(members, statuses, strict=True)
        # A ready cell takes work, and asking each of thousands again would double the time.
        if member.cell and (status == "ready" or member.takes_work)
    ]
    return Totals(
        statuses=dict(Counter[str](statuses)),
        capacity=_sum([ledger.total for ledger in ledgers]),
        available=_sum([ledger.available for ledger in ledgers]),
    )


def _sum(sizes: list[Resources]) -> CellCapacity:
    memory_mb = disk_mb = containers = 0
    for each in sizes:
        memory_mb += each.memory_mb
        disk_mb += each.disk_mb
        containers += each.containers
    return CellCapacity(memory_mb, disk_mb, containers)
