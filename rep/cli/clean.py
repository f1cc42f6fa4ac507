"""`rep clean`"""

import os
import time
from pathlib import Path

import click

from rep.cli.serve import BACKENDS
from rep.cli.terminal import notice


@click.command()
@click.option("--state-dir", metavar="DIR", help="The state directory of a cell, or of `rep up`.")
@click.option(
    "--config",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The cell's configuration file, to find its state directory.",
)
@click.option("--cell-id", metavar="ID", help="The cell's name.  [default: cell-1]")
@click.option("--backend", type=BACKENDS, help="The cell's backend.  [default: docker]")
def clean(path: Path | None, **flags: str | None) -> None:
    """Remove the containers that a stopped cell has left behind.

    Without this, the cell adopts them at its next start. A running cell is left alone. The state
    directory is found as `rep serve` finds it.
    """
    import asyncio
    import io

    from rep.agent.clean import clean as remove
    from rep.agent.logs import root_logger
    from rep.agent.state_dir import state_path
    from rep.config.settings import load_config

    given = {key: value for key, value in flags.items() if value is not None}
    config = load_config(path, environ=os.environ, flags=given, warn=notice)
    logger = root_logger(config, io.BytesIO(), clock=time.time_ns)
    removed = asyncio.run(remove(state_path(config), logger))
    for guid in removed:
        click.echo(guid)
    notice(f"removed {len(removed)} container{'' if len(removed) == 1 else 's'}")
