"""`rep lager generate`"""

import io
from typing import BinaryIO, Literal

import click

SCENARIOS = ("push", "crash-loop", "failed-download", "timeout", "full-cell")


@click.command()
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
