"""`rep exec`"""

import os
import sys
from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.cli.options import api_option, complete_workloads, env_option, split_instance, variables
from rep.cli.terminal import OwnFailureError, notice

if TYPE_CHECKING:
    from rep.web.client import Client


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("name", metavar="NAME[/INDEX]", shell_complete=complete_workloads)
@click.argument("command", nargs=-1)
@env_option
@click.option(
    "--user", "-u", default="", metavar="USER", help="Run as this user.  [default: the workload's]"
)
@click.option(
    "--workdir",
    "-w",
    default="",
    metavar="PATH",
    help="Run in this directory.  [default: the workload's]",
)
@click.option(
    "--tty/--no-tty",
    "-t/-T",
    default=None,
    help="Give the command a terminal.  [default: if rep is run in one]",
)
# `docker exec` needs -i. Here stdin is always connected, so it is accepted and ignored.
@click.option("-i", is_flag=True, hidden=True, expose_value=False)
@api_option
def exec_(
    client: "Client",
    name: str,
    command: tuple[str, ...],
    env: tuple[str, ...],
    user: str,
    workdir: str,
    tty: bool | None,
) -> None:
    """Run a command, or a shell, in a running container.

    NAME is a workload, and NAME/INDEX one instance of an LRP, as in web/0. The command gets the
    workload's environment and your stdin. Exits with the command's status, or 125 if rep could
    not run it.
    """
    import asyncio

    from rep.cli.exec_session import run_session
    from rep.model.api import ExecRequest
    from rep.model.cause import SHELL_STATUSES, CausedError

    guid, index = split_instance(name)
    path, *args = (command[1:] if command[:1] == ("--",) else command) or ("sh",)
    if path.startswith("-"):
        raise click.UsageError(f"put {path} before the name: what follows it is the command")
    if tty is None:
        tty = os.isatty(0) and os.isatty(1)
    given = dict(text.split("=", 1) for text in variables(env))
    if tty:
        given.setdefault("TERM", os.environ.get("TERM", "xterm"))
    request = ExecRequest(path=path, args=tuple(args), user=user, dir=workdir, env=given, tty=tty)
    try:
        if not ((row := client.workload(guid)).running or row.starting):
            raise RepError(f"{guid} has no running container; `rep ps {guid}` says why")
        sys.exit(asyncio.run(run_session(client, guid, index, request)))
    except RepError as error:
        if isinstance(error, CausedError) and error.cause and error.cause.kind in SHELL_STATUSES:
            notice(str(error))
            sys.exit(SHELL_STATUSES[error.cause.kind])
        raise OwnFailureError(str(error)) from error
