"""Why work was placed where it was, or why not; and the plug-ins that have a say."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct


class CheckResult(Struct, frozen=True, kw_only=True):
    """The result of one check on one cell."""

    name: str
    """The check, such as `memory`, `host_port` or `host_label_soft_ne`."""
    passed: bool
    hard: bool = True
    wanted: str = ""
    found: str = ""
    holder: str = ""
    """The work in the way, as in `proxy/0 on cell-0`."""


class ScoreTerm(Struct, frozen=True):
    name: str
    value: float


def format_score(value: float) -> str:
    """Writes a score to four decimals: beside a locality of 1000, the last digits decide."""
    return f"{value:.4f}".rstrip("0").rstrip(".")


def format_terms(terms: Iterable[ScoreTerm]) -> str:
    return " + ".join(f"{term.name} {format_score(term.value)}" for term in terms if term.value)


class RankedCell(Struct, frozen=True, kw_only=True):
    """How one cell fared in an auction."""

    cell_id: str
    zone: str = ""
    verdict: Literal["chosen", "eligible", "rejected", "excluded"]
    """An excluded cell took no part: it is evacuating, or did not answer."""
    reason: str = ""
    """Why it was not chosen."""
    checks: tuple[CheckResult, ...] = ()
    score: float | None = None
    """The lowest score wins. Only cells that reached the last step have one."""
    terms: tuple[ScoreTerm, ...] = ()


class ReasonCount(Struct, frozen=True, kw_only=True):
    """A check that failed, and on how many cells."""

    reason: str
    hard: bool
    cells: int


class PluginFailure(Struct, frozen=True, kw_only=True):
    name: str
    method: Literal["filter", "score"]
    error: str
    blocking: bool
    """Whether the failure kept the work from being placed."""


class Explanation(Struct, frozen=True, kw_only=True):
    """Why one task or instance was placed where it was, or was not placed.

    For a whole LRP, it is about the first instance that is unplaced, or else the last one placed.
    """

    guid: str
    index: int | None = None
    """The instance's index, or `None` for a task."""
    placed: bool
    cell_id: str = ""
    placement_error: str = ""
    summary: tuple[str, ...] = ()
    """The explanation in at most five lines. Like all text here, it may quote users' own."""
    remedy: str = ""
    nearest_miss: str = ""
    """The id of the cell that came nearest to taking unplaced work."""
    unplaced: int = 0
    """How many of the LRP's instances have no cell."""
    instances: dict[str, int] = {}
    """How many of the LRP's instances each cell has, or in a plan would have."""
    request_id: str = ""
    decided_at: int = 0
    first_failed_at: int = 0
    attempts: int = 0
    score: float | None = None
    terms: tuple[ScoreTerm, ...] = ()
    reasons: tuple[ReasonCount, ...] = ()
    plugin_failures: tuple[PluginFailure, ...] = ()
    cells: tuple[RankedCell, ...] = ()
    """Every cell's result, best first. Empty once the auction's snapshot has been dropped."""


class PluginInfo(Struct, frozen=True, kw_only=True):
    """A plug-in that was found in the plug-in directory."""

    name: str
    """The name of its class. Empty for a file that could not be loaded."""
    file: str
    description: str = ""
    methods: tuple[str, ...] = ()
    """Which it has of `filter`, `score` and `balance`."""
    parameters: dict[str, str] = {}
    """The arguments that it takes, each with the pattern that its value must match."""
    in_use: bool = False
    error: str = ""
