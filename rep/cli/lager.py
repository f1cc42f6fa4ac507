"""`rep lager`, and its `generate` command."""

import gc
import io
from typing import BinaryIO, Literal

import click

from rep.cli.lager_check import check, schema
from rep.cli.lager_view import pretty, timeline

SCENARIOS = ("push", "crash-loop", "failed-download", "timeout", "full-cell")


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


@lager.command()
@click.option(
    "--scenario",
    type=click.Choice(SCENARIOS),
    default="push",
    show_default=True,
    help="What happens on the cell.",
)
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    help="The seed for random choices.",
)
@click.option(
    "--time-format",
    type=click.Choice(["unix-epoch", "rfc3339"]),
    default="unix-epoch",
    show_default=True,
    help="How timestamps are written.",
)
@click.option(
    "--output",
    "-o",
    type=click.File("wb"),
    default="-",
    help="The file to write.  [default: stdout]",
)
def generate(
    scenario: str, seed: int, time_format: Literal["unix-epoch", "rfc3339"], output: BinaryIO
) -> None:
    """Run a simulated cell through a scenario, and write its log.

    The same scenario and seed give the same bytes.
    """
    from rep.simulation.generate import stage

    log = io.BytesIO()
    stage.generate(scenario, seed=seed, time_format=time_format, sink=log)
    output.write(log.getvalue())
    output.flush()


for command in (check, pretty, schema, timeline):
    lager.add_command(command)
