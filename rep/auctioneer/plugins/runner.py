"""Calls the plug-ins that are in use."""

from collections.abc import Callable, Collection
from typing import TypeVar

from rep.auctioneer.diego import UNIT
from rep.auctioneer.evaluation import Evaluation
from rep.auctioneer.fleet import Candidate, Fleet, PluginResults, Preference
from rep.auctioneer.jobs import Job
from rep.auctioneer.plugins import answers
from rep.auctioneer.plugins.registry import Registry
from rep.auctioneer.plugins.sync import job_row
from rep.auctioneer.plugins.worker import LOAD_TIMEOUT_S, PluginError
from rep.lager.logger import Logger
from rep.model.explanation import PluginFailure
from rep.model.placement_settings import PluginCall, PluginSettings

T = TypeVar("T")


class PluginRunner:
    """Calls the plug-ins for one auction. A method that fails is not called again in it."""

    def __init__(self, registry: Registry, fleet: Fleet, logger: Logger) -> None:
        self._registry = registry
        self._fleet = fleet
        self._logger = logger
        self._token = object()  # Not `self`, which would keep the snapshot alive in a worker.
        self._failed: dict[tuple[str, str], str] = {}

    async def evaluate(self, job: Job, preference: Preference | None = None) -> Evaluation:
        """Evaluates a job on every cell, with the filter and score plug-ins that are in use."""
        evaluation = Evaluation(
            self._fleet, job, plugin_results := PluginResults(preference=preference)
        )
        if self._fleet.at_start_limit:
            return evaluation
        for use in self._offering("filter") if evaluation.allowed else ():
            await self._filter(use, job, evaluation.allowed, plugin_results)
        if (scorers := self._offering("score")) and (finalists := evaluation.finalists()):
            for use in scorers:
                await self._score(use, job, finalists, plugin_results)
        return evaluation

    async def balance(self, use: PluginCall) -> tuple[str, list[str]] | None:
        """Asks for an instance to move, and its target cells. Raises `PluginError`."""
        return await self._call(use, "balance", None, self._fleet.cells, answers.proposed_move)

    def _offering(self, method: str) -> list[PluginSettings]:
        in_use = self._registry.in_use
        return [u for u in self._fleet.settings.plugins if method in in_use[u.name].info.methods]

    async def _filter(
        self, use: PluginSettings, job: Job, cells: list[Candidate], plugin_results: PluginResults
    ) -> None:
        try:
            kept = await self._call(use, "filter", job, cells, answers.kept_cells)
        except PluginError as error:
            blocking = use.on_error == "block"
            plugin_results.failures.append(
                PluginFailure(name=use.name, method="filter", error=str(error), blocking=blocking)
            )
            if not blocking:
                return
            kept = set()
        plugin_results.refusals[use.name] = sum(
            1 << c.position for c in cells if c.cell_id not in kept
        )

    async def _score(
        self, use: PluginSettings, job: Job, cells: list[Candidate], plugin_results: PluginResults
    ) -> None:
        try:
            scaled = await self._call(use, "score", job, cells, answers.scaled_scores)
        except PluginError as error:
            plugin_results.failures.append(
                PluginFailure(name=use.name, method="score", error=str(error), blocking=False)
            )
            return
        weight = use.weight * UNIT
        plugin_results.scores[use.name] = {
            c.position: round(scaled[c.cell_id] * weight) for c in cells
        }

    async def _call(
        self,
        use: PluginCall,
        method: str,
        job: Job | None,
        cells: list[Candidate],
        check: Callable[[object, Collection[str]], T],
    ) -> T:
        """Brings the worker up to date, calls one method, and has `check` read its answer."""
        if (use.name, method) in self._failed:
            raise PluginError(self._failed[use.name, method])
        fleet = self._fleet
        logger = self._logger.session("plugin", {"plugin": use.name, "method": method})
        cell_ids = dict.fromkeys(cell.cell_id for cell in cells)
        async with self._registry.worker_of(use.name) as worker:
            try:
                if not worker.running:
                    await worker.start(logger)
                if (rows := await worker.sync.cells(fleet, self._token)) is not None:
                    await worker.call({"cells": rows}, LOAD_TIMEOUT_S, logger)
                request = {
                    "name": use.name,
                    "method": method,
                    "request_id": fleet.snapshot.request_id,
                    "reserved": worker.sync.reservations(fleet),
                    "work": job and job_row(fleet, job),
                    "arguments": [list(cell_ids), *([job.name] if job else []), use.text_args],
                }
                return check(await worker.call(request, use.timeout, logger), cell_ids)
            except PluginError as error:
                worker.stop()
                self._failed[use.name, method] = str(error)
                logger.error("failed", error)
                raise
