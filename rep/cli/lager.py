"""`rep lager`, the group of commands for logs."""

import gc

import click

from rep.cli.lager_check import check, diff, schema
from rep.cli.lager_generate import generate
from rep.cli.lager_summary import summary
from rep.cli.lager_view import pretty, timeline


@click.group()
@click.pass_context
def lager(ctx: click.Context) -> None:
    """Check, read and generate rep's logs.

    They are in lager, Cloud Foundry's log format, which has one JSON record on each line.
    """
    # Reading a log makes many small objects and few cycles, so collect garbage less often.
    usual = gc.get_threshold()
    ctx.call_on_close(lambda: gc.set_threshold(*usual))
    gc.set_threshold(100_000)


for command in (check, diff, generate, pretty, schema, summary, timeline):
    lager.add_command(command)
