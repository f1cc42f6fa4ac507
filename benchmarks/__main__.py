"""Runs the benchmarks that are named, or all of them, and prints their tables.

A benchmark is a module of this package whose `figures()` yields `Figure`s, each measured
beside its baseline in the same run. The first line of its docstring is its title.
"""

import importlib
import pkgutil

import click

import benchmarks
from benchmarks.support.figure import HEADER, UnavailableError

NAMES = [
    module.name
    for module in pkgutil.iter_modules(benchmarks.__path__)
    if not module.ispkg and not module.name.startswith("_")
]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
def main(names: tuple[str, ...]) -> None:
    """Measure each figure beside its baseline. Exits with 1 if a target is missed."""
    missed = 0
    for name in names or NAMES:
        module = importlib.import_module(f"benchmarks.{name}")
        click.echo(f"\n## {name}: {(module.__doc__ or '').splitlines()[0]}\n")
        try:
            for n, figure in enumerate(module.figures()):
                click.echo(figure.row() if n else f"{HEADER}\n{figure.row()}")
                if not figure.met:
                    missed += 1
        except UnavailableError as lack:
            click.echo(f"Skipped: {lack}")
    if missed:
        raise SystemExit(f"\nTargets missed: {missed}")


if __name__ == "__main__":
    main()
