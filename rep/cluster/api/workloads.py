"""The light views: one row for each workload, and the cluster's totals."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from msgspec.structs import replace

from rep import __version__
from rep.base.clock import monotonic_s
from rep.bbs.embedded import events
from rep.cluster.api.cells import available
from rep.cluster.api.records import UNFINISHED, trouble
from rep.cluster.api.replies import SLICE_S, flag, json_reply, list_reply, matching
from rep.cluster.up.core import Cluster
from rep.model.api import Info, Workload
from rep.model.definitions import DesiredLRP
from rep.model.presence import CellCapacity
from rep.model.records import ORDINARY, ActualLRPState, Task, TaskState
from rep.model.urls import without_credentials


class WorkloadRoutes:
    def __init__(
        self, cluster: Cluster, *, url: str, state_dir: Path, urls: Callable[[str], tuple[str, ...]]
    ) -> None:
        self._cluster = cluster
        self._bbs = cluster.bbs
        self._url = url
        self._state_dir = state_dir
        self._urls = urls
        self._started_at = cluster.clock()
        self._summaries: dict[str, Workload] = {}
        """Of the LRPs that have not changed since they were last asked about."""
        self._bbs.listen(self._note)

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/info", self._info), web.get("/api/workloads", self._workloads)]

    async def _info(self, _request: web.Request) -> web.Response:
        config, members = self._cluster.config, list(self._cluster.members.values())
        here = [member for member in members if member.cell]
        stacks = list(config.all_stacks())
        return json_reply(
            Info(
                version=__version__,
                backend=config.backend,
                auctioneer=without_credentials(config.auctioneer),
                url=self._url,
                state_dir=str(self._state_dir),
                pid=os.getpid(),
                started_at=self._started_at,
                default_rootfs=f"preloaded:{stacks[0]}",
                stacks=stacks,
                providers=sorted({name for each in members for name in each.config.providers}),
                capacity=_sum([member.presence.capacity for member in here]),
                available=_sum(list(map(available, here))),
                cells=dict(Counter[str](member.status for member in members)),
                tasks=dict(Counter(task.state.value for task in self._bbs.tasks.values())),
                lrps=len(self._bbs.desired),
                instances={state.value: n for state, n in self._bbs.instance_counts.items() if n},
            )
        )

    async def _workloads(self, request: web.Request) -> web.StreamResponse:
        bbs, guid = self._bbs, request.query.get("guid")
        lrps = sorted(bbs.desired) if guid is None else [guid] * (guid in bbs.desired)
        rows, due_s = [], monotonic_s() + SLICE_S
        for each in lrps:
            if monotonic_s() > due_s:  # Counting a whole fleet at once would hold the loop.
                await asyncio.sleep(0)
                due_s = monotonic_s() + SLICE_S
            if lrp := bbs.desired.get(each):
                rows.append(self._summary(lrp))
        tasks = reversed(bbs.tasks) if guid is None else [guid] * (guid in bbs.tasks)
        if auctioneer := self._cluster.auctioneer:  # A global service may have no instance to tell.
            rows = [
                row if row.instances else replace(row, reason=auctioneer.reason(row.guid))
                for row in rows
            ]
        active = flag(request, "active")
        rows += (
            _task_row(task)
            for task in map(bbs.tasks.__getitem__, tasks)
            if not active or task.state in UNFINISHED
        )
        return await list_reply(
            request, matching(request, rows, "kind", "status", "domain", name="guid")
        )

    def _summary(self, lrp: DesiredLRP) -> Workload:
        if (summary := self._summaries.get(lrp.process_guid)) is None:
            summary = self._summaries[lrp.process_guid] = self._summarise(lrp)
        return summary

    def _summarise(self, lrp: DesiredLRP) -> Workload:
        guid = lrp.process_guid
        actuals = [a for a in self._bbs.actual_lrps(process_guid=guid) if a.index < lrp.instances]
        ordinary = [actual for actual in actuals if actual.presence == ORDINARY]
        states = Counter(actual.state.value for actual in ordinary)
        running = len({actual.index for actual in actuals if actual.serving})
        unplaced, crashed = states[ActualLRPState.UNCLAIMED], states[ActualLRPState.CRASHED]
        starting = sum(actual.placed and not actual.serving for actual in ordinary)
        outdated = len(self._bbs.outdated(guid))
        return Workload(
            kind="lrp",
            guid=guid,
            domain=lrp.domain,
            rootfs=without_credentials(lrp.rootfs),
            memory_mb=lrp.memory_mb,
            status=(
                "stopped" if not lrp.instances
                else "crashed" if crashed
                else "rolling" if outdated
                else "running" if running == lrp.instances
                else "starting" if starting
                else "pending"
            ),
            instances=lrp.instances,
            running=running,
            starting=starting,
            unplaced=unplaced,
            crashed=crashed,
            outdated=outdated,
            reason=next(filter(None, map(trouble, ordinary)), ""),
            urls=self._urls(guid),
            since=max((actual.since for actual in ordinary), default=0),
        )  # fmt: skip

    def _note(self, event: events.Event) -> None:
        if self._summaries:
            match event:
                case (
                    events.ActualLRPInstanceChanged(_, record)
                    | events.ActualLRPInstanceCreated(record)
                    | events.ActualLRPInstanceRemoved(record)
                ):
                    self._summaries.pop(record.process_guid, None)
                case events.DesiredLRPChanged(_, lrp) | events.DesiredLRPRemoved(lrp):
                    self._summaries.pop(lrp.process_guid, None)


def _task_row(task: Task) -> Workload:
    pending, running = task.state is TaskState.PENDING, task.state is TaskState.RUNNING
    return Workload(
        kind="task",
        guid=task.task_guid,
        domain=task.domain,
        rootfs=without_credentials(task.rootfs),
        memory_mb=task.memory_mb,
        status=(
            "pending" if pending
            else "running" if running
            else "failed" if task.failed
            else "succeeded"
        ),
        instances=int(pending or running),
        running=int(running),
        unplaced=int(pending),
        cell_id=task.cell_id,
        reason=(task.rejection_reason if pending else task.failure_reason).partition("\n")[0],
        since=task.updated_at,
    )  # fmt: skip


def _sum(sizes: list[CellCapacity]) -> CellCapacity:
    return CellCapacity(
        sum(each.memory_mb for each in sizes),
        sum(each.disk_mb for each in sizes),
        sum(each.containers for each in sizes),
    )
