"""`rep run`"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rep.base.errors import RepError
from rep.cli.options import api_option, env_option, variables
from rep.cli.terminal import OwnFailureError

if TYPE_CHECKING:
    from rep.web.client import Client


_PLACEMENT = ("require", "prefer", "labels", "global")
_NOBODY_TO_ATTACH = (
    "-i and -t join a task to this terminal, so they do not go with --detach or an LRP. "
    "For a container to come back to:\n"
    "  rep run --name box --instances 1 -- sleep inf && rep exec box"
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1)
@click.option(
    "--image",
    metavar="IMAGE",
    help="The image to run, as in python:3.13.  [default: the cluster's first stack]",
)
@click.option(
    "--app",
    metavar="NAME",
    help="Run on this app of `rep push`, with its droplet and variables, and 1G of memory.",
)
@click.option(
    "--platform",
    metavar="OS/ARCH",
    help="The image's platform, as in linux/amd64.  "
    "[default: $DOCKER_DEFAULT_PLATFORM, or Docker's own]",
)
@click.option(
    "--dir",
    type=click.Path(readable=False),
    help="Copy this local directory into the container, and run there.",
)
@click.option("--memory", "-m", metavar="SIZE", help="The memory limit.  [default: 256M]")
@click.option("--disk", metavar="SIZE", help="The disk limit.  [default: none]")
@env_option
@click.option("--env-file", multiple=True, metavar="FILE", help="Set the variables in this file.")
@click.option(
    "--secret",
    "secrets",
    multiple=True,
    metavar="[NAME=]FILE",
    help="Put this file in the container as /run/secrets/NAME.",
)
@click.option(
    "--volume",
    "-v",
    "volumes",
    multiple=True,
    metavar="SOURCE:PATH[:ro]",
    help="Mount a named volume, as in data:/db, or a host path, as in ./src:/app.",
)
@click.option("--name", metavar="NAME", help="The workload's name.  [default: a random one]")
@click.option(
    "--user", "-u", metavar="USER", help="Run as this user.  [default: the image's, or vcap]"
)
@click.option(
    "--workdir", "-w", metavar="PATH", help="Run in this directory.  [default: the image's]"
)
@click.option("--entrypoint", metavar="COMMAND", help="Replace the image's ENTRYPOINT and CMD.")
@click.option(
    "--stack",
    metavar="STACK",
    help="Use this stack, a root filesystem that the cells have, instead of an image.",
)
@click.option("--timeout", metavar="DURATION", help="Stop the task after this long, as in 5m.")
@click.option(
    "--upload",
    "uploads",
    multiple=True,
    metavar="[NAME=]PATH",
    help="If the command succeeds, keep this file from the container for `rep blobs get`.",
)
@click.option("--interactive", "-i", is_flag=True, help="Give the command your stdin.")
@click.option("--tty", "-t", is_flag=True, help="Give the command a terminal.")
@click.option("--detach", "-d", is_flag=True, help="Print the name, and leave it running.")
@click.option(
    "--queue", is_flag=True, help="If no cell can take the task, wait instead of failing."
)
@click.option(
    "--require",
    multiple=True,
    metavar="RULE",
    help="Run only on a cell that meets this rule: host.KEY=VALUE, label.KEY=VALUE or "
    "container=NAME. Write != for the opposite.",
)
@click.option(
    "--prefer",
    multiple=True,
    metavar="RULE",
    help="Like --require, but use another cell if none meets the rule.",
)
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    help="Label the workload, for other workloads' label.KEY rules.",
)
@click.option(
    "--tag",
    "placement_tags",
    multiple=True,
    metavar="TAG",
    help="Run only on a cell that has this placement tag.",
)
@click.option(
    "--port",
    "-p",
    "ports",
    multiple=True,
    metavar="[HOST:]PORT",
    help="Run an LRP that serves on this port.",
)
@click.option("--instances", metavar="N", help="Run an LRP with this many instances.")
@click.option("--global", is_flag=True, help="Run an LRP with an instance on every cell.")
# `docker run` needs --rm. Here the container is always removed, so it is accepted and ignored.
@click.option("--rm", is_flag=True, hidden=True, expose_value=False)
@api_option
def run(
    client: "Client", detach: bool, queue: bool, interactive: bool, tty: bool, **flags: Any
) -> None:
    """Run a command in a container, and show its output.

    The command runs once, as a task, and Ctrl-C cancels it. With -it it has your terminal, and
    gets Ctrl-C itself.
    Exits with the command's status, or 124 after --timeout, or 125 if rep could not run it.

    With --port, --instances or --global it is an LRP (long-running process) instead, which is
    kept running until `rep rm`.

    \b
      rep run -- echo hello
      rep run -it -- sh
      rep run --image python:3.13 --dir . -- python test.py
      rep run --image nginx --name web --port 80
    """
    from rep.cli.running import Streams, run_lrp, run_task
    from rep.workloads.definition import check_workloads
    from rep.workloads.workload import Workload

    try:
        document = _document(flags)
        streams = Streams(stdin=interactive, tty=tty) if interactive or tty else None
        if streams:
            _add_client(document, stdin=interactive, tty=tty, detach=detach)
        name = _new_name(flags)
        if app := document.pop("app", ""):
            from rep.cli.push.tasks import task_on

            document = task_on(client, app, document, name)
        workload = Workload.of(document, origin="", base=Path(), name=name)
        check_workloads([workload])
        if workload.is_task:
            status = run_task(client, workload, detach=detach, queue=queue, streams=streams)
            raise click.exceptions.Exit(status)
        run_lrp(client, workload, detach=detach)
    except RepError as error:
        raise OwnFailureError(str(error)) from error


def _document(flags: dict[str, Any]) -> dict[str, Any]:
    """Turns the flags into the document that a workload file would hold."""
    given = {key: value for key, value in flags.items() if value not in (None, (), False)}
    fields = {
        key: list(value) if isinstance(value, tuple) else value for key, value in given.items()
    }
    is_lrp = fields.keys() & {"ports", "instances", "global"}
    if is_lrp and fields.keys() & {"timeout", "uploads"}:
        raise click.UsageError("--timeout and --upload are for a task, and this would be an LRP")
    if not fields.keys() & {"command", "image", "entrypoint"}:
        raise click.UsageError("say what to run, as in: rep run -- echo hello")
    if len(command := fields.get("command", ())) == 1 and len(command[0].split()) > 1:
        fields["command"] = command[0]
    if "env" in fields:
        fields["env"] = variables(fields["env"])
    if "labels" in fields:
        fields["labels"] = dict(map(_label, fields["labels"]))
    for key in fields.keys() & {"uploads", "secrets"}:
        fields[key] = dict(map(_named_file, fields[key]))
        if len(fields[key]) < len(given[key]):
            raise click.UsageError(f"--{key[:-1]}: two files have one name; write NAME=PATH")
    placement = {key: fields.pop(key) for key in _PLACEMENT if key in fields}
    return {**fields, "kind": "lrp" if is_lrp else "task", "placement": placement}


def _add_client(document: dict[str, Any], *, stdin: bool, tty: bool, detach: bool) -> None:
    """Has a task's command wait for this process to attach to it."""
    from rep.model.attaching import ATTACH_PROPERTY

    if detach or document["kind"] != "task":
        raise click.UsageError(_NOBODY_TO_ATTACH)
    if stdin and tty and not os.isatty(0):
        raise click.UsageError("stdin is not a terminal; for a pipe or a file, use -i without -t")
    document["network"] = {"properties": {ATTACH_PROPERTY: "true"}}
    env = document.get("env", [])
    if tty and not any(each.startswith("TERM=") for each in env):
        document["env"] = [*env, f"TERM={os.environ.get('TERM', 'xterm')}"]


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise click.UsageError(f"--label: {text!r} is not KEY=VALUE")
    return key, value


def _named_file(text: str) -> tuple[str, str]:
    name, equals, path = text.partition("=")
    return (name, path) if equals else (text.rpartition("/")[2], text)


def _new_name(flags: dict[str, Any]) -> str:
    """A random name that starts with the image's or the program's, such as `echo-3fa2c1`."""
    first = flags["image"] or next(iter(flags["command"]), "")
    word = re.search(r"([a-z][a-z0-9]{0,19})[^/]*$", first.lower().partition(" ")[0])
    return f"{word[1] if word else 'run'}-{os.urandom(3).hex()}"
