"""A report as one HTML page, with no script and no need of a network."""

from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from string import Template

from rep.simulation.plots import Series, Ticks, escape, heat_map, lines, time_ticks
from rep.simulation.report import Report, Run
from rep.simulation.tables import Row, Table, headline, tables

_LISTED = 25
_TINTS = 6
_RANKS: Ticks = [(p / 100, f"p{p}") for p in (0, 25, 50, 75, 90, 100)]


def page(report: Report) -> str:
    names = [run.placement for run in report.runs]
    plots = _Plots(report)
    beside = {
        "Placement failures": plots.unplaced,
        "Waiting times": plots.waiting,
        "Balance": plots.gaps,
        "Downtime": plots.missing,
    }
    sections = []
    for table in tables(report.runs, limit=_LISTED):
        figures = "".join(beside[table.title]()) if table.title in beside else ""
        sections.append(
            f"<h2>{table.title}</h2><section>{_table(table, names)}"
            f"{figures and f'<div>{figures}</div>'}</section>\n"
        )
        if table.title == "Balance":
            sections.append(f"<section>{''.join([*plots.cells(), *plots.zones()])}</section>\n")
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return Template(template).substitute(
        title=escape(report.scenario),
        description=escape(report.description),
        headline=headline(report),
        sections="".join(sections),
    )


def _table(table: Table, names: list[str]) -> str:
    def row(each: Row, kind: str) -> str:
        values = "".join(
            f"<td{' class=best' if i == each.best else ''}>{value}</td>"
            for i, value in enumerate(each.values)
        )
        return f'<tr class="{kind}"><th scope="row">{escape(each.label)}</th>{values}</tr>'

    head = "".join(f'<th><span class="t{i}">{escape(n)}</span></th>' for i, n in enumerate(names))
    rows = [row(each, "") for each in table.rows] + [row(each, "why") for each in table.details]
    if len(names) > 1:
        rows.insert(0, f"<tr><td></td>{head}</tr>")
    return f'<div class="card"><table>{"".join(rows)}</table><small>{table.note}</small></div>'


class _Plots:
    """Draws the plots of one report."""

    def __init__(self, report: Report) -> None:
        self._runs = report.runs
        self._duration_s = report.duration_s
        self._times = time_ticks(report.duration_s)

    def unplaced(self) -> Iterator[str]:
        if any(run.placement_failures.count for run in self._runs):
            yield self._counts("Work that is unplaced", lambda run: run.timeline.unplaced)

    def missing(self) -> Iterator[str]:
        yield self._counts("Desired instances not serving", lambda run: run.timeline.missing)

    def waiting(self) -> Iterator[str]:
        for title, series in (
            (
                "Instance, until it runs",
                self._each(lambda r: r.waiting.instance_running.percentiles_s),
            ),
            ("Task, for a cell", self._each(lambda r: r.waiting.task_placed.percentiles_s)),
        ):
            if any(any(each.values) for each in series):
                yield lines(title, series, x=_RANKS, show="{:,g} s".format, least_step=0.001)

    def gaps(self) -> Iterator[str]:
        series = self._each(lambda run: run.timeline.cell_memory_gap)
        yield self._shares("Memory gap between cells", series)

    def cells(self) -> Iterator[str]:
        for i, run in enumerate(self._runs):
            title = self._titled("Memory by cell", run)
            yield heat_map(
                title, run.balance.cells, run.faults, duration_s=self._duration_s, tint=i
            )

    def zones(self) -> Iterator[str]:
        for run in self._runs:
            zones = list(run.balance.zones.items())
            series = [Series(*zone, _TINTS - 1 - i) for i, zone in enumerate(zones[:_TINTS])]
            cut = f" ({_TINTS} of {len(zones):,})" if len(zones) > _TINTS else ""
            yield self._shares(self._titled(f"Memory by zone{cut}", run), series)

    def _titled(self, title: str, run: Run) -> str:
        return f"{title}: {run.placement}" if len(self._runs) > 1 else title

    def _each(self, values: Callable[[Run], Sequence[float]]) -> list[Series]:
        return [Series(run.placement, values(run), i) for i, run in enumerate(self._runs)]

    def _counts(self, title: str, values: Callable[[Run], Sequence[float]]) -> str:
        return lines(title, self._each(values), x=self._times, show="{:,.0f}".format, least_step=1)

    def _shares(self, title: str, series: list[Series]) -> str:
        return lines(title, series, x=self._times, show="{:.0%}".format, least_step=0.01)
