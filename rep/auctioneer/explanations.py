"""Turns a decision into an `Explanation`."""

from collections.abc import Iterator

from msgspec.structs import replace

from rep.auctioneer import diego
from rep.auctioneer.criteria import Criterion
from rep.auctioneer.evaluation import Evaluation, shortened
from rep.auctioneer.fleet import Candidate
from rep.auctioneer.history import Outcome
from rep.auctioneer.jobs import TASK
from rep.auctioneer.room import Shortage
from rep.model.explanation import (
    Explanation,
    RankedCell,
    ReasonCount,
    ScoreTerm,
    format_score,
    format_terms,
)

_ORDER = ("chosen", "eligible", "rejected", "excluded")
_MAX_LINES = 5


def explanation(
    outcome: Outcome,
    evaluation: Evaluation | None,
    shortage: Shortage | None,
    *,
    unplaced: int,
    planned: bool = False,
) -> Explanation:
    """Explains an outcome. Without its evaluation there is nothing about the other cells.

    Only unplaced work has a `shortage`, and gets a remedy.
    """
    job, placed = outcome.job, not outcome.error
    bare = Explanation(
        guid=job.demand.guid,
        index=None if job.index == TASK else job.index,
        placed=placed,
        cell_id=outcome.cell_id if placed else "",
        placement_error=outcome.error,
        unplaced=unplaced,
        request_id=outcome.request_id,
        decided_at=outcome.decided_at,
        first_failed_at=outcome.first_failed_at,
        attempts=0 if planned else outcome.attempts,
        score=_score(outcome.terms) if placed else None,
        terms=_terms(outcome.terms) if placed else (),
    )
    found = _with_cells(bare, outcome, evaluation) if evaluation else bare
    if evaluation and shortage:
        nearest, remedy = _remedy(outcome, evaluation, shortage)
        found = replace(found, nearest_miss=nearest, remedy=remedy)
    lines = (_placed_lines if placed else _unplaced_lines)(found, outcome, evaluation, planned)
    return replace(found, summary=tuple(map(shortened, lines))[:_MAX_LINES])


def _with_cells(bare: Explanation, outcome: Outcome, evaluation: Evaluation) -> Explanation:
    """Adds each cell's result, and the counts of reasons."""
    fleet, criteria = evaluation.fleet, evaluation.criteria
    finalists = evaluation.finalists()
    positions = {cell.position for cell in finalists}

    def describe(cell: Candidate) -> RankedCell:
        checks = tuple(each.check(cell) for each in criteria)
        found = RankedCell(
            cell_id=cell.cell_id, zone=cell.state.zone, verdict="eligible", checks=checks
        )
        if reason := evaluation.rejection_reason(cell):
            return replace(found, verdict="rejected", reason=reason)
        if fleet.at_start_limit:
            return replace(found, reason=outcome.error)
        if cell.position not in positions:
            return replace(found, reason=_passed_over(evaluation, cell, finalists[0]))
        terms = evaluation.terms(cell)
        found = replace(found, score=_score(terms), terms=_terms(terms))
        if cell.cell_id == outcome.cell_id:
            return replace(found, verdict="chosen", reason=outcome.error)
        tied = found.score == _score(outcome.terms)
        return replace(found, reason="an equal score, and a later id" if tied else "a higher score")

    cell_states = fleet.snapshot.cell_states
    cells = [describe(cell) for cell in fleet.cells]
    for cell_id, why in cell_states.excluded.items():
        zone = cell_states.by_id[cell_id].zone if cell_id in cell_states.by_id else ""
        cells.append(RankedCell(cell_id=cell_id, zone=zone, verdict="excluded", reason=why))
    cells.sort(key=_best_first)
    counted = [(each, *evaluation.count(each)) for each in criteria]
    reasons = [ReasonCount(reason=text, hard=c.hard, cells=n) for c, text, n in counted if n]
    return replace(
        bare,
        cells=tuple(cells),
        reasons=tuple(sorted(reasons, key=lambda each: (not each.hard, -each.cells))),
        plugin_failures=tuple(evaluation.plugin_results.failures),
    )


def _remedy(outcome: Outcome, evaluation: Evaluation, shortage: Shortage) -> tuple[str, str]:
    """Returns the id of the cell that came nearest to taking the work, and what to change."""
    fleet, criteria = evaluation.fleet, evaluation.criteria
    if outcome.cell_id:
        return outcome.cell_id, f"see the log of {outcome.cell_id} for why it refused"
    if not fleet.cells:
        return "", "add a cell, or bring back one that is evacuating or unreachable"
    if fleet.at_start_limit:
        key = "placement.starting_container_count_maximum"
        return "", f"wait for other work to start, or raise {key}"
    demand = outcome.job.demand

    def broken(cell: Candidate) -> list[Criterion]:
        """The checks that the cell fails, but for those of room."""
        return [each for each in _failed(criteria, cell) if each.remedy]

    def distance(cell: Candidate) -> tuple[int, int, int]:
        failed = _failed(criteria, cell)
        # Room can be made on a cell, but its configuration seldom changes.
        inherent = sum(1 for each in failed if each.inherent)
        lacking_mb = max(0, demand.memory_mb - cell.memory_mb)
        return len(failed), inherent, lacking_mb + max(0, demand.disk_mb - cell.disk_mb)

    # If room is all that some cells lack, the work's rules need not change.
    willing = [cell for cell in fleet.cells if not broken(cell)]
    nearest = min(willing or fleet.cells, key=distance)
    remedies = [
        each.remedy(nearest, shortage)
        if each.remedy
        else shortage.remedy([cell.cell_id for cell in willing or [nearest]], nearest)
        for each in _failed(criteria, nearest)
    ]
    return nearest.cell_id, "; and ".join(dict.fromkeys(remedies))


