"""The plug-ins in use, for the length of one auction."""

import asyncio
from collections.abc import Callable, Collection
from typing import TypeVar

from rep.auctioneer.contest import Contest
from rep.auctioneer.criteria import labels_of
from rep.auctioneer.diego import UNIT
from rep.auctioneer.fleet import Bias, Bidder, Fleet, Opinions
from rep.auctioneer.lots import TASK, Lot, key_of, name_of
from rep.auctioneer.plugins import answers
from rep.auctioneer.plugins.registry import Registry
from rep.auctioneer.plugins.worker import LOAD_TIMEOUT_S, PluginError, Worker
from rep.lager.logger import Logger
from rep.model.auction import Item
from rep.model.explanation import PluginFailure
from rep.model.placement_settings import PluginCall, PluginSettings

T = TypeVar("T")

_CELLS_PER_SLICE = 50


class Panel:
    def __init__(self, registry: Registry, fleet: Fleet, logger: Logger) -> None:
        self._registry = registry
        self._fleet = fleet
        self._logger = logger
        self._token = object()  # Not `self`, which would keep the snapshot alive in a worker.
        self._failed: dict[tuple[str, str], str] = {}

    async def contest(self, lot: Lot, bias: Bias | None = None) -> Contest:
        """Runs the whole pipeline for a lot, with whichever plug-ins are in use."""
        contest = Contest(self._fleet, lot, opinions := Opinions(bias=bias))
        if self._fleet.at_start_limit:
            return contest
        for use in self._offering("filter") if contest.allowed else ():
            await self._filter(use, lot, contest.allowed, opinions)
        if (scorers := self._offering("score")) and (finalists := contest.finalists()):
            for use in scorers:
                await self._score(use, lot, finalists, opinions)
        return contest

    async def balance(self, use: PluginCall) -> tuple[str, list[str]] | None:
        """Raises `PluginError`."""
        return await self._call(use, "balance", None, self._fleet.cells, answers.proposed_move)

    def _offering(self, method: str) -> list[PluginSettings]:
        in_use = self._registry.in_use
        return [u for u in self._fleet.settings.plugins if method in in_use[u.name].info.methods]

    async def _filter(
        self, use: PluginSettings, lot: Lot, cells: list[Bidder], opinions: Opinions
    ) -> None:
        try:
            kept = await self._call(use, "filter", lot, cells, answers.kept_cells)
        except PluginError as error:
            blocking = use.on_error == "block"
            opinions.failures.append(
                PluginFailure(name=use.name, method="filter", error=str(error), blocking=blocking)
            )
            if not blocking:
                return
            kept = set()
        opinions.refusals[use.name] = sum(1 << c.position for c in cells if c.cell_id not in kept)

    async def _score(
        self, use: PluginSettings, lot: Lot, cells: list[Bidder], opinions: Opinions
    ) -> None:
        try:
            scaled = await self._call(use, "score", lot, cells, answers.scaled_scores)
        except PluginError as error:
            opinions.failures.append(
                PluginFailure(name=use.name, method="score", error=str(error), blocking=False)
            )
            return
        weight = use.weight * UNIT
        opinions.scores[use.name] = {c.position: round(scaled[c.cell_id] * weight) for c in cells}

    async def _call(
        self,
        use: PluginCall,
        method: str,
        lot: Lot | None,
        cells: list[Bidder],
        check: Callable[[object, Collection[str]], T],
    ) -> T:
        if (use.name, method) in self._failed:
            raise PluginError(self._failed[use.name, method])
        worker = self._registry.in_use[use.name].worker
        logger = self._logger.session("plugin", {"plugin": use.name, "method": method})
        cell_ids = dict.fromkeys(cell.cell_id for cell in cells)
        async with worker.lock:
            try:
                await self._brief(worker, logger)
                reserved = self._fleet.reserved_since(worker.reservations)
                request = {
                    "name": use.name,
                    "method": method,
                    "request_id": self._fleet.snapshot.request_id,
                    "reserved": [self._lot_row(each, cell.cell_id) for each, cell in reserved],
                    "work": lot and self._lot_row(lot, ""),
                    "arguments": [list(cell_ids), *([lot.name] if lot else []), use.text_args],
                }
                worker.reservations = self._fleet.reservations
                return check(await worker.call(request, use.timeout, logger), cell_ids)
            except PluginError as error:
                worker.stop()
                self._failed[use.name, method] = str(error)
                logger.error("failed", error)
                raise

    async def _brief(self, worker: Worker, logger: Logger) -> None:
        """The cells' states go over once, if they changed. Calls carry the new reservations."""
        if not worker.running:
            await worker.start(logger)
        if worker.viewer is not self._token:
            cells, rulebook = self._fleet.cells, self._fleet.snapshot.rulebook
            known = worker.briefed[0] if worker.briefed[1] == rulebook else {}
            rows = {}
            for n, cell in enumerate(cells, 1):
                same = known.get(cell.cell_id) == cell.state
                rows[cell.cell_id] = None if same else self._cell_row(cell)
                if n % _CELLS_PER_SLICE == 0:
                    await asyncio.sleep(0)
            await worker.call({"cells": rows}, LOAD_TIMEOUT_S, logger)
            worker.briefed = {cell.cell_id: cell.state for cell in cells}, rulebook
            worker.viewer, worker.reservations = self._token, 0

    # A row holds the fields of `host.Cell` or `host.Work`, in their order.

    def _cell_row(self, cell: Bidder) -> tuple[object, ...]:
        state = cell.state
        total, free = state.total_resources, state.available_resources
        items: list[Item] = [*state.lrps, *state.tasks]
        return (
            *(cell.cell_id, state.zone),
            *(total.memory_mb, total.disk_mb, total.containers),
            *(free.memory_mb, free.disk_mb, free.containers),
            dict(tag.split("=", 1) for tag in labels_of(cell) if "=" in tag),
            [self._item_row(item, cell.cell_id) for item in items],
        )

    def _item_row(self, item: Item, cell_id: str) -> tuple[object, ...]:
        guid, index = key_of(item)
        return (
            *(name_of(guid, index), guid, None if index == TASK else index, item.domain),
            *(item.memory_mb, item.disk_mb, item.state.upper(), cell_id),
            self._fleet.snapshot.rulebook.of(item).labels,
        )

    def _lot_row(self, lot: Lot, cell_id: str) -> tuple[object, ...]:
        demand = lot.demand
        return (
            *(lot.name, demand.guid, None if demand.is_task else lot.index, demand.domain),
            *(demand.memory_mb, demand.disk_mb, "CLAIMED" if cell_id else "UNCLAIMED", cell_id),
            self._fleet.rules_for(demand).labels,
        )
