"""`rep demo`"""

from pathlib import Path

import click

from rep.cli.serve import BACKENDS


@click.command()
@click.option("--backend", type=BACKENDS, help="[default: docker if it answers, else process]")
@click.option(
    "--log-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the cell's lager log here.",
)
def demo(backend: str | None, log_file: Path | None) -> None:
    """Stage and run an app, as `cf push` does, on a temporary cell."""
    from rep.cli.demo.session import run_demo

    run_demo(backend, log_file)
