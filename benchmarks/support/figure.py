"""A figure beside its baseline, and the row that prints them."""

from dataclasses import dataclass

HEADER = "| Work | Ours | Baseline | Ratio | Target |\n|---|--:|---|--:|---|"


@dataclass(frozen=True)
class Figure:
    """A target bounds `ours / theirs`; for a figure with no baseline, it bounds `ours`."""

    work: str
    ours: float
    unit: str
    baseline: str = ""
    theirs: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        judged = self.ours if self.theirs is None else self.ours / self.theirs
        too_low = self.at_least is not None and judged < self.at_least
        too_high = self.at_most is not None and judged > self.at_most
        return not (too_low or too_high)

    def row(self) -> str:
        baseline = ratio = ""
        if self.theirs is not None:
            baseline = f"{self.baseline}: {self._amount(self.theirs)}"
            ratio = f"{self.ours / self.theirs:.2f}"
        cells = (self.work, self._amount(self.ours), baseline, ratio, self._target())
        return f"| {' | '.join(cells)} |"

    def _target(self) -> str:
        bounds = [
            f"{sign} {self._amount(bound) if self.theirs is None else format(bound, 'g')}"
            for sign, bound in (("≥", self.at_least), ("≤", self.at_most))
            if bound is not None
        ]
        return ", ".join([*bounds, "met" if self.met else "**missed**"]) if bounds else ""

    def _amount(self, value: float) -> str:
        number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        return f"{number}{'' if self.unit.startswith('/') else ' '}{self.unit}".strip()


class UnavailableError(Exception):
    """The benchmark needs something that this machine lacks. The message says what."""
