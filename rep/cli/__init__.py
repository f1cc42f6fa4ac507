"""The `rep` command line.

Start at `_COMMANDS`, which names the module of each command. `options`, `terminal`, `table`,
`status` and `waiting` hold what commands share. A command imports what it needs only when it runs,
to keep `--help` quick.
"""

import atexit
import gc
import io
import re
import sys
from functools import partial
from importlib import import_module
from typing import Any

import click

from rep import __version__
from rep.base.errors import RepError
from rep.base.text import printable

_GO_FLAG = re.compile(r"^--?(config|zone)(?==|$)")

# Each command and the module that defines it, under its heading in the help.
_COMMANDS = {
    "A local cluster": {
        "up": "up",
        "down": "up",
        "demo": "demo",
    },
    "Workloads": {
        "run": "run",
        "apply": "apply",
        "import": "importing",
        "ps": "ps",
        "logs": "logs",
        "top": "top",
        "exec": "exec",
        "scale": "manage",
        "restart": "manage",
        "history": "versions",
        "rollback": "versions",
        "rm": "manage",
        "events": "events",
        "blobs": "blobs",
        "volumes": "volumes",
    },
    "Cloud Foundry apps": {
        "push": "push",
        "buildpacks": "push",
    },
    "Cells and placement": {
        "cells": "cells",
        "evacuate": "cells",
        "explain": "placement",
        "plan": "placement",
        "plugins": "placement",
        "log-level": "cells",
        "fault": "fault",
    },
    "A single cell": {
        "serve": "serve",
        "doctor": "doctor",
        "clean": "clean",
    },
    "Tools": {
        "simulate": "simulate",
        "conformance": "conformance",
        "lager": "lager",
        "completion": "completion",
    },
}
_MODULES = {name: module for group in _COMMANDS.values() for name, module in group.items()}
# Commands that people know from other tools, and what to use here.
_IN_OTHER_TOOLS = {
    "apps": "`rep ps` lists apps and other workloads",
    "create": "`rep apply` starts the workloads in a file",
    "delete": "`rep rm NAME` removes a workload",
    "deploy": "`rep apply` starts the workloads in a file",
    "inspect": "`rep ps NAME --json` has all of a workload's record",
    "kill": "`rep rm NAME` stops a workload",
    "list": "`rep ps` lists workloads",
    "ls": "`rep ps` lists workloads",
    "restage": "`rep push --restage` stages an app again",
    "run-task": "`rep run --app NAME -- COMMAND` runs a task on an app's droplet",
    "ssh": "`rep exec NAME` opens a shell",
    "start": "`rep up` starts the cluster, and `rep scale NAME 1` a stopped LRP",
    "stats": "`rep top` shows what containers use",
    "status": "`rep ps` lists workloads, and `rep cells` the cells",
    "stop": "`rep scale NAME 0` stops an LRP, `rep rm NAME` removes it, and `rep down` stops all",
    "volume": "`rep volumes` lists and removes volumes",
}


class _Commands(click.Group):
    """The top-level group. It imports commands on demand, and shows errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (instead := _IN_OTHER_TOOLS.get(cmd_name)) and not ctx.resilient_parsing:
            raise click.UsageError(f"there is no `rep {cmd_name}`; {instead}", ctx)
        # For an unknown name, load every command so that click can suggest one.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            found = vars(import_module(f"rep.cli.{_MODULES[name]}"))
            self.add_command(found.get(name.replace("-", "_")) or found[f"{name}_"])
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for heading, names in _COMMANDS.items():
            rows = [
                (name.ljust(width), command.get_short_help_str(formatter.width - width - 4))
                for name in names
                if (command := self.get_command(ctx, name))
            ]
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Treats Diego's own command line, `rep -config FILE [-zone Z]`, as `rep serve`."""
        if args and _GO_FLAG.match(args[0]):
            args = ["serve", *(_GO_FLAG.sub(r"--\1", arg) for arg in args)]
        if args and args[0].partition("=")[0] == "--api":  # Move it after the command's name.
            n = 1 if "=" in args[0] else 2
            args = [*args[n : n + 1], *args[:n], *args[n + 1 :]]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except RepError as error:
            raise click.ClickException(printable(str(error))) from error
        except KeyboardInterrupt:
            click.echo(err=True)
            raise click.exceptions.Exit(130) from None
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:  # Such as a full disk behind stdout.
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="rep")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Run containers as Cloud Foundry's Diego does, on Docker.

    A cell is a machine that runs containers, and rep is its agent. rep can also run a whole
    cluster of cells on this machine. A workload is a task, which runs once, or an LRP
    (long-running process), whose instances are kept running.

    Try `rep up -d`, and then `rep run -- echo hello`.

    \b
    To join a real Diego, start it like Diego's own agent:
      rep -config FILE [-zone ZONE]
    """
    # Searching for garbage would take a tenth of a short command's imports, and most of its exit.
    atexit.register(gc.freeze)
    if ctx.invoked_subcommand == "run":
        ctx.call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
        gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the encoding.
