"""Filters and scores every cell for one job. Auctions, plans and explanations all use it."""

from collections.abc import Iterator
from functools import cached_property

from rep.auctioneer import diego
from rep.auctioneer.criteria import Criterion, diego_criteria, rule_criteria
from rep.auctioneer.fleet import Candidate, Fleet, PluginResults
from rep.auctioneer.jobs import Job
from rep.base.text import one_line

MAX_ERROR_BYTES = 1023  # The BBS cuts anything longer.
_HOLDERS_SHOWN = 3


class Evaluation:
    """Narrows the cells down for one job: `allowed`, `eligible`, `finalists`, and the `winner`.

    It calls no plug-in: `PluginRunner` does, and fills in `plugin_results` between the stages.
    """

    def __init__(self, fleet: Fleet, job: Job, plugin_results: PluginResults) -> None:
        self.fleet = fleet
        self.job = job
        self.plugin_results = plugin_results
        demand = job.demand
        self._rules = list(rule_criteria(fleet, demand, fleet.rules_for(demand)))
        self._compatible, self._mismatch = diego.compatible(fleet.cells, demand)
        self._fitting = [cell for cell in self._compatible if diego.fits(cell, demand)]
        self.allowed = self._fitting
        """The cells that pass Diego's checks and the hard rules. Plug-ins filter these."""
        for rule in self._rules:
            if rule.hard:
                self.allowed = list(filter(rule.holds, self.allowed))

    def eligible(self) -> list[Candidate]:
        """Returns the allowed cells that no plug-in refused."""
        cells = self.allowed
        for criterion in self._filters():
            cells = list(filter(criterion.holds, cells))
        return cells

    def finalists(self) -> list[Candidate]:
        """Narrows the eligible cells by preference, fewest soft rules broken, and emptiest zone."""
        cells = self.eligible()
        if preference := self.plugin_results.preference:
            cells = [cell for cell in cells if preference.prefers(cell.cell_id)] or cells
        if any(not rule.hard for rule in self._rules):
            cells = _least(cells, [self.soft_breaches(cell) for cell in cells])
        if not self.job.demand.is_task:
            cells = _least(cells, [self.in_zone(cell) for cell in cells])
        return cells

    def winner(self) -> Candidate | None:
        """Returns the finalist with the lowest score, unless too many containers are starting."""
        return (
            None
            if self.fleet.at_start_limit
            else min(self.finalists(), key=self.score, default=None)
        )

    def soft_breaches(self, cell: Candidate) -> int:
        return sum(1 for rule in self._rules if not rule.hard and not rule.holds(cell))

    def in_zone(self, cell: Candidate) -> int:
        """Counts the LRP's instances in the cell's zone."""
        return self.fleet.spreads[self.job.demand.guid].zones.get(cell.state.zone, 0)

    def terms(self, cell: Candidate) -> diego.Terms:
        """Returns the parts of the cell's score: Diego's, and one for each scoring plug-in."""
        scores = self.plugin_results.scores.items()
        added = ((f"plugin:{name}", each[cell.position]) for name, each in scores)
        return (*diego.terms(self.fleet, cell, self.job.demand), *added)

    def score(self, cell: Candidate) -> int:
        return sum(value for _, value in self.terms(cell))

    @cached_property
    def criteria(self) -> list[Criterion]:
        return [*diego_criteria(self.job.demand), *self._rules, *self._filters()]

    def error(self) -> str:
        """Says why there is no winner: in Diego's words, unless only our rules are in the way."""
        if self.fleet.cells and self.fleet.at_start_limit:
            return diego.START_LIMIT
        if not self._fitting:
            return self._mismatch or diego.shortage(self._compatible, self.job.demand)
        ours_first = [*self._rules, *self._filters(), *diego_criteria(self.job.demand)]
        counted = (self.count(each) for each in ours_first if each.hard)
        reasons = "; ".join(self.phrase(*each) for each in counted if each[1])
        return shortened(f"found no compatible cell: {reasons}")

    def count(self, criterion: Criterion) -> tuple[str, int]:
        """Returns a criterion's failure in words, and the number of cells that fail it."""
        failing = [cell for cell in self.fleet.cells if not criterion.holds(cell)]
        holders = list(dict.fromkeys(filter(None, map(criterion.holder, failing))))
        more = len(holders) - _HOLDERS_SHOWN
        named = ", ".join(holders[:_HOLDERS_SHOWN]) + (f" and {more} more" if more > 0 else "")
        return f"{criterion.failure} {named}".rstrip(), len(failing)

    def rejection_reason(self, cell: Candidate) -> str:
        """Puts into words every hard check that the cell fails. Empty if there is none."""
        failed = (each for each in self.criteria if each.hard and not each.holds(cell))
        return "; ".join(f"{each.failure} {each.holder(cell)}".rstrip() for each in failed)

    def phrase(self, reason: str, cells: int) -> str:
        return f"{reason} ({cells} of {len(self.fleet.cells)} cells)"

    def _filters(self) -> Iterator[Criterion]:
        for name, refused in self.plugin_results.refusals.items():
            yield self._filter(name, refused)

    def _filter(self, name: str, refused: int) -> Criterion:
        """Turns a filter plug-in's answer into a criterion. `refused` is a bit mask of cells."""
        errors = (
            each.error
            for each in self.plugin_results.failures
            if each.name == name and each.blocking
        )
        error = next(errors, "")
        asked = {cell.position for cell in self.allowed}

        def holds(cell: Candidate) -> bool:
            return not refused >> cell.position & 1

        def found(cell: Candidate) -> str:
            if cell.position not in asked:
                return "not asked"
            return error or ("kept" if holds(cell) else "refused")

        remedy = f"change the args of the plug-in {name}, stop using it, or add a cell it accepts"
        if error:
            remedy = f'mend the plug-in {name}, or set its on_error to "skip"'
        return Criterion(
            name=f"plugin:{name}",
            wanted="kept",
            holds=holds,
            found=found,
            failure=f"plug-in {name} failed: {error}" if error else f"refused by plug-in {name}",
            remedy=lambda *_: remedy,
        )


def shortened(error: str) -> str:
    """Makes an error one line of at most `MAX_ERROR_BYTES`."""
    encoded = one_line(error).encode()
    if len(encoded) > MAX_ERROR_BYTES:
        encoded = encoded[: MAX_ERROR_BYTES - 3] + b"..."
    return encoded.decode(errors="ignore")


def _least(cells: list[Candidate], counts: list[int]) -> list[Candidate]:
    least = min(counts, default=0)
    return [cell for cell, count in zip(cells, counts, strict=True) if count == least]
