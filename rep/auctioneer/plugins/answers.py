"""Checks what a plug-in answered. Each function raises `PluginError`."""

import math
from collections.abc import Collection

import msgspec

from rep.auctioneer.plugins.worker import PluginError


def kept_cells(answer: object, cell_ids: Collection[str]) -> set[str]:
    """Reads the answer of `do_filter`: the cells that may take the work."""
    try:
        kept = msgspec.convert(answer, list[str])
    except msgspec.ValidationError:
        raise PluginError(f"do_filter must give a list of cell ids, not {answer!r:.100}") from None
    _check_known(kept, cell_ids)
    return set(kept)


def scaled_scores(answer: object, cell_ids: Collection[str]) -> dict[str, float]:
    """Reads the answer of `do_score`, and scales the scores to between 0 and 1.

    The least is taken off first, so that huge integers keep their differences.
    """
    scores: dict[str, int | float] = {}
    pairs = [list(pair) for pair in answer.items()] if isinstance(answer, dict) else answer
    for pair in pairs if isinstance(pairs, list) else [answer]:
        match pair:
            case [str(cell_id), int(score) | float(score)]:
                scores[cell_id] = score
            case _:
                raise PluginError(f"do_score must give (cell id, number) pairs, not {pair!r:.100}")
    _check_known(scores, cell_ids)
    for cell_id in cell_ids:
        if cell_id not in scores:
            raise PluginError(f"it gave no score for {cell_id}")
        if isinstance(score := scores[cell_id], float) and not math.isfinite(score):
            raise PluginError(f"its score for {cell_id} is {score}")
    least = min(scores.values())
    try:
        span = max(scores.values()) - least
        if span != math.inf:
            return {cell: (score - least) / span if span else 0 for cell, score in scores.items()}
    except OverflowError:
        pass
    raise PluginError("its scores are too far apart")


def proposed_move(answer: object, cell_ids: Collection[str]) -> tuple[str, list[str]] | None:
    """Reads the answer of `do_balance`: an instance and its target cells, or no move."""
    if not answer or answer == ["", []]:  # The second is oVirt's way to say nothing.
        return None
    try:
        work_id, targets = msgspec.convert(answer, tuple[str, list[str]])
    except msgspec.ValidationError:
        shape = "(instance id, cell ids) or None"
        raise PluginError(f"do_balance must give {shape}, not {answer!r:.100}") from None
    _check_known(targets, cell_ids)
    return work_id, targets


def _check_known(named: Collection[str], cell_ids: Collection[str]) -> None:
    for cell_id in named:
        if cell_id not in cell_ids:
            raise PluginError(f"it named the cell {cell_id!r:.100}, which it was not given")
