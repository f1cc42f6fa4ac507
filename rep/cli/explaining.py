"""Prints the output of `rep explain`, `rep plan` and `rep plugins`."""

from collections.abc import Iterator, Sequence

import click

from rep.base.text import one_line
from rep.cli.table import Painted, age, print_table
from rep.cli.terminal import hint, paint
from rep.model.explanation import CheckResult, Explanation, PluginInfo, RankedCell, format_terms

_CELLS_SHOWN = 10
_COLORS = {"chosen": "green", "rejected": "red", "excluded": "yellow"}


def print_explanation(found: Explanation, *, everything: bool) -> None:
    """Prints a placement decision: its summary, a table of cells, and a table of their checks."""
    for n, line in enumerate(map(one_line, found.summary)):
        click.echo(line if n else paint(line, "green" if found.placed else "red"))
    nearest_first = sorted(found.cells, key=lambda cell: cell.cell_id != found.nearest_miss)
    cells = nearest_first if everything else nearest_first[:_CELLS_SHOWN]
    if cells:
        click.echo()
        headings = ("CELL", "ZONE", "INSTANCES", "VERDICT", "SCORE", "WHY")
        rows = [_cell_row(cell, found.instances.get(cell.cell_id, 0)) for cell in cells]
        shown = [n for n in range(len(headings)) if n != 2 or found.instances]
        print_table([headings[n] for n in shown], ([row[n] for n in shown] for row in rows))
    checks = [(c, check) for c in cells for check in c.checks if everything or not check.passed]
    if checks:
        click.echo()
        rows = [(cell.cell_id, *_check_row(check)) for cell, check in checks]
        print_table(("CELL", "CHECK", "RESULT", "WANTED", "FOUND"), rows)
    if notes := list(_notes(found, len(cells), len(checks))):
        hint("\n" + " ".join(notes))


def print_plugins(plugins: Sequence[PluginInfo]) -> None:
    if not plugins:
        hint(
            "No plug-ins. Name their directory in placement.plugin_dir, in `rep up --config FILE`."
        )
        return
    print_table(("NAME", "FILE", "DOES", "STATUS", "DESCRIPTION"), map(_plugin_row, plugins))


def _cell_row(cell: RankedCell, instances: int) -> tuple[object, ...]:
    score = "" if cell.score is None else f"{cell.score:.4f}"
    outcome = Painted(cell.verdict, _COLORS.get(cell.verdict))
    why = ": ".join(filter(None, (cell.reason, format_terms(cell.terms))))
    return cell.cell_id, cell.zone, instances, outcome, score, why


def _check_row(check: CheckResult) -> tuple[object, ...]:
    failure = Painted("failed", "red") if check.hard else Painted("unmet (soft)", "yellow")
    found = check.found if check.holder in check.found else f"{check.found} by {check.holder}"
    return check.name, Painted("passed", "green") if check.passed else failure, check.wanted, found


def _notes(found: Explanation, cells_shown: int, checks_shown: int) -> Iterator[str]:
    if found.attempts:
        failed = f"; first failed {age(found.first_failed_at)} ago" if found.attempts > 1 else ""
        yield f"Request {one_line(found.request_id)}, {age(found.decided_at)} ago{failed}."
    if cells_shown < len(found.cells):
        yield f"--all shows all {len(found.cells):,} cells, and the checks that passed."
    elif passed := sum(len(cell.checks) for cell in found.cells) - checks_shown:
        yield f"--all shows the {passed} checks that passed."


def _plugin_row(plugin: PluginInfo) -> tuple[object, ...]:
    state = Painted("in use", "green") if plugin.in_use else Painted("unused", None)
    takes = "; ".join(f"{name}={pattern}" for name, pattern in plugin.parameters.items())
    description = f"{plugin.description} Takes {takes}" if takes else plugin.description
    about = plugin.error or description.strip()
    state = Painted("broken", "red") if plugin.error else state
    return plugin.name, plugin.file, ",".join(plugin.methods), state, about
