"""`rep events`"""

import time
from typing import TYPE_CHECKING

import click

from rep.base.text import json_printable, one_line
from rep.cli.options import api_option, complete_cells, complete_workloads
from rep.cli.terminal import paint

if TYPE_CHECKING:
    from rep.model.api import Happening
    from rep.web.client import Client


@click.command()
@click.argument("name", required=False, shell_complete=complete_workloads)
@click.option("--follow", "-f", is_flag=True, help="Keep showing events as they happen.")
@click.option(
    "--cell", metavar="CELL", shell_complete=complete_cells, help="Show only this cell's events."
)
@click.option(
    "--last",
    "-n",
    type=click.IntRange(min=0),
    default=50,
    metavar="N",
    help="Start with this many past events.  [default: 50]",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print each event as a line of JSON, with its full record.",
)
@api_option
def events(
    client: "Client", name: str | None, follow: bool, cell: str | None, last: int, as_json: bool
) -> None:
    """Show recent events, of all workloads or of one."""
    from rep.model.api import Happening

    if cell:
        from rep.cli.listings import find_cell

        find_cell(client, cell)
    shown = False
    query = {"guid": name, "cell_id": cell, "last": last, "follow": int(follow)}
    with client.stream(
        "GET", "events", body=None, endless=follow, brief=not as_json, **query
    ) as reply:
        for line in reply.lines():
            if line.startswith(b"data:"):
                data = line.removeprefix(b"data:").strip()
                event = client.decode(data, Happening)
                click.echo(json_printable(data.decode()) if as_json else _line(event))
                shown = True
    if name and not shown:  # Checked last, since a removed workload still has events.
        client.workload(name)


def _line(event: "Happening") -> str:
    seconds, ns = divmod(event.at, 10**9)
    at = f"{time.strftime('%H:%M:%S', time.localtime(seconds))}.{ns // 10**6:03}"
    subject = event.guid if event.index is None else f"{event.guid}/{event.index}"
    task_failed = event.state == "Completed" and event.status in ("failed", "cancelled")
    bad = task_failed or event.type in ("actual_lrp_crashed", "gap")
    message = paint(one_line(event.message or event.type), "red" if bad else None)
    where = f"{one_line(subject) or '-':<16}  {one_line(event.cell_id) or '-':<8}"
    return f"{paint(at, dim=True)}  {where}  {message}"
