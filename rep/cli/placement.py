"""`rep explain`, `rep plan` and `rep plugins`."""

from typing import TYPE_CHECKING

import click

from rep.cli.options import api_option, complete_workloads, json_option, split_instance

if TYPE_CHECKING:
    from rep.web.client import Client

_all_option = click.option(
    "--all",
    "-a",
    "everything",
    is_flag=True,
    help="Show every cell, and also the checks that passed.",
)


@click.command()
@click.argument("name", metavar="NAME[/INDEX]", shell_complete=complete_workloads)
@_all_option
@json_option
@api_option
def explain(name: str, everything: bool, as_json: bool, client: "Client") -> None:
    """Say why a workload is on its cell, or why it has none.

    For an LRP it explains the first instance that has no cell, or else the last that was placed.
    NAME/INDEX picks an instance, as in web/0.
    """
    from rep.cli.explaining import print_explanation
    from rep.cli.table import print_json
    from rep.model.explanation import Explanation

    guid, index = split_instance(name)
    client.workload(guid)  # If there is none, this error suggests a similar name.
    reply = client.send("GET", "explain", guid, index=index)
    if as_json:
        print_json(reply)
    else:
        print_explanation(client.decode(reply, Explanation), everything=everything)


@click.command()
@click.argument("file", default=".", type=click.Path(allow_dash=True))
@_all_option
@json_option
@api_option
def plan(file: str, everything: bool, as_json: bool, client: "Client") -> None:
    """Show where a file's workloads would go, without running them.

    FILE is a workload file, as for `rep apply`. Nothing is reserved. Exits 1 if some of the work
    would have no cell.
    """
    from rep.cli.building import Builder
    from rep.cli.cluster_resolver import ClusterResolver
    from rep.cli.explaining import print_explanation
    from rep.cli.status import Status
    from rep.cli.table import print_json
    from rep.model.api import PlanRequest
    from rep.model.explanation import Explanation
    from rep.model.records import Task
    from rep.workloads.definition import check_workloads, definition_of
    from rep.workloads.workload import read_workloads

    workloads = read_workloads(file)
    check_workloads(workloads)
    workloads = Builder(client, Status()).prepare(workloads)
    resolver = ClusterResolver(client, Status(), dry_run=True)
    work = [definition_of(workload, resolver) for workload in workloads]
    request = PlanRequest(
        lrps=tuple(each for each in work if not isinstance(each, Task)),
        tasks=tuple(each for each in work if isinstance(each, Task)),
    )
    reply = client.send("POST", "plan", body=request)
    plans = client.decode(reply, list[Explanation])
    if as_json:
        print_json(reply)
    for n, each in enumerate(() if as_json else plans):
        if n > 0:
            click.echo()
        print_explanation(each, everything=everything)
    if not all(each.placed for each in plans):
        raise SystemExit(1)


@click.command()
@click.option("--reload", is_flag=True, help="First load the plug-ins again from their directory.")
@json_option
@api_option
def plugins(reload: bool, as_json: bool, client: "Client") -> None:
    """List the placement plug-ins, and any that failed to load."""
    from rep.cli.explaining import print_plugins
    from rep.cli.table import print_json
    from rep.model.explanation import PluginInfo

    reply = client.send("POST", "plugins", "reload") if reload else client.send("GET", "plugins")
    if as_json:
        print_json(reply)
    else:
        print_plugins(client.decode(reply, list[PluginInfo]))
