"""`make chaos`"""

import asyncio
import shutil
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click

from tests.chaos.run import run_chaos
from tests.support.engine import engine_problem, provide_toolbox
from tests.support.stack import STACK_TAR


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1)
@click.option("--tasks", default=500)
@click.option("--lrps", default=20, type=click.IntRange(0, 50))
@click.option("--kills", default=100)
@click.option(
    "--victim",
    "victims",
    type=click.Choice(["cell", "cluster"]),
    multiple=True,
    default=["cell", "cluster"],
    help="`rep serve` or `rep up`. Each gets a run of its own.",
)
@click.option("--stack/--no-stack", default=True, help="Switch on the proxy and egress rules.")
def main(victims, stack, **sizes):
    """Kill the agent and cut off its engine under load, and count what was lost."""
    if problem := engine_problem():
        raise click.ClickException(problem)
    if stack and not (STACK_TAR and find_spec("envoy")):
        raise click.ClickException(
            "the proxy and egress rules need `make envoy`, and STACK_TAR from .ci/stack. "
            "--no-stack leaves them out."
        )
    provide_toolbox()
    survived = [_survives(victim, stack, sizes) for victim in victims]
    if not all(survived):
        raise SystemExit(1)


def _survives(victim, stack, sizes):
    directory, started_s = Path(tempfile.mkdtemp(prefix="rep-chaos-")), time.monotonic()
    say = partial(click.echo, err=True)
    say(f"The {victim}'s log and state are in {directory}")
    run = run_chaos(directory, **sizes, cluster=victim == "cluster", stack=stack, say=say)
    faults, damage = asyncio.run(run)
    counts = {**sizes, **faults, "seconds": round(time.monotonic() - started_s)}
    click.echo(f"{victim}: " + ", ".join(f"{name} {count}" for name, count in counts.items()))
    for kind, harmed in damage.items():
        click.echo(f"{kind}: {len(harmed)}")
        for each in harmed[:10]:
            click.echo(f"    {each}")
    if any(damage.values()):
        return False
    shutil.rmtree(directory)
    return True


main()
