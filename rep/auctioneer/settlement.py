"""Carries out an auction: hands the cells their work, and tells the BBS what found no place."""

import asyncio
from contextlib import suppress

from rep.auctioneer.auction import Auction
from rep.auctioneer.history import History, Outcome
from rep.auctioneer.lots import TASK, Key, Lot, key_of
from rep.auctioneer.market import Market
from rep.auctioneer.survey import for_each
from rep.bbs.clients import CellUnreachableError
from rep.bbs.errors import RefusedError
from rep.lager.logger import Logger
from rep.model.auction import Item, LRPItem, TaskItem, Work

_HANDOVER_NS = 10 * 10**9
"""How long an instance waits in silence for its forerunner's container to be removed."""
_REPORTS_PER_SLICE = 500
_LOTS_PER_CALL = 8


class Settlement:
    def __init__(self, auction: Auction, market: Market, history: History, logger: Logger) -> None:
        self._auction = auction
        self._market = market
        self._history = history
        self._logger = logger
        self._refused: dict[Key, tuple[str, str]] = {}
        """The cell, and the error."""
        self.undecided = [lot.key for lot in auction.held]
        """To be looked at again soon."""

    async def carry_out(self) -> None:
        auction, history = self._auction, self._history
        snapshot = auction.snapshot
        history.keep(snapshot)
        for outcome in auction.last_placed:
            history.placed(outcome)
        # The cells share this loop, and start at once all that they are given.
        await for_each(
            auction.awards().items(),
            self._deliver,
            lambda award: 1 + len(award[1]) / _LOTS_PER_CALL,
        )
        failures = [each for each in auction.failures if not self._in_handover(each.lot)]
        if history.waiting or self._refused:
            for position, lot in enumerate(snapshot.reserved):
                if lot.key in self._refused:
                    failures.append(outcome := Outcome.of(snapshot, lot, position))
                    outcome.cell_id, outcome.error = self._refused[lot.key]
                    self.undecided.append(lot.key)
                else:
                    history.stop_waiting(lot.key)
        await self._report(failures)

    async def _deliver(self, award: tuple[str, list[Lot]]) -> None:
        cell_id, lots = award
        items = [lot.item() for lot in lots]
        work = Work(
            lrps=[item for item in items if isinstance(item, LRPItem)] or None,
            tasks=[item for item in items if isinstance(item, TaskItem)] or None,
            cell_id=cell_id,
        )
        refused: list[Item]
        try:
            back = await self._market.cells.perform(
                cell_id, work, self._auction.snapshot.request_id
            )
            refused, error = [*(back.lrps or ()), *(back.tasks or ())], "refused the work"
        except CellUnreachableError as cause:
            self._logger.error("failed-to-commit", cause, {"cell-id": cell_id})
            refused, error = items, "did not answer when it was given the work"
        self._refused |= dict.fromkeys(map(key_of, refused), (cell_id, f"{cell_id} {error}"))

    def _in_handover(self, lot: Lot) -> bool:
        key = lot.key
        if key not in self._auction.fleet.leaving or not self._market.is_unplaced(key):
            return False
        actual = self._market.bbs.actuals[key[0]][key[1]]
        if actual.placement_error or self._market.clock() - actual.since > _HANDOVER_NS:
            return False
        self.undecided.append(key)
        return True

    async def _report(self, failures: list[Outcome]) -> None:
        news: dict[tuple[str, str], list[int]] = {}
        for n, outcome in enumerate(failures, 1):
            if n % _REPORTS_PER_SLICE == 0:
                await asyncio.sleep(0)
            if not self._market.is_unplaced(key := outcome.lot.key):
                continue
            if self._history.failed(outcome):
                news.setdefault((key[0], outcome.error), []).append(key[1])
            if not outcome.may_be_a_race:
                await self._tell_bbs(key, outcome.error)
        for (guid, error), indexes in news.items():
            lrp = {"process-guid": guid, "index": indexes[0], "instances": len(indexes)}
            work = {"task-guid": guid} if indexes[0] == TASK else lrp
            self._logger.error("failed-to-place", data={**work, "error": error})

    async def _tell_bbs(self, key: Key, error: str) -> None:
        bbs, (guid, index) = self._market.bbs, key
        with suppress(RefusedError):
            if index == TASK:
                await bbs.reject_task(guid, error)
            else:
                bbs.fail_actual_lrp(bbs.actuals[guid][index].key, error)
