"""One auction: finds a cell for each lot. It reserves only in its own picture of the fleet."""

import asyncio
from collections.abc import Mapping

from msgspec.structs import replace

from rep.auctioneer import diego
from rep.auctioneer.contest import Contest
from rep.auctioneer.fleet import Bias, Bidder, Fleet, Opinions, Snapshot
from rep.auctioneer.history import Outcome
from rep.auctioneer.lots import Demand, Key, Lot, in_auction_order
from rep.auctioneer.plugins.panel import Panel
from rep.auctioneer.plugins.registry import Registry
from rep.auctioneer.ranking import Ranking
from rep.auctioneer.sieves import sieves
from rep.lager.logger import Logger

_EFFORT_PER_SLICE = 1000
"""Cells looked at, roughly, before the event loop gets a turn."""
_EFFORT_OF_RULES = 20


class Auction:
    def __init__(
        self, snapshot: Snapshot, lots: list[Lot], *, plugins: Registry, logger: Logger
    ) -> None:
        self.snapshot = snapshot
        self._lots = in_auction_order(lots)
        self._last = {lot.demand: lot for lot in self._lots}
        self.fleet = Fleet(snapshot, (each.guid for each in self._last if not each.is_task))
        self._ranking = Ranking(self.fleet, self._last)
        self._panel = Panel(plugins, self.fleet, logger)
        self._failed: dict[Demand, Outcome] = {}
        self._effort = 0
        self.held: list[Lot] = []
        """A cell is starting these already."""
        self.failures: list[Outcome] = []
        self.last_placed: list[Outcome] = []
        """Each task, and of each LRP the last instance."""

    async def run(self, biases: Mapping[Key, Bias]) -> None:
        lots = self._lots
        while lots:
            for lot in lots:
                await self._decide(lot, biases.get(lot.key) if biases else None)
                if self._effort >= _EFFORT_PER_SLICE:
                    self._effort = 0
                    await asyncio.sleep(0)
            lots = self._second_chances()

    def awards(self) -> dict[str, list[Lot]]:
        by_cell: dict[str, list[Lot]] = {}
        for lot, cell in self.fleet.reserved_since(0):
            by_cell.setdefault(cell.cell_id, []).append(lot)
        return by_cell

    async def _decide(self, lot: Lot, bias: Bias | None) -> None:
        fleet, demand = self.fleet, lot.demand
        self._effort += 1
        if fleet.held and lot.key in fleet.held:
            self.held.append(lot)
        elif fleet.cells and fleet.at_start_limit:
            self._fail(lot, diego.START_LIMIT)
        elif bias or fleet.settings.plugins:
            await self._contest(lot, bias)
        elif self.snapshot.rules and fleet.rules_for(demand).constrains:
            self._effort += _EFFORT_OF_RULES
            winners = (self._ranking.winner(demand, sieve) for sieve in sieves(fleet, demand))
            if cell := next(filter(None, winners), None):
                self._place(lot, cell, None)
            else:
                await self._contest(lot, None)  # For the reason.
        elif cell := self._ranking.winner(demand):
            self._place(lot, cell, None)
        else:
            self._fail(lot, self._ranking.error(demand))

    async def _contest(self, lot: Lot, bias: Bias | None) -> None:
        if earlier := self._failed.get(lot.demand):
            # Cells only fill, so nothing but the arrival of other work can change the verdict.
            unchanged = earlier.position == self.fleet.reservations
            if unchanged or not self.fleet.rules_for(lot.demand).needs_company:
                self.failures.append(replace(earlier, lot=lot))
                return
        self._effort += len(self.fleet.cells)
        contest = await self._panel.contest(lot, bias)
        if contest.opinions != Opinions():
            self.snapshot.opinions[lot.key] = contest.opinions
        if cell := contest.winner():
            self._place(lot, cell, contest)
            return
        self._fail(lot, contest.error())
        if not contest.opinions.refusals:  # A plug-in may tell one instance from the next.
            self._failed[lot.demand] = self.failures[-1]

    def _place(self, lot: Lot, cell: Bidder, contest: Contest | None) -> None:
        if self._last[lot.demand] is lot:
            outcome = Outcome.of(self.snapshot, lot, self.fleet.reservations)
            outcome.cell_id = cell.cell_id
            outcome.terms = (
                contest.terms(cell) if contest else diego.terms(self.fleet, cell, lot.demand)
            )
            self.last_placed.append(outcome)
            self._ranking.forget(lot.demand)
        self.fleet.reserve(lot, cell)

    def _fail(self, lot: Lot, error: str) -> None:
        outcome = Outcome.of(self.snapshot, lot, self.fleet.reservations)
        outcome.error = error
        self.failures.append(outcome)

    def _second_chances(self) -> list[Lot]:
        """Work that must join other work, which may have been placed after it."""
        again, final = [], []
        for outcome in self.failures:
            later = outcome.position < self.fleet.reservations
            if later and self.fleet.rules_for(outcome.lot.demand).needs_company:
                again.append(outcome.lot)
            else:
                final.append(outcome)
        self.failures = final
        return again
