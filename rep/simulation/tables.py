"""The tables that the terminal and the page share, with one column for each run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rep.base.text import count
from rep.simulation.report import App, Gap, Report, Run, Waits, never_ran, seconds
from rep.simulation.requirements import found_text

_CLEAR_LEAD = 0.9


@dataclass(frozen=True, slots=True)
class Row:
    label: str
    values: list[str]
    best: int | None = None
    """The column with the lowest figure, if it is clearly so."""


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    rows: list[Row]
    note: str = ""
    details: list[Row] = field(default_factory=list)
    """Rows with long labels, which are shown after the others."""


def headline(report: Report) -> str:
    run = report.runs[0]
    return ", ".join(
        [
            f"{seconds(report.duration_s)} of {count(len(run.balance.cells), 'cell')}"
            f" in {count(len(run.balance.zones), 'zone')}",
            count(len(run.apps), "app"),
            count(sum(group.arrived for group in run.tasks), "task"),
            count(len(run.faults), "fault"),
            f"seed {report.seed}",
        ]
    )


def tables(runs: list[Run], *, limit: int) -> Iterator[Table]:
    """Yields the report's tables. A list of reasons or apps shows only its worst `limit`."""
    yield _placement(runs, limit)
    yield _waiting(runs)
    yield _balance(runs)
    if any(run.apps for run in runs):
        yield _downtime(runs)
        yield _apps(runs, limit)
    if any(run.tasks for run in runs):
        yield _tasks(runs, limit)
    if runs[0].requirements:
        yield _requirements(runs)


def _row(label: str, figures: list[float], show: Callable[[float], str] = "{:,.0f}".format) -> Row:
    values = [show(figure) for figure in figures]
    lowest, *others = sorted(figures)
    clear = others and lowest < _CLEAR_LEAD * others[0] and show(lowest) != show(others[0])
    return Row(label, values, figures.index(lowest) if clear else None)


def _reasons(counts: list[dict[str, int]], limit: int) -> tuple[list[Row], str]:
    labels = list(dict.fromkeys(label for each in counts for label in each))
    labels.sort(key=lambda label: -max(each.get(label, 0) for each in counts))
    rows = [Row(label, [f"{each.get(label, 0):,}" for each in counts]) for label in labels[:limit]]
    return rows, _left_out(len(labels) - limit, "more reason")


def _left_out(number: int, noun: str) -> str:
    return f"{count(number, noun)} in the JSON." if number > 0 else ""


def _placement(runs: list[Run], limit: int) -> Table:
    found = [run.placement_failures for run in runs]
    counts = [{f"{r.name}: {r.reason}": r.count for r in each.reasons} for each in found]
    details, note = _reasons(counts, limit)
    rows = [
        _row("Unplaced at the end", [each.unplaced_at_end for each in found]),
        _row("Instances and tasks that lost an auction", [each.count for each in found]),
    ]
    return Table("Placement failures", rows, note, details)


def _waiting(runs: list[Run]) -> Table:
    rows = []
    for label, name in (
        ("Instance, for a cell", "instance_placed"),
        ("Instance, until it runs", "instance_running"),
        ("Task, for a cell", "task_placed"),
    ):
        waits: list[Waits] = [getattr(run.waiting, name) for run in runs]
        if all(each.count for each in waits):
            rows += [
                _row(f"{label}: {rank}", [each.percentiles_s[p] for each in waits], seconds)
                for rank, p in (("median", 50), ("p99", 99), ("longest", 100))
            ]
    return Table("Waiting times", rows)


def _balance(runs: list[Run]) -> Table:
    rows = []
    for label, name, show in (
        ("Memory gap between cells", "cell_memory_gap", "{:.1%}".format),
        ("Memory gap between zones", "zone_memory_gap", "{:.1%}".format),
        ("An app's gap between zones", "app_zone_gap", "{:.2f}".format),
    ):
        gaps: list[Gap] = [getattr(run.balance, name) for run in runs]
        rows.append(_row(f"{label}: mean", [gap.mean for gap in gaps], show))
        rows.append(_row(f"{label}: worst", [gap.worst for gap in gaps], show))
    rows.append(Row("Cells in use: mean", [f"{run.balance.cells_in_use:,.1f}" for run in runs]))
    return Table("Balance", rows)


def _downtime(runs: list[Run]) -> Table:
    def total(figure: Callable[[App], float]) -> list[float]:
        return [sum(map(figure, run.apps)) for run in runs]

    rows = [
        _row("Apps that never ran", total(never_ran)),
        _row("Apps that went down", total(lambda app: app.outages > 0)),
        _row("Down, with no instance, all apps", total(lambda app: app.downtime_s), seconds),
        _row(
            "Degraded, with an instance lost, all apps", total(lambda app: app.degraded_s), seconds
        ),
        _row("Crashes", total(lambda app: app.crashes)),
    ]
    return Table("Downtime", rows)


def _apps(runs: list[Run], limit: int) -> Table:
    by_name = [{app.name: app for app in run.apps} for run in runs]
    apps = [[each[app.name] for each in by_name] for app in runs[0].apps]
    apps.sort(
        reverse=True, key=lambda s: max((never_ran(a), a.downtime_s, a.degraded_s) for a in s)
    )
    rows = [
        Row(f"{same[0].name} ({count(same[0].instances, 'instance')})", list(map(_health, same)))
        for same in apps[:limit]
    ]
    return Table("Downtime by app, worst first", rows, _left_out(len(apps) - limit, "more app"))


def _health(app: App) -> str:
    if app.first_start_s is None:
        return "never ran"
    if app.outages:
        return f"{seconds(app.downtime_s)} in {count(app.outages, 'outage')}"
    return f"0; degraded {seconds(app.degraded_s)}" if app.degraded_s else "0"


def _requirements(runs: list[Run]) -> Table:
    rows = [
        Row(
            same[0].requirement, [f"{found_text(o)}, {'met' if o.met else 'NOT MET'}" for o in same]
        )
        for same in zip(*(run.requirements or [] for run in runs), strict=True)
    ]
    return Table("Requirements", rows)


def _tasks(runs: list[Run], limit: int) -> Table:
    counts = [
        {f"{g.name}: {reason}": n for g in run.tasks for reason, n in g.failure_reasons.items()}
        for run in runs
    ]
    details, note = _reasons(counts, limit)
    rows = [
        Row("Succeeded", [f"{sum(g.succeeded for g in run.tasks):,}" for run in runs]),
        Row(
            "Unfinished at the end",
            [f"{sum(g.arrived - g.succeeded - g.failed for g in run.tasks):,}" for run in runs],
        ),
        _row("Failed", [sum(g.failed for g in run.tasks) for run in runs]),
    ]
    return Table("Tasks", rows, note, details)
