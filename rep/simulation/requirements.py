"""The conditions of `rep simulate --require`, such as `unplaced=0` or `downtime<=30s`."""

import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Self

from rep.base.errors import did_you_mean
from rep.config.files import ConfigError
from rep.model.duration import parse_duration
from rep.simulation.report import Outcome, Run, Waits, never_ran, seconds

_Unit = Literal["number", "duration", "share"]

_EXAMPLES = {"number": "0 or 2.5", "duration": "0, 30s or 1m30s", "share": "0.1 or 10%"}
_FORM = re.compile(r"\s*([\w-]+)\s*(<=|>=|==|!=|=|<|>)\s*(\S+)\s*")
_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]+)?")
_COMPARISONS = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Figure(NamedTuple):
    """One number of a run's report."""

    unit: _Unit
    read: Callable[[Run], float]


def _wait(kind: str, percentile: int | None, run: Run) -> float:
    waits: Waits = getattr(run.waiting, kind)
    return waits.percentiles_s[percentile] if percentile and waits.count else waits.mean_s


def _families() -> Iterator[tuple[str, Figure]]:
    for kind in ("instance_placed", "instance_running", "task_placed"):
        for name, percentile in (("mean", None), ("median", 50), ("p99", 99), ("longest", 100)):
            yield f"{kind}_{name}", Figure("duration", partial(_wait, kind, percentile))
    for gap in ("cell_memory_gap", "zone_memory_gap", "app_zone_gap"):
        unit: _Unit = "number" if gap == "app_zone_gap" else "share"
        for name in ("mean", "worst"):
            yield f"{gap}_{name}", Figure(unit, operator.attrgetter(f"balance.{gap}.{name}"))


FIGURES = {
    "unplaced": Figure("number", lambda run: run.placement_failures.unplaced_at_end),
    "placement_failures": Figure("number", lambda run: run.placement_failures.count),
    "most_unplaced": Figure("number", lambda run: max(run.timeline.unplaced)),
    "most_missing": Figure("number", lambda run: max(run.timeline.missing)),
    "cells_in_use": Figure("number", lambda run: run.balance.cells_in_use),
    "apps_never_ran": Figure("number", lambda run: sum(map(never_ran, run.apps))),
    "apps_down": Figure("number", lambda run: sum(1 for app in run.apps if app.outages)),
    "downtime": Figure("duration", lambda run: sum(app.downtime_s for app in run.apps)),
    "longest_outage": Figure(
        "duration", lambda run: max((app.longest_outage_s for app in run.apps), default=0)
    ),
    "degraded": Figure("duration", lambda run: sum(app.degraded_s for app in run.apps)),
    "crashes": Figure("number", lambda run: sum(app.crashes for app in run.apps)),
    "tasks_succeeded": Figure("number", lambda run: sum(each.succeeded for each in run.tasks)),
    "tasks_failed": Figure("number", lambda run: sum(each.failed for each in run.tasks)),
    "tasks_unfinished": Figure(
        "number", lambda run: sum(each.arrived - each.succeeded - each.failed for each in run.tasks)
    ),
    **dict(_families()),
}


@dataclass(frozen=True, slots=True)
class Requirement:
    """A figure, and the bound that it must keep in every run."""

    text: str
    name: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ConfigError`."""
        problem = f'--require "{text[:100]}"'
        if not (match := _FORM.fullmatch(text)):
            raise ConfigError(
                f"{problem}: must be a figure, a comparison and a value, in quotes, "
                "such as 'unplaced=0' or 'downtime<=30s'"
            )
        name, comparison, value = match[1].lower().replace("-", "_"), match[2], match[3]
        if name not in FIGURES:
            hint = did_you_mean(name, FIGURES) or f"; there are {', '.join(FIGURES)}"
            raise ConfigError(f"{problem}: there is no such figure{hint}")
        unit = FIGURES[name].unit
        try:
            return cls(f"{name}{comparison}{value}", name, comparison, _bound(value, unit))
        except ValueError:
            raise ConfigError(f"{problem}: needs a {unit}, such as {_EXAMPLES[unit]}") from None

    def check(self, run: Run) -> Outcome:
        found = round(FIGURES[self.name].read(run), 6)
        met = _COMPARISONS[self.comparison](found, self.bound)
        return Outcome(requirement=self.text, figure=self.name, found=found, met=met)


def found_text(outcome: Outcome) -> str:
    """The figure that an outcome found, in its unit."""
    match FIGURES[outcome.figure].unit:
        case "duration":
            return seconds(outcome.found)
        case "share":
            return f"{outcome.found:.2%}"
    return f"{outcome.found:,.10g}"


def _bound(text: str, unit: _Unit) -> float:
    if unit == "duration":
        return parse_duration(text)
    digits = text.removesuffix("%") if unit == "share" else text
    if not _NUMBER.fullmatch(digits):
        raise ValueError(text)
    bound = float(text) if digits == text else round(float(digits) / 100, 6)
    if unit == "share" and bound > 1:  # A forgotten % would make a bound that always holds.
        raise ValueError(text)
    return bound
