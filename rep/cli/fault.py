"""`rep fault`"""

import math
import time
from typing import TYPE_CHECKING

import click

from rep.base.text import count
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
    "slow-work",
    "fail-work",
    "lose-work-reply",
    "refuse-work",
    "stale-state",
    "wrong-cell-id",
    "garbage-state",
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
@click.option(
    "--delay", metavar="DURATION", help="How late slow-state or slow-work answers.  [default: 5s]"
)
@click.option(
    "--count",
    type=click.IntRange(min=1),
    metavar="N",
    help="End the fault once it has struck N requests on the cell. For crash, how many "
    "instances crash, 1 by default.",
)
@click.option(
    "--share",
    type=click.FloatRange(0, 1, min_open=True),
    metavar="FRACTION",
    help="Strike only this share of the requests, as in 0.25.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    metavar="N",
    help="Decides which requests --share strikes.  [default: 0]",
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
    share: float | None,
    seed: int | None,
    zone: str,
    as_json: bool,
) -> None:
    """Inject a fault into simulated cells, or list active faults.

    The cells must run with `--backend sim`. CELL may be a pattern, such as 'cell-1*'.
    Without --for or --count, a fault lasts until it is cleared. KIND is one of:

    \b
    vanish           the machine dies with its containers, and returns empty
    evacuate         the cell is emptied, and then stays away as long as --for
    crash            running instances exit with status 1
    fail-downloads   every download fails
    fail-creates     no container can be created
    engine-outage    the container runtime does not answer
    clear            ends every fault on the cell

    These strike an auctioneer's requests, and take --count, --share and --seed:

    \b
    slow-state       /state answers after --delay
    fail-state       /state answers with status 500
    stale-state      /state shows an empty cell, with room that has gone
    wrong-cell-id    /state names another cell
    garbage-state    /state answers with cut or malformed JSON
    slow-work        /work takes the work, and answers, after --delay
    fail-work        /work answers with status 500, and takes nothing
    refuse-work      /work hands all the work back
    lose-work-reply  /work takes the work, and then cuts the connection
    """
    from rep.cli.table import print_json
    from rep.model.api import FaultView

    if cell in (*KINDS, "clear") and not kind:
        raise click.UsageError(f"name the cell first, as in: rep fault cell-1 {cell}")
    if share is not None and math.isnan(share):
        raise click.BadParameter("nan is not a fraction", param_hint="'--share'")
    delay = delay or ("5s" if kind in ("slow-state", "slow-work") else None)
    options = {"for": lasts, "delay": delay, "count": count, "share": share, "seed": seed}
    given = {key: value for key, value in options.items() if value is not None}
    if kind in KINDS:
        body = {"cells": cell, "zone": zone, "kind": kind, **given}
        reply = client.send("POST", "faults", body=body)
    elif given:
        raise click.UsageError(f"--{next(iter(given))} needs a KIND of fault")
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
        if view.kind == "evacuate" and view.until is None and view.lasts == "0s":
            return "cleared, once it is empty"
        if cleared:
            return "cleared"
        ends = []
        if view.until is not None:
            ends.append(f"in {format_duration(max(0, round((view.until - time.time_ns()) / 1e9)))}")
        if view.count:
            ends.append(f"after {count(view.count - (view.struck or 0), 'more request')}")
        if ends:
            return f"ends {' or '.join(ends)}"
        return f"for {view.lasts}, once it is empty" if view.lasts else "until it is cleared"

    def name(view: "FaultView") -> str:
        share = f"on {view.share * 100:g}% of requests" if view.share else ""
        return " ".join(filter(None, (view.kind, view.delay, share)))

    rows = [(view.cell_id, name(view), state(view)) for view in views]
    if rows:
        print_table(["CELL", "FAULT", "STATE"], rows)
    else:
        click.echo("No fault is in force.", err=True)
