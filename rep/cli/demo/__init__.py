"""`rep demo`: builds and runs a small app on a temporary cell.

Start at `session`, which sets the cell up. `push` drives it, and `narrator` prints what happens.
"""

from pathlib import Path

import click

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
def demo(backend: str | None, log_file: Path | None) -> None:
    """Build and run a sample app on a temporary cell.

    It does what Cloud Foundry's `cf push` does, and shows each phase as it happens.
    """
    from rep.cli.demo.session import run_demo

    run_demo(backend, log_file)
