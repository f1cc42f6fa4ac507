"""`/api/usage`: what containers use of their limits. They are measured only while someone asks."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from aiohttp import web

from rep.api.replies import APIError, list_reply
from rep.api.selection import Selection, Source, selection_of, source_of
from rep.backends.protocol import BackendError
from rep.base.clock import monotonic_s
from rep.base.nursery import for_all
from rep.cell.cell import Cell
from rep.cluster.core import Cluster
from rep.executor.container import Container, State
from rep.executor.ledger import MB
from rep.model.api import ContainerUsage
from rep.model.auction import LRPItem

NOTHING_TO_MEASURE = "the sim backend runs nothing, so it has no usage: use docker or process"

_FRESH_S = 0.9
"""All who ask within this time get the same reading."""
_STALE_S = 10.0
"""After this time, a reading is neither shown nor a base for the next one's CPU."""
_FIRST_INTERVAL_S = 0.5
_DISK_INTERVAL_S = 4.0
_DISK_PAUSE_FACTOR = 10
"""Measuring disks walks their files, so the pause after it is also this many times its length."""
_TIMEOUT_S = 20


class Running(NamedTuple):
    """A container that can be measured."""

    cell: Cell
    record: Container
    source: Source


@dataclass(frozen=True, slots=True, kw_only=True)
class _Reading:
    at_s: float
    cpu_ns: int
    cpu_percent: float | None
    """None in a first reading."""
    memory_bytes: int
    disk_bytes: int
    disk_due_s: float


class UsageMeter:
    """Measures containers on request, and shares each reading among those who ask."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._readings: dict[Container, _Reading] = {}
        self._measuring = asyncio.Lock()
        self._background: asyncio.Task[None] | None = None

    @property
    def can_measure(self) -> bool:
        return self._cluster.config.backend != "sim"

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/api/usage", self._list)]

    def running(self, selection: Selection) -> list[Running]:
        """The selected containers that exist, by name and index."""
        found = []
        for cell in self._cluster.present():
            for record in cell.executor.containers():
                if record.state in (State.CREATED, State.RUNNING):
                    item = record.item
                    of = (
                        (item.process_guid, item.index) if isinstance(item, LRPItem) else ("", None)
                    )
                    if (source := source_of(self._cluster.bbs, item.guid, *of)) in selection:
                        found.append(Running(cell, record, source))
        return sorted(found, key=lambda each: (each.source.name, each.source.index or 0))

    def latest(self, containers: Sequence[Running]) -> list[ContainerUsage]:
        """Returns the latest readings at once, and has new ones taken for the next call."""

        async def measure() -> None:
            with suppress(TimeoutError):
                await self._measure(containers)

        if containers and (self._background is None or self._background.done()):
            self._background = self._cluster.spawn_loop(measure())
        self._drop_stale()
        return list(map(self._view, containers))

    async def _list(self, request: web.Request) -> web.StreamResponse:
        if not self.can_measure:
            raise APIError(409, NOTHING_TO_MEASURE)
        containers = self.running(await selection_of(request, self._cluster.bbs))
        if problem := next(filter(None, (c.cell.executor.runtime.problem for c in containers)), ""):
            raise APIError(503, problem)
        try:
            await self._measure(containers)
        except TimeoutError:
            raise APIError(503, f"the containers were not measured in {_TIMEOUT_S} s") from None
        still_running = [each for each in containers if each.record.state is not State.COMPLETED]
        return await list_reply(request, still_running, self._view)

    async def _measure(self, containers: Sequence[Running]) -> None:
        async with asyncio.timeout(_TIMEOUT_S), self._measuring:
            self._drop_stale()
            known, recent_s = self._readings, monotonic_s() - _FRESH_S
            await self._read(
                [c for c in containers if c.record not in known or known[c.record].at_s < recent_s]
            )
            # A rate of CPU takes two readings.
            read = [each for each in containers if each.record in known]
            if first := [each for each in read if known[each.record].cpu_percent is None]:
                await asyncio.sleep(_FIRST_INTERVAL_S)
                await self._read(first)

    async def _read(self, containers: Sequence[Running]) -> None:
        """Takes a reading of each container, with one call for those of a cell that need alike."""
        calls = defaultdict[tuple[Cell, bool], list[Container]](list)
        started_s = monotonic_s()
        for cell, record, _ in containers:
            before = self._readings.get(record)
            calls[cell, before is None or before.disk_due_s <= started_s].append(record)

        async def call(key: tuple[Cell, bool]) -> None:
            (cell, disk), records = key, calls[key]
            backend = cell.executor.runtime.backend
            try:
                usages = await backend.usage({each.guid for each in records}, disk=disk)
            except BackendError:
                return  # Its containers are shown without figures.
            now_s = monotonic_s()
            pause_s = max(_DISK_INTERVAL_S, _DISK_PAUSE_FACTOR * (now_s - started_s))
            for record in records:
                if (usage := usages.get(record.guid)) is None:
                    continue
                at_s, before = usage.at_s or now_s, self._readings.get(record)
                walked = None if disk else before
                if disk or before:
                    self._readings[record] = _Reading(
                        at_s=at_s,
                        cpu_ns=usage.cpu_ns,
                        cpu_percent=_percent(before, usage.cpu_ns, at_s) if before else None,
                        memory_bytes=usage.memory_bytes,
                        disk_bytes=walked.disk_bytes if walked else usage.disk_bytes,
                        disk_due_s=walked.disk_due_s if walked else now_s + pause_s,
                    )

        await for_all(calls, call)

    def _drop_stale(self) -> None:
        oldest_s = monotonic_s() - _STALE_S
        for record in [key for key, each in self._readings.items() if each.at_s < oldest_s]:
            del self._readings[record]

    def _view(self, container: Running) -> ContainerUsage:
        cell, record, source = container
        reading = self._readings.get(record)
        return ContainerUsage(
            name=source.name,
            index=source.index,
            guid=source.guid,
            cell_id=cell.config.cell_id,
            cpu_percent=reading.cpu_percent if reading else None,
            memory_bytes=reading.memory_bytes if reading else None,
            memory_limit_bytes=record.item.memory_mb * MB,
            disk_bytes=reading.disk_bytes if reading else None,
            disk_limit_bytes=record.item.disk_mb * MB,
        )


def _percent(before: _Reading, cpu_ns: int, at_s: float) -> float:
    """The CPU time since an earlier reading, as a percentage of one core's."""
    return round(100 * max(0, cpu_ns - before.cpu_ns) / 1e9 / (at_s - before.at_s), 1)
