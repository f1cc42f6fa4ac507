"""`/api/workloads`, with one short row for each workload, and `/api/info`, with the totals."""

import asyncio
import os
from collections import Counter
from pathlib import Path

from aiohttp import web

from rep import __version__
from rep.api.addresses import NO_REACH, Addresses, Reach
from rep.api.cells import totals
from rep.api.census import Census, Summary
from rep.api.records import UNFINISHED
from rep.api.replies import SLICE_S, flag, json_reply, list_reply, matching
from rep.base.clock import monotonic_s
from rep.cluster.core import Cluster
from rep.model.api import Info, Workload
from rep.model.apps import app_of
from rep.model.definitions import DesiredLRP
from rep.model.rootfs import BUILTIN_STACK
from rep.model.urls import without_credentials


class WorkloadRoutes:
    def __init__(
        self,
        cluster: Cluster,
        census: Census,
        *,
        url: str,
        state_dir: Path,
        addresses: Addresses,
        engine: str,
    ) -> None:
        self._cluster = cluster
        self._bbs = cluster.bbs
        self._url = url
        self._state_dir = state_dir
        self._addresses = addresses
        self._engine = engine
        self._started_at = cluster.clock()
        self._census = census

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/info", self._info), web.get("/api/workloads", self._workloads)]

    async def _info(self, _request: web.Request) -> web.Response:
        config, members = self._cluster.config, list(self._cluster.members.values())
        cells = totals(members)
        sources = config.all_stacks()
        stacks = list(sources)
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
                capacity=cells.capacity,
                available=cells.available,
                cells=cells.statuses,
                tasks=dict(Counter(task.state.value for task in self._bbs.tasks.values())),
                lrps=len(self._bbs.desired),
                instances={state.value: n for state, n in self._bbs.instance_counts.items() if n},
                stopping=self._cluster.closing,
                engine=self._engine,
                has_names=self._addresses.has_names,
                builtin_stacks=tuple(name for name in stacks if sources[name] == BUILTIN_STACK),
            )
        )

    async def _workloads(self, request: web.Request) -> web.StreamResponse:
        bbs, guid = self._bbs, request.query.get("guid")
        lrps = self._census.lrps_by_name() if guid is None else bbs.desired.keys() & {guid}
        if flag(request, "identify"):
            await self._addresses.ask(lrps)
        rows, due_s = [], monotonic_s() + SLICE_S
        for each in lrps:
            if monotonic_s() > due_s:  # Counting a whole fleet at once would hold the loop.
                await asyncio.sleep(0)
                due_s = monotonic_s() + SLICE_S
            if lrp := bbs.desired.get(each):
                rows.append(lrp_row(lrp, self._census.summary(each), self._addresses.of(lrp)))
        tasks = reversed(bbs.tasks) if guid is None else bbs.tasks.keys() & {guid}
        active = flag(request, "active")
        rows += (
            self._census.task_row(task)
            for task in map(bbs.tasks.__getitem__, tasks)
            if not active or task.state in UNFINISHED
        )
        return await list_reply(
            request, matching(request, rows, "kind", "status", "domain", "app", name="guid")
        )


def lrp_row(lrp: DesiredLRP, summary: Summary, reach: Reach = NO_REACH) -> Workload:
    counts = Counter(summary.tally.counts)
    others = sum(counts[each] for each in ("running", "pending", "unplaced", "crashed"))
    return Workload(
        kind="lrp",
        guid=lrp.process_guid,
        domain=lrp.domain,
        app=app_of(lrp),
        rootfs=without_credentials(lrp.rootfs),
        memory_mb=lrp.memory_mb,
        status=summary.status,
        instances=lrp.instances,
        running=summary.running,
        # Capped, to leave out those that are unready because they are being scaled away.
        starting=min(counts["starting"] + counts["unready"], max(0, lrp.instances - others)),
        pending=counts["pending"],
        unplaced=counts["unplaced"],
        crashed=counts["crashed"],
        outdated=summary.outdated,
        reason=summary.reason.partition("\n")[0],
        cause=summary.tally.cause,
        urls=reach.urls,
        addresses=reach.addresses,
        names=reach.names,
        since=summary.tally.since,
        deadline=summary.deadline_ns,
        last_auction=summary.wait.attempt if summary.wait else None,
        waits_for=summary.waits_for,
        fallback=summary.fallback,
        failure=summary.failure,
        halted=summary.halted,
    )