def _placed_lines(
    found: Explanation, outcome: Outcome, evaluation: Evaluation | None, planned: bool
) -> Iterator[str]:
    yield f"{outcome.job.name} {'would be' if planned else 'was'} placed on {found.cell_id}."
    score = format_score(found.score or 0)
    yield f"Score {score} (the lowest wins): {format_terms(found.terms) or 0}."
    if len(found.cells) > 1:
        yield _runner_up(found.cells[1], found.score or 0)
    checks = found.cells[0].checks if found.cells else ()
    if broken := [check.wanted for check in checks if not check.passed]:
        yield f"Soft rules not met there: {', '.join(broken)}."
    if skipped := found.plugin_failures:
        yield "Skipped: " + "; ".join(f"plug-in {each.name}: {each.error}" for each in skipped)


def _runner_up(cell: RankedCell, best: float) -> str:
    if cell.verdict != "eligible":
        return f"No other cell could take it; {cell.cell_id}: {cell.reason}."
    if cell.score is None:
        return f"Next best: {cell.cell_id}: {cell.reason}."
    score = format_score(cell.score)
    if cell.score > best and score == format_score(best):
        score = f"by {cell.score - best:.1g}"
    return f"Next best: {cell.cell_id}, with {cell.reason} ({score})."


def _unplaced_lines(
    found: Explanation, outcome: Outcome, evaluation: Evaluation | None, planned: bool
) -> Iterator[str]:
    others = f", nor are {found.unplaced - 1} more" if found.unplaced > 1 else ""
    tries = "1 attempt" if found.attempts == 1 else f"{found.attempts} attempts"
    state = "would not be placed" if planned else f"is not placed after {tries}{others}"
    yield f"{outcome.job.name} {state}."
    if evaluation is None:
        yield f"Cause: {found.placement_error}."
        return
    causes = [evaluation.phrase(each.reason, each.cells) for each in found.reasons if each.hard]
    if outcome.cell_id or evaluation.fleet.at_start_limit or not causes:
        causes = [found.placement_error]
    if excluded := [f"{c.cell_id} ({c.reason})" for c in found.cells if c.verdict == "excluded"]:
        more = f" and {len(excluded) - 2} more" if len(excluded) > 2 else ""
        causes.append(f"left out: {', '.join(excluded[:2])}{more}")
    yield f"Cause: {'; '.join(causes)}."
    soft = (each for each in evaluation.criteria if not each.hard)
    if unmet := [each.wanted for each in soft if evaluation.count(each)[1]]:
        verb = "is" if len(unmet) == 1 else "are"
        yield f"Not the cause: {', '.join(unmet)} {verb} unmet, but a soft rule never blocks."
    for cell in found.cells:
        if cell.cell_id == found.nearest_miss and cell.verdict == "rejected":
            failed = [check for check in cell.checks if check.hard and not check.passed]
            gaps = "; ".join(f"{c.name} (wanted {c.wanted}, found {c.found})" for c in failed)
            fails = "fails only" if len(failed) == 1 else "fails"
            yield f"Nearest miss: {cell.cell_id}, which {fails} {gaps}."
    yield f"To fix: {found.remedy}."


def _passed_over(evaluation: Evaluation, cell: Candidate, finalist: Candidate) -> str:
    """Says why an eligible cell was not a finalist."""
    preference = evaluation.plugin_results.preference
    if preference and preference.prefers(finalist.cell_id) and not preference.prefers(cell.cell_id):
        return preference.reason
    if evaluation.soft_breaches(cell) > evaluation.soft_breaches(finalist):
        return "breaks more soft rules"
    return f"its zone has more instances ({evaluation.in_zone(cell)})"


def _failed(criteria: list[Criterion], cell: Candidate) -> list[Criterion]:
    return [each for each in criteria if each.hard and not each.holds(cell)]


def _best_first(cell: RankedCell) -> tuple[int, bool, float, int]:
    failed = sum(check.hard and not check.passed for check in cell.checks)
    return _ORDER.index(cell.verdict), cell.score is None, cell.score or 0, failed


def _score(terms: diego.Terms) -> float:
    return sum(value for _, value in terms) / diego.UNIT


def _terms(terms: diego.Terms) -> tuple[ScoreTerm, ...]:
    return tuple(ScoreTerm(name, value / diego.UNIT) for name, value in terms)
