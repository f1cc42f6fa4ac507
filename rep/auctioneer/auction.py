"""One round of scheduling: finds a cell for each job."""

import asyncio
from collections.abc import Mapping

from msgspec.structs import replace

from rep.auctioneer import diego
from rep.auctioneer.evaluation import Evaluation
from rep.auctioneer.fleet import Candidate, Fleet, PluginResults, Preference, Snapshot
from rep.auctioneer.history import Outcome
from rep.auctioneer.jobs import Demand, Job, Key, in_auction_order
from rep.auctioneer.plugins.registry import Registry
from rep.auctioneer.plugins.runner import PluginRunner
from rep.auctioneer.ranking import Ranking
from rep.auctioneer.rule_filters import rule_filters
from rep.lager.logger import Logger

_EFFORT_PER_SLICE = 1000
"""Cells looked at, roughly, before the event loop gets a turn."""
_EFFORT_OF_RULES = 20
"""What a job with placement rules counts for, in cells looked at."""


class Auction:
    """Assigns jobs to cells, reserving room only in its own `Fleet`. `Commit` tells the cells."""

    def __init__(
        self, snapshot: Snapshot, jobs: list[Job], *, plugins: Registry, logger: Logger
    ) -> None:
        self.snapshot = snapshot
        self._jobs = in_auction_order(jobs)
        self._last = {job.demand: job for job in self._jobs}
        self.fleet = Fleet(snapshot, (each.guid for each in self._last if not each.is_task))
        self._ranking = Ranking(self.fleet, self._last)
        self._runner = PluginRunner(plugins, self.fleet, logger)
        self._failed: dict[Demand, Outcome] = {}
        self._effort = 0
        self.already_starting: list[Job] = []
        """The jobs that were skipped, because a cell is starting them already."""
        self.failures: list[Outcome] = []
        self.last_placed: list[Outcome] = []
        """The outcome of each placed task, and of each LRP's last instance."""

    async def run(self, preferences: Mapping[Key, Preference]) -> None:
        """Decides every job, in auction order."""
        jobs = self._jobs
        while jobs:
            for job in jobs:
                await self._decide(job, preferences.get(job.key) if preferences else None)
                if self._effort >= _EFFORT_PER_SLICE:
                    self._effort = 0
                    await asyncio.sleep(0)
            jobs = self._take_retries()

    def assignments(self) -> dict[str, list[Job]]:
        """Returns the jobs that each cell was given, by cell id."""
        by_cell: dict[str, list[Job]] = {}
        for job, cell in self.fleet.reserved_since(0):
            by_cell.setdefault(cell.cell_id, []).append(job)
        return by_cell

    async def _decide(self, job: Job, preference: Preference | None) -> None:
        """Places or fails one job, by the fast `Ranking` where that is enough."""
        fleet, demand = self.fleet, job.demand
        self._effort += 1
        if fleet.already_starting and job.key in fleet.already_starting:
            self.already_starting.append(job)
        elif fleet.cells and fleet.at_start_limit:
            self._fail(job, diego.START_LIMIT)
        elif preference or fleet.settings.plugins:
            await self._evaluate(job, preference)
        elif self.snapshot.rules and fleet.rules_for(demand).constrains:
            self._effort += _EFFORT_OF_RULES
            winners = (
                self._ranking.winner(demand, rule_filter)
                for rule_filter in rule_filters(fleet, demand)
            )
            if cell := next(filter(None, winners), None):
                self._place(job, cell, None)
            else:
                await self._evaluate(job, None)  # Only this can say why it failed.
        elif cell := self._ranking.winner(demand):
            self._place(job, cell, None)
        else:
            self._fail(job, self._ranking.error(demand))

    async def _evaluate(self, job: Job, preference: Preference | None) -> None:
        """Places or fails one job by checking every cell, with the plug-ins."""
        if earlier := self._failed.get(job.demand):
            # Cells only fill, so nothing but the arrival of other work can change the outcome.
            unchanged = earlier.position == self.fleet.reservations
            if unchanged or not self.fleet.rules_for(job.demand).needs_other_work:
                self.failures.append(replace(earlier, job=job))
                return
        self._effort += len(self.fleet.cells)
        evaluation = await self._runner.evaluate(job, preference)
        if evaluation.plugin_results != PluginResults():
            self.snapshot.plugin_results[job.key] = evaluation.plugin_results
        if cell := evaluation.winner():
            self._place(job, cell, evaluation)
            return
        self._fail(job, evaluation.error())
        if not evaluation.plugin_results.refusals:  # A plug-in may tell one instance from the next.
            self._failed[job.demand] = self.failures[-1]

    def _place(self, job: Job, cell: Candidate, evaluation: Evaluation | None) -> None:
        if self._last[job.demand] is job:
            outcome = Outcome.of(self.snapshot, job, self.fleet.reservations)
            outcome.cell_id = cell.cell_id
            outcome.terms = (
                evaluation.terms(cell) if evaluation else diego.terms(self.fleet, cell, job.demand)
            )
            self.last_placed.append(outcome)
            self._ranking.forget(job.demand)
        self.fleet.reserve(job, cell)

    def _fail(self, job: Job, error: str) -> None:
        outcome = Outcome.of(self.snapshot, job, self.fleet.reservations)
        outcome.error = error
        self.failures.append(outcome)

    def _take_retries(self) -> list[Job]:
        """Takes back the failed jobs that must join other work, which may have come since."""
        if not any(rules.needs_other_work for rules in self.snapshot.rules.values()):
            return []
        again, final = [], []
        for outcome in self.failures:
            later = outcome.position < self.fleet.reservations
            if later and self.fleet.rules_for(outcome.job.demand).needs_other_work:
                again.append(outcome.job)
            else:
                final.append(outcome)
        self.failures = final
        return again
