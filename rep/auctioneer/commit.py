"""Carries out an auction: hands the cells their work, and tells the BBS what found no place."""

import asyncio
from contextlib import suppress

from rep.auctioneer.auction import Auction
from rep.auctioneer.cell_states import for_each
from rep.auctioneer.cluster_view import ClusterView
from rep.auctioneer.history import History, Outcome
from rep.auctioneer.jobs import TASK, Job, Key, key_of
from rep.base.pacing import paced, paced_batches
from rep.bbs.clients import CellUnreachableError
from rep.bbs.errors import RefusedError
from rep.lager.logger import Logger
from rep.model.auction import Item, LRPItem, TaskItem, Work

_HANDOVER_NS = 10 * 10**9
"""How long an instance may wait for its old container to go before a failure is reported."""
_REPORTS_PER_SLICE = 500
_JOBS_PER_CALL = 8


class Commit:
    """Applies one auction's decisions to the cells, the history and the BBS."""

    def __init__(
        self, auction: Auction, view: ClusterView, history: History, logger: Logger
    ) -> None:
        self._auction = auction
        self._view = view
        self._history = history
        self._logger = logger
        self._refused: dict[Key, tuple[str, str]] = {}
        """The cell id and the error, for each job that its cell did not take."""
        self.undecided = [job.key for job in auction.already_starting]
        """Work to auction again soon: it is starting, was refused, or awaits a handover."""

    async def run(self) -> None:
        auction, history = self._auction, self._history
        snapshot = auction.snapshot
        history.keep(snapshot)
        for outcome in auction.last_placed:
            history.placed(outcome)
        # The cells share this loop, and start at once all that they are given.
        await for_each(
            auction.assignments().items(),
            self._deliver,
            lambda assignment: 1 + len(assignment[1]) / _JOBS_PER_CALL,
        )
        failures: list[Outcome] = []
        async for batch in paced_batches(auction.failures):
            failures += (each for each in batch if not self._in_handover(each.job))
        if history.waiting or self._refused:
            async for position, job in paced(enumerate(snapshot.reserved)):
                if job.key in self._refused:
                    failures.append(outcome := Outcome.of(snapshot, job, position))
                    outcome.cell_id, outcome.error = self._refused[job.key]
                    self.undecided.append(job.key)
                else:
                    history.stop_waiting(job.key)
        await self._report(failures)

    async def _deliver(self, assignment: tuple[str, list[Job]]) -> None:
        cell_id, jobs = assignment
        items = [job.item() for job in jobs]
        work = Work(
            lrps=[item for item in items if isinstance(item, LRPItem)] or None,
            tasks=[item for item in items if isinstance(item, TaskItem)] or None,
            cell_id=cell_id,
        )
        refused: list[Item]
        try:
            back = await self._view.cells.perform(cell_id, work, self._auction.snapshot.request_id)
            refused, error = [*(back.lrps or ()), *(back.tasks or ())], "refused the work"
        except CellUnreachableError as cause:
            self._logger.error("failed-to-commit", cause, {"cell-id": cell_id})
            refused, error = items, "did not answer when it was given the work"
        self._refused |= dict.fromkeys(map(key_of, refused), (cell_id, f"{cell_id} {error}"))

    def _in_handover(self, job: Job) -> bool:
        """Whether the job only waits for its old container to go. If so, marks it undecided."""
        key = job.key
        if key not in self._auction.fleet.leaving or not self._view.is_unplaced(key):
            return False
        actual = self._view.bbs.actuals[key[0]][key[1]]
        if actual.placement_error or self._view.clock() - actual.since > _HANDOVER_NS:
            return False
        self.undecided.append(key)
        return True

    async def _report(self, failures: list[Outcome]) -> None:
        """Records the failures, tells the BBS, and logs those whose reason is new."""
        new_errors: dict[tuple[str, str], list[int]] = {}
        for n, outcome in enumerate(failures, 1):
            if n % _REPORTS_PER_SLICE == 0:
                await asyncio.sleep(0)
            if not self._view.is_unplaced(key := outcome.job.key):
                continue
            if self._history.failed(outcome):
                new_errors.setdefault((key[0], outcome.error), []).append(key[1])
            if not outcome.may_be_a_race:
                await self._tell_bbs(key, outcome.error)
        for (guid, error), indexes in new_errors.items():
            lrp = {"process-guid": guid, "index": indexes[0], "instances": len(indexes)}
            work = {"task-guid": guid} if indexes[0] == TASK else lrp
            self._logger.error("failed-to-place", data={**work, "error": error})

    async def _tell_bbs(self, key: Key, error: str) -> None:
        bbs, (guid, index) = self._view.bbs, key
        with suppress(RefusedError):
            if index == TASK:
                await bbs.reject_task(guid, error)
            else:
                bbs.fail_actual_lrp(bbs.actuals[guid][index].key, error)
