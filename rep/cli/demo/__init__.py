"""`rep demo`: builds and runs a small app on a temporary cell.

Start at `session`, which sets the cell up. `push` drives it, and `narrator` prints what happens.
"""

from pathlib import Path

import click

from rep.cli.lager_generate import VOCABULARIES, VOCABULARY_HELP
from rep.cli.serve import BACKEND_HELP, BACKENDS


@click.command()
@click.option(
    "--backend",
    type=BACKENDS,
    help=f"{BACKEND_HELP}  [default: docker if it answers, else process]",
)
@click.option(
    "--log-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the cell's log to this file.",
)
@click.option("--vocabulary", type=VOCABULARIES, default="2016", help=VOCABULARY_HELP)
def demo(backend: str | None, log_file: Path | None, vocabulary: str) -> None:
    """Build and run a sample app on a temporary cell.

    It does what Cloud Foundry's `cf push` does, and shows each phase as it happens.
    """
    from rep.cli.demo.session import run_demo

    run_demo(backend, log_file, vocabulary)
