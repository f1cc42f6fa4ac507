"""A report for the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rep.base.text import one_line
from rep.simulation.report import Report
from rep.simulation.tables import headline, tables

_LISTED = 8


def show(report: Report, console: Console) -> None:
    console.print(Text.assemble((one_line(report.scenario), "bold"), f": {headline(report)}"))
    if report.description:
        console.print(Text(one_line(report.description), "dim"))
    names = [one_line(run.placement) if len(report.runs) > 1 else "" for run in report.runs]
    grid = Table.grid(padding=(0, 0, 0, 3))
    grid.add_column(overflow="fold", max_width=60)
    for _ in names:
        grid.add_column(justify="right", overflow="fold")
    for table in tables(report.runs, limit=_LISTED):
        grid.add_row()
        grid.add_row(*(Text(text, "bold") for text in (table.title, *names)))
        for row in table.rows:
            values = (Text(v, "green" if i == row.best else "") for i, v in enumerate(row.values))
            grid.add_row(Text(row.label), *values)
        for row in table.details:
            grid.add_row(Text(f"- {one_line(row.label)}", "yellow"), *map(Text, row.values))
        if table.note:
            grid.add_row(Text(table.note, "dim"))
    with console.capture() as captured:
        console.print(grid)
    console.file.writelines(line.rstrip() + "\n" for line in captured.get().splitlines())
