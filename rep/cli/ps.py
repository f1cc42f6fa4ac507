"""`rep ps`"""

from typing import TYPE_CHECKING, get_args

import click

from rep.cli.options import api_option, complete_workloads, json_option, limit_option

if TYPE_CHECKING:
    from rep.web.client import Client


@click.command()
@click.argument("name", required=False, shell_complete=complete_workloads)
@click.option("--all", "-a", "everything", is_flag=True, help="Include tasks that have finished.")
@click.option(
    "--status",
    metavar="STATUS",
    help="List only workloads with this status, such as pending, running or crashed.",
)
@click.option(
    "--domain", metavar="DOMAIN", help="List only workloads with this value of the domain key."
)
@click.option(
    "--quiet", "-q", is_flag=True, help="Print only the names, or for one LRP its instances' guids."
)
@limit_option
@json_option
@api_option
def ps(
    client: "Client",
    name: str | None,
    everything: bool,
    status: str | None,
    domain: str | None,
    quiet: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """List the workloads, or the instances of one.

    If a workload has no cell, has crashed or has failed, DETAIL says why.
    """
    from rep.cli import listings
    from rep.cli.table import row_limit
    from rep.model.status import Status

    if status and status.lower() not in (known := get_args(Status)):
        raise click.UsageError(f"--status: {status!r} is not one of {', '.join(known)}")
    form: listings.Form = "json" if as_json else "names" if quiet else "table"
    limit = row_limit(limit, whole=form != "table")
    if name is None:
        active = not (everything or status)
        listings.workloads(client, form, limit, active=active, status=status, domain=domain)
    elif client.workload(name).kind == "lrp":
        listings.lrp(client, form, limit, name)
    else:
        listings.task(client, form, name)
