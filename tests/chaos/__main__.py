"""`make chaos`"""

import asyncio
import shutil
import tempfile
import time
from pathlib import Path

import click

from tests.chaos.run import run_chaos
from tests.support.engine import engine_problem


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1)
@click.option("--tasks", default=500)
@click.option("--lrps", default=20, type=click.IntRange(0, 50))
@click.option("--kills", default=100)
def main(**sizes):
    """Kill the agent and cut off its engine under load, and count what was lost."""
    if problem := engine_problem():
        raise click.ClickException(problem)
    directory, started_s = Path(tempfile.mkdtemp(prefix="rep-chaos-")), time.monotonic()
    click.echo(f"The agent's log and state are in {directory}", err=True)
    run = run_chaos(directory, **sizes, say=lambda line: click.echo(line, err=True))
    faults, damage = asyncio.run(run)
    counts = {**sizes, **faults, "seconds": round(time.monotonic() - started_s)}
    click.echo(", ".join(f"{name} {count}" for name, count in counts.items()))
    for kind, victims in damage.items():
        click.echo(f"{kind}: {len(victims)}")
        for victim in victims[:10]:
            click.echo(f"    {victim}")
    if any(damage.values()):
        raise SystemExit(1)
    shutil.rmtree(directory)


main()
