"""Why work was placed where it was, or why not; and the plug-ins that have a say."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct


class CheckResult(Struct, frozen=True, kw_only=True):
    name: str
    """Such as `memory`, `host_port` or `host_label_soft_ne`."""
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
    """To a fixed place: beside a locality of 1000, the last digits are those that decide."""
    return f"{value:.4f}".rstrip("0").rstrip(".")


def format_terms(terms: Iterable[ScoreTerm]) -> str:
    return " + ".join(f"{term.name} {format_score(term.value)}" for term in terms if term.value)


class CellVerdict(Struct, frozen=True, kw_only=True):
    cell_id: str
    zone: str = ""
    verdict: Literal["chosen", "eligible", "rejected", "excluded"]
    """An excluded cell took no part: it is evacuating, or did not answer."""
    reason: str = ""
    """Why it was not chosen."""
    checks: tuple[CheckResult, ...] = ()
    score: float | None = None
    """The lowest wins. Only cells that reached the last step have one."""
    terms: tuple[ScoreTerm, ...] = ()


class ReasonCount(Struct, frozen=True, kw_only=True):
    reason: str
    hard: bool
    cells: int


class PluginFailure(Struct, frozen=True, kw_only=True):
    name: str
    method: Literal["filter", "score"]
    error: str
    blocking: bool


class Explanation(Struct, frozen=True, kw_only=True):
    """About one task or instance. Of an LRP: the first that is unplaced, else the last placed."""

    guid: str
    index: int | None = None
    """`None` for a task."""
    placed: bool
    cell_id: str = ""
    placement_error: str = ""
    summary: tuple[str, ...] = ()
    """At most five lines. Like all text here, they may quote users' own."""
    remedy: str = ""
    nearest_miss: str = ""
    """A cell id."""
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
    cells: tuple[CellVerdict, ...] = ()
    """Best first. Empty once the auction's snapshot has been dropped."""


class PluginInfo(Struct, frozen=True, kw_only=True):
    name: str
    """Empty for a file that could not be loaded."""
    file: str
    description: str = ""
    methods: tuple[str, ...] = ()
    """Of `filter`, `score` and `balance`."""
    parameters: dict[str, str] = {}
    """The pattern that each one's value must match."""
    in_use: bool = False
    error: str = ""
