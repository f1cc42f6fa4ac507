"""`rep up` and `rep down`"""

import os
import shlex
from pathlib import Path

import click

from rep.base.text import printable
from rep.cli.lager_generate import VOCABULARIES, VOCABULARY_HELP
from rep.cli.options import listen_tls_option
from rep.cli.serve import BACKEND_HELP, BACKENDS, FILE, best_backend
from rep.cli.terminal import BadUsageError, hint, notice


@click.command()
@click.option("--cells", type=int, metavar="N", help="How many cells to run.  [default: 3]")
@click.option(
    "--backend",
    type=BACKENDS,
    help=f"{BACKEND_HELP}  [default: docker if it answers, else process]",
)
@click.option(
    "--sim-profile",
    metavar="NAME|FILE",
    help="How the sim backend behaves: fast, realistic, chaos, or a file.  [default: fast]",
)
@click.option(
    "--snapshot",
    metavar="DIR",
    help="Rebuild a real fleet in simulated cells, from cfdot's output in this directory.",
)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    help="Where to serve the dashboard, the API and apps.  [default: 127.0.0.1:8889]",
)
@click.option("--state-dir", metavar="DIR", help="Where records, logs and blobs are kept.")
@click.option(
    "--config", "path", type=FILE, help="A JSON or TOML file of settings and cell groups."
)
@click.option(
    "--auctioneer",
    metavar="URL|none",
    help="Use the scheduler at this URL, or none to post work to the cells yourself.",
)
@click.option(
    "--tls",
    is_flag=True,
    default=None,
    help="Also listen with mutual TLS, and serve Locket: cfdot and Diego's auctioneer need both.",
)
@listen_tls_option
@click.option(
    "--listen-locket",
    metavar="HOST:PORT",
    help="Where --tls serves Locket, Diego's lock service.  [default: a free port]",
)
@click.option(
    "--identity",
    is_flag=True,
    default=None,
    help="Give each container a certificate and a key, from a CA of the cluster's own.",
)
@click.option(
    "--allow-host-path",
    "allowed_host_paths",
    metavar="DIR",
    multiple=True,
    type=click.Path(exists=True, readable=False),
    callback=lambda _ctx, _param, paths: list(paths) or None,
    help="Let workloads mount this directory, and what is in it. May be repeated.",
)
@click.option(
    "--log-level",
    metavar="LEVEL",
    help="debug, info, error or fatal.  [default: info, or error with more than 20 cells]",
)
@click.option("--vocabulary", "log_vocabulary", type=VOCABULARIES, help=VOCABULARY_HELP)
@click.option("-d", "--detach", is_flag=True, help="Run in the background, until `rep down`.")
@click.option(
    "--ready-file",
    type=FILE,
    help="Once the cluster is ready, write its URLs to this file as JSON.",
)
@click.option("--insecure", is_flag=True, help="Allow plain HTTP on addresses other than loopback.")
def up(
    path: Path | None, detach: bool, ready_file: Path | None, insecure: bool, **flags: object
) -> None:
    """Start a cluster on this machine.

    It has cells, which run containers; an auctioneer, Diego's scheduler; and a BBS, which keeps
    the records. Ctrl-C removes the containers and keeps the records, so long-running workloads
    come back at the next start.

    Flags override REP_* environment variables, which override the --config file. Port 0 picks a
    free port.
    """
    from rep.base.collector import infrequent_gc

    with infrequent_gc():  # Garbage collection would take a quarter of the imports' time.
        from rep.cli.up_session import run_cluster
        from rep.cluster.settings import load_cluster_config
        from rep.config.settings import ConfigError
        from rep.config.tls import TLSError, load_all
        from rep.server.background import fork_into_background

    background = fork_into_background() if detach else None
    given = {key: value for key, value in flags.items() if value is not None}
    try:
        config = load_cluster_config(
            path, environ=os.environ, flags=given, warn=notice, best_backend=best_backend
        )
        load_all(config)
    except (ConfigError, TLSError) as error:
        raise BadUsageError(printable(str(error))) from error
    run_cluster(config, ready_file=ready_file, insecure=insecure, background=background)


@click.command()
@click.option("--api", metavar="URL", envvar="REP_API", help="Stop the cluster at this URL.")
@click.option(
    "--state-dir",
    metavar="DIR",
    envvar="REP_STATE_DIR",
    help="Stop the cluster that uses this state directory.",
)
@click.option("--now", is_flag=True, help="Kill the workloads without waiting for them to exit.")
@click.pass_context
def down(ctx: click.Context, api: str | None, state_dir: str | None, now: bool) -> None:
    """Stop the cluster, as Ctrl-C would, and wait until it has gone."""
    from rep.server.background import find_running, stop

    if api and ctx.get_parameter_source("state_dir") is not click.core.ParameterSource.COMMANDLINE:
        state_dir = None
    if (running := find_running(api=api, state_dir=state_dir)) is None:
        notice("no cluster is running" + (f" at {where}" if (where := state_dir or api) else ""))
        hint(
            "If one was killed, its containers still run: `rep up` adopts them, "
            f"and `rep clean --state-dir {shlex.quote(state_dir or 'DIR')}` removes them."
        )
        return
    stop(running, now=now)
    click.echo("The cluster is down.")
