"""`rep clean`"""

import os
import time
from pathlib import Path

import click

from rep.cli.serve import BACKENDS
from rep.cli.terminal import notice


@click.command()
@click.option("--state-dir", metavar="DIR", help="That of a cell, or of `rep up`.")
@click.option(
    "--config",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Finds the state_dir as `rep serve` does.",
)
@click.option("--cell-id", metavar="ID", help="[default: cell-1]")
@click.option("--backend", type=BACKENDS, help="[default: docker]")
def clean(path: Path | None, **flags: str | None) -> None:
    """Remove the containers that a dead cell has left.

    Its next start would take them up again instead. A running cell is left alone.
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
