"""`rep fault`"""

import time
from typing import TYPE_CHECKING

import click

from rep.cli.options import api_option, complete_cells, json_option

if TYPE_CHECKING:
    from rep.model.api import FaultView
    from rep.web.client import Client

KINDS = (
    "vanish",
    "evacuate",
    "crash",
    "slow-state",
    "fail-state",
    "fail-downloads",
    "fail-creates",
    "engine-outage",
)


@click.command()
@click.argument("cell", default="*", shell_complete=complete_cells)
@click.argument("kind", metavar="[KIND]", required=False, type=click.Choice([*KINDS, "clear"]))
@click.option("--for", "lasts", metavar="DURATION", help="As in 30s, or 10s..1m for a random one.")
@click.option("--delay", metavar="DURATION", help="For slow-state.  [default: 5s]")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="For crash.  [default: 1]")
@click.option("--zone", metavar="ZONE", default="", help="Only the cells of this zone.")
@json_option
@api_option
def fault(
    client: "Client",
    cell: str,
    kind: str | None,
    lasts: str | None,
    delay: str | None,
    count: int | None,
    zone: str,
    as_json: bool,
) -> None:
    """Inject a fault into simulated cells, or list those in force.

    CELL may be a pattern, such as 'cell-1*'. Without --for, a fault lasts until it is cleared.

    \b
    vanish          the machine dies with its containers, and returns empty
    evacuate        it drains, and returns --for after it has emptied
    crash           running instances exit with status 1
    slow-state      /state answers after --delay
    fail-state      /state answers 500
    fail-downloads  every download fails
    fail-creates    every container's creation fails
    engine-outage   the container runtime does not answer
    clear           ends them all
    """
    from rep.cli.table import print_json
    from rep.model.api import FaultView

    if cell in (*KINDS, "clear") and not kind:
        raise click.UsageError(f"name the cell first, as in: rep fault cell-1 {cell}")
    if kind in KINDS:
        delay = delay or ("5s" if kind == "slow-state" else None)
        body = {"kind": kind, "for": lasts, "delay": delay, "count": count}
        reply = client.send("POST", "faults", body={"cells": cell, "zone": zone, **body})
    elif lasts or delay or count:
        raise click.UsageError("--for, --delay and --count need a KIND of fault")
    else:
        reply = client.send("DELETE" if kind else "GET", "faults", cells=cell, zone=zone or None)
    if as_json:
        print_json(reply)
    else:
        _show(client.decode(reply, list[FaultView]), cleared=kind == "clear")


def _show(views: list["FaultView"], *, cleared: bool) -> None:
    from rep.cli.table import print_table
    from rep.model.duration import format_duration

    def outlook(view: "FaultView") -> str:
        if view.kind == "crash":
            return f"{view.crashed} crashed"
        if cleared:
            return "cleared"
        if view.until is not None:
            return f"ends in {format_duration(max(0, round((view.until - time.time_ns()) / 1e9)))}"
        return f"for {view.lasts}, once it is empty" if view.lasts else "until it is cleared"

    rows = [(view.cell_id, f"{view.kind} {view.delay}".strip(), outlook(view)) for view in views]
    if rows:
        print_table(["CELL", "FAULT", "STATE"], rows)
    else:
        click.echo("No fault is in force.", err=True)
