"""`rep cells`, `rep evacuate` and `rep log-level`"""

from typing import TYPE_CHECKING

import click

from rep.base.text import one_line
from rep.cli.options import (
    api_option,
    complete_cells,
    detach_option,
    json_option,
    limit_option,
    timeout_option,
)

if TYPE_CHECKING:
    from rep.web.client import Client


@click.command()
@click.argument("cell", required=False, shell_complete=complete_cells)
@click.option("--zone", metavar="ZONE", help="List only the cells in this zone.")
@click.option(
    "--status",
    type=click.Choice(["ready", "unhealthy", "evacuating", "stopping", "away"]),
    help="List only the cells with this status.",
)
@click.option("--quiet", "-q", is_flag=True, help="Print only the names.")
@limit_option
@json_option
@api_option
def cells(
    client: "Client",
    cell: str | None,
    zone: str | None,
    status: str | None,
    quiet: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """List the cells, or what runs on one.

    MEMORY and DISK show how much is reserved, out of what the cell offers.
    """
    from rep.cli import listings
    from rep.cli.table import row_limit

    form: listings.Form = "json" if as_json else "names" if quiet else "table"
    limit = row_limit(limit, whole=form != "table")
    if cell is None:
        listings.cells(client, form, limit, zone=zone, status=status)
    else:
        listings.cell(client, form, limit, cell)


@click.command()
@click.argument("cell", shell_complete=complete_cells)
@click.option(
    "--undo", is_flag=True, help="Cancel the evacuation, or bring the cell back after it."
)
@click.option("--dry-run", is_flag=True, help="Only say what could not move. Exits with 1 if any.")
@detach_option
@timeout_option
@api_option
def evacuate(
    client: "Client", cell: str, undo: bool, dry_run: bool, detach: bool, timeout_s: float | None
) -> None:
    """Move a cell's instances to other cells, with no downtime.

    Each instance keeps serving until its replacement is running. Tasks are left to finish. The
    cell's status is then "away", and it takes no work until you pass --undo.

    What is still on the cell after evacuation_timeout is stopped, and the command exits with 1.
    """
    from rep.cli import evacuating

    if undo and dry_run:
        raise click.UsageError("--undo has no --dry-run")
    if undo:
        evacuating.undo(client, cell)
    elif dry_run:
        evacuating.forecast(client, cell)
    else:
        evacuating.evacuate(client, cell, detach=detach, timeout_s=timeout_s)


@click.command("log-level")
@click.argument("cell", shell_complete=complete_cells)
@click.argument("level", required=False, type=click.Choice(["debug", "info", "error", "fatal"]))
@api_option
def log_level(client: "Client", cell: str, level: str | None) -> None:
    """Show or set a cell's log level, and name its log file."""
    from rep.cli.listings import find_cell

    view = find_cell(client, cell)
    if level:
        client.send("PUT", "cells", cell, "log-level", body={"log_level": level})
    click.echo(one_line(f"{cell} logs at {level or view.log_level} level to {view.log_file}"))
