"""`rep buildpacks`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.cli.options import api_option, json_option
from rep.cli.push.options import base_url_option

if TYPE_CHECKING:
    from rep.web.client import Client


@click.group(invoke_without_command=True)
@json_option
@api_option
@click.pass_context
def buildpacks(ctx: click.Context, client: "Client", as_json: bool) -> None:
    """List, add and remove the buildpacks of `rep push`.

    With no COMMAND, it lists those that the cluster keeps, in the order in which staging tries
    them. An official one, such as python_buildpack, is fetched when an app first needs it.
    """
    if ctx.invoked_subcommand:
        return
    import msgspec

    from rep.cli.push.shelf import Shelf
    from rep.cli.status import Status
    from rep.cli.table import print_json, print_table, size
    from rep.cli.terminal import hint
    from rep.workloads.push.buildpacks import OFFICIAL

    kept = Shelf(client, Status()).kept
    if as_json:
        print_json(msgspec.json.encode(kept))
        return
    rows = (
        (each.name, each.stack or "any", size(each.size), each.digest[:12], each.source)
        for each in kept
    )
    print_table(("NAME", "STACK", "SIZE", "DIGEST", "SOURCE"), rows)
    if others := [name for name in OFFICIAL if name not in {each.name for each in kept}]:
        hint(f"Fetched when an app needs them: {', '.join(others)}.")


@buildpacks.command()
@click.argument("name")
@click.argument("source", default="")
@click.option(
    "--stack",
    "-s",
    default="",
    metavar="STACK",
    help="Use it only on this stack.  [default: any; with no SOURCE, cflinuxfs4]",
)
@base_url_option
@api_option
def add(client: "Client", name: str, source: str, stack: str, base_url: str) -> None:
    """Add a buildpack, or replace the one of that name.

    SOURCE is a directory, a zip, a zip's URL, or a git URL with an optional #REF. An official
    buildpack needs none.
    """
    from rep.cli.push.shelf import Shelf
    from rep.cli.status import Status
    from rep.workloads.push.app import DEFAULT_STACK, STACK_NAME
    from rep.workloads.push.buildpacks import NAME, OFFICIAL, is_url

    if not NAME.fullmatch(name):
        raise click.UsageError('NAME comes first, and is up to 100 letters, digits, "-" or "_"')
    if stack and not STACK_NAME.fullmatch(stack):
        raise click.UsageError(f"--stack: must be a name such as {DEFAULT_STACK}")
    if not source and name not in OFFICIAL:
        raise RepError(f"{name} needs a SOURCE; only these have their own: {', '.join(OFFICIAL)}")
    with Status() as status:
        shelf = Shelf(client, status)
        if source:
            kept = shelf.add(name, source if is_url(source) else Path(source), stack=stack)
        else:
            kept = shelf.add_official(OFFICIAL[name], stack or DEFAULT_STACK, base_url, asked=True)
    click.echo(f"{name}: added, with the digest {kept.digest}")


@buildpacks.command()
@click.argument("names", nargs=-1, required=True)
@api_option
def rm(client: "Client", names: tuple[str, ...]) -> None:
    """Remove buildpacks. Apps that were staged with them keep running."""
    from rep.cli.push.shelf import Shelf
    from rep.cli.status import Status

    shelf = Shelf(client, Status())
    for name in names:
        shelf.remove(name)
        click.echo(f"{name}: removed")
