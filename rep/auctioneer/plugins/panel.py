"""The plug-ins in use, for the length of one auction."""

from collections.abc import Callable, Collection
from typing import TypeVar

from rep.auctioneer.contest import Contest
from rep.auctioneer.diego import UNIT
from rep.auctioneer.fleet import Bias, Bidder, Fleet, Opinions
from rep.auctioneer.lots import Lot
from rep.auctioneer.plugins import answers
from rep.auctioneer.plugins.briefing import lot_row
from rep.auctioneer.plugins.registry import Registry
from rep.auctioneer.plugins.worker import LOAD_TIMEOUT_S, PluginError
from rep.lager.logger import Logger
from rep.model.explanation import PluginFailure
from rep.model.placement_settings import PluginCall, PluginSettings

T = TypeVar("T")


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
        fleet = self._fleet
        logger = self._logger.session("plugin", {"plugin": use.name, "method": method})
        cell_ids = dict.fromkeys(cell.cell_id for cell in cells)
        async with self._registry.worker_of(use.name) as worker:
            try:
                if not worker.running:
                    await worker.start(logger)
                if (rows := await worker.briefing.cells(fleet, self._token)) is not None:
                    await worker.call({"cells": rows}, LOAD_TIMEOUT_S, logger)
                request = {
                    "name": use.name,
                    "method": method,
                    "request_id": fleet.snapshot.request_id,
                    "reserved": worker.briefing.reservations(fleet),
                    "work": lot and lot_row(fleet, lot),
                    "arguments": [list(cell_ids), *([lot.name] if lot else []), use.text_args],
                }
                return check(await worker.call(request, use.timeout, logger), cell_ids)
            except PluginError as error:
                worker.stop()
                self._failed[use.name, method] = str(error)
                logger.error("failed", error)
                raise
