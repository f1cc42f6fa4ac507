"""`rep cells`, `rep evacuate` and `rep log-level`"""

from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.base.text import count, one_line
from rep.cli.options import (
    api_option,
    complete_cells,
    detach_option,
    json_option,
    limit_option,
    timeout_option,
)
from rep.cli.terminal import hint

if TYPE_CHECKING:
    from rep.web.client import Client


@click.command()
@click.argument("cell", required=False, shell_complete=complete_cells)
@click.option("--zone", metavar="ZONE", help="List only the cells in this zone.")
@click.option(
    "--status",
    type=click.Choice(["ready", "unhealthy", "evacuating", "away"]),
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
@detach_option
@timeout_option
@api_option
def evacuate(
    client: "Client", cell: str, undo: bool, detach: bool, timeout_s: float | None
) -> None:
    """Move a cell's instances to other cells, with no downtime.

    Each instance keeps serving until its replacement is running. Tasks are left to finish. The
    cell's status is then "away", and it takes no work until you pass --undo.
    """
    from rep.cli.listings import find_cell
    from rep.cli.waiting import interruptible

    before, name = find_cell(client, cell), one_line(cell)
    if undo:
        client.send("POST", "cells", cell, "start")
        click.echo(f"{name}: ready")
        return
    if before.status not in ("evacuating", "away"):
        client.send("POST", "cells", cell, "evacuate")
    if before.status != "away":
        held = f"{count(before.instance_count, 'instance')} and {count(before.task_count, 'task')}"
        click.echo(f"{name}: evacuating {held}")
        if detach:
            return
        with interruptible("The evacuation goes on; see `rep cells`."):
            _await_away(client, cell, before.instance_count + before.task_count, timeout_s)
    click.echo(f"{name}: away; `rep evacuate --undo {name}` brings it back")


def _await_away(client: "Client", cell: str, held: int, timeout_s: float | None) -> None:
    """Waits until the cell is empty. `held` is how many containers it had at the start."""
    from rep.cli.listings import find_cell
    from rep.cli.status import Status
    from rep.cli.waiting import UNPLACED_GRACE_S, ticks

    told: set[str] = set()
    looked_at_s = 0.0
    with Status() as status:
        for elapsed_s in ticks():
            view = find_cell(client, cell)
            if view.status == "away":
                return
            if view.status != "evacuating":
                raise RepError(f"the evacuation of {cell} was called off")
            if timeout_s and elapsed_s > timeout_s:
                raise RepError(f"{cell} is still evacuating; `rep cells {cell}` shows what is left")
            if elapsed_s - looked_at_s > UNPLACED_GRACE_S:
                looked_at_s = elapsed_s
                for line in (each for each in _obstacles(client, cell) if each not in told):
                    status.clear()
                    hint(line)
                    told.add(line)
            left = view.instance_count + view.task_count
            status.show(f"{cell}: evacuating", max(0, held - left), held, f"{left:,} left")


def _obstacles(client: "Client", cell: str) -> list[str]:
    """Lines that say what holds an evacuation up."""
    from rep.model.api import Workload
    from rep.model.records import ActualLRP, Task

    actuals = client.get("instances", into=list[ActualLRP], cell_id=cell)
    tasks = client.get("tasks", into=list[Task], cell_id=cell, state="Running")
    stuck = [
        f"{row.guid} has nowhere to go: {one_line(row.reason)}"
        for guid in sorted({actual.process_guid for actual in actuals})
        for row in client.get("workloads", into=list[Workload], guid=guid, kind="lrp")
        if row.unplaced and row.reason
    ]
    if stuck:
        stuck.append(
            "Such an instance serves until there is room, or is stopped after evacuation_timeout. "
            f"`rep evacuate --undo {cell}` calls this off."
        )
    return stuck + [f"Waiting for a task; `rep rm {task.task_guid}` ends it." for task in tasks]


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
