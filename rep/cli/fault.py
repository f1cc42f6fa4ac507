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
@click.option(
    "--for",
    "lasts",
    metavar="DURATION",
    help="How long the fault lasts, as in 30s, or 10s..1m for a random time.",
)
@click.option("--delay", metavar="DURATION", help="How late slow-state answers.  [default: 5s]")
@click.option(
    "--count",
    type=click.IntRange(min=1),
    metavar="N",
    help="How many instances crash.  [default: 1]",
)
@click.option("--zone", metavar="ZONE", default="", help="Affect only the cells in this zone.")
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
    """Inject a fault into simulated cells, or list active faults.

    The cells must run with `--backend sim`. CELL may be a pattern, such as 'cell-1*'.
    Without --for, a fault lasts until it is cleared. KIND is one of:

    \b
    vanish          the machine dies with its containers, and returns empty
    evacuate        the cell is emptied, and then stays away as long as --for
    crash           running instances exit with status 1
    slow-state      the cell's /state route answers after --delay
    fail-state      the cell's /state route answers with status 500
    fail-downloads  every download fails
    fail-creates    no container can be created
    engine-outage   the container runtime does not answer
    clear           ends every fault on the cell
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

    def state(view: "FaultView") -> str:
        if view.kind == "crash":
            return f"{view.crashed} crashed"
        if cleared:
            return "cleared"
        if view.until is not None:
            return f"ends in {format_duration(max(0, round((view.until - time.time_ns()) / 1e9)))}"
        return f"for {view.lasts}, once it is empty" if view.lasts else "until it is cleared"

    rows = [(view.cell_id, f"{view.kind} {view.delay}".strip(), state(view)) for view in views]
    if rows:
        print_table(["CELL", "FAULT", "STATE"], rows)
    else:
        click.echo("No fault is in force.", err=True)
