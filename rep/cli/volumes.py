"""`rep volumes`"""

from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.cli.options import api_option, complete_volumes, json_option

if TYPE_CHECKING:
    from rep.web.client import Client


@click.group(invoke_without_command=True)
@click.option("--quiet", "-q", is_flag=True, help="Print only the names.")
@json_option
@api_option
@click.pass_context
def volumes(ctx: click.Context, client: "Client", quiet: bool, as_json: bool) -> None:
    """List and remove named volumes, which keep workloads' data.

    A volume is made when a workload first mounts it, and stays until `rep volumes rm`. With no
    COMMAND, it lists them.
    """
    if ctx.invoked_subcommand:
        return
    import msgspec

    from rep.cli.table import age, print_json, print_table
    from rep.model.volumes import Volume

    found = client.get("volumes", into=list[Volume])
    if as_json:
        print_json(msgspec.json.encode(found))
    elif quiet:
        for volume in found:
            click.echo(volume.name)
    else:
        rows = ((v.name, age(v.created_at), ", ".join(v.used_by) or "-") for v in found)
        print_table(("NAME", "AGE", "USED BY"), rows)


@volumes.command()
@click.argument("names", nargs=-1, required=True, shell_complete=complete_volumes)
@api_option
def rm(client: "Client", names: tuple[str, ...]) -> None:
    """Remove volumes, with all their data. One that a workload uses is refused."""
    from rep.web.client import APIError

    errors = []
    for name in dict.fromkeys(names):
        try:
            client.send("DELETE", "volumes", name or " ")
        except APIError as error:
            errors.append(str(error))
        else:
            click.echo(f"{name}: removed")
    if errors:
        raise RepError("\n".join(errors))
