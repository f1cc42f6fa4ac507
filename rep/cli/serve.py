"""`rep serve`, and the set-up of the process that `rep up` and `rep demo` share with it."""

import json
import os
import resource
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rep.base.errors import RepError
from rep.base.text import printable
from rep.cli.lager_generate import VOCABULARIES, VOCABULARY_HELP
from rep.cli.terminal import BadUsageError, notice

if TYPE_CHECKING:
    from rep.lager.logger import Sink
    from rep.model.config import BackendName, Config

BACKENDS = click.Choice(["docker", "process", "sim"])
BACKEND_HELP = "What runs the work. process does not isolate it, and sim only simulates it."
NO_ISOLATION = "the process backend does not isolate: work runs on this machine, as you"
_NO_PORTS = (
    "enable_unproxied_port_mappings and enable_container_proxy are both off, "
    "so no instance will get a port"
)
_OPEN_FILES = 10240  # The most that macOS grants.
FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.option(
    "--config",
    "path",
    type=FILE,
    help="A JSON or TOML file of settings, with the keys of Diego's rep.json.",
)
@click.option("--backend", type=BACKENDS, help=f"{BACKEND_HELP}  [default: docker]")
@click.option(
    "--sim-profile",
    metavar="NAME|FILE",
    help="How the sim backend behaves: fast, realistic, chaos, or a file.  [default: fast]",
)
@click.option("--state-dir", metavar="DIR", help="Where the cell keeps its identity and cache.")
@click.option("--cell-id", metavar="ID", help="The cell's name.  [default: cell-1]")
@click.option("--zone", metavar="ZONE", help="The cell's availability zone.  [default: z1]")
@click.option(
    "--memory-mb", metavar="N|auto", help="Memory to offer to workloads, in MB.  [default: auto]"
)
@click.option(
    "--disk-mb", metavar="N|auto", help="Disk to offer to workloads, in MB.  [default: auto]"
)
@click.option(
    "--listen-addr",
    metavar="HOST:PORT",
    help="Where to serve the whole API.  [default: 127.0.0.1:1800]",
)
@click.option(
    "--listen-addr-securable",
    metavar="HOST:PORT",
    help="Where to serve the routes that Diego's scheduler calls.  [default: 127.0.0.1:1801]",
)
@click.option("--log-level", metavar="LEVEL", help="debug, info, error or fatal.  [default: info]")
@click.option("--vocabulary", "log_vocabulary", type=VOCABULARIES, help=VOCABULARY_HELP)
@click.option(
    "--ready-file", type=FILE, help="Once the cell is ready, write its URLs to this file as JSON."
)
@click.option("--insecure", is_flag=True, help="Allow plain HTTP on addresses other than loopback.")
@click.option("--pretty", is_flag=True, help="Show the log as `rep lager pretty` does.")
def serve(
    path: Path | None, ready_file: Path | None, insecure: bool, pretty: bool, **flags: str | None
) -> None:
    """Run one cell, on its own or as part of a real Diego.

    It joins a real Diego if bbs_address is set. Otherwise it runs its own BBS, the server that
    keeps Diego's records.

    The log goes to stdout, as lines of JSON. Flags override REP_* environment variables, which
    override the --config file. Port 0 picks a free port.
    """
    import asyncio

    from rep.agent.state_dir import holder_of, state_path
    from rep.config.settings import ConfigError, load_config
    from rep.config.tls import TLSError, load_all
    from rep.lager.sink import FileSink
    from rep.server.footprint import import_lightly

    given = {key: value for key, value in flags.items() if value is not None}
    try:
        config = load_config(path, environ=os.environ, flags=given, warn=notice)
        load_all(config)
    except (ConfigError, TLSError) as error:
        if not (pretty or sys.stdout.isatty()):
            _log_fatal(error)
        raise BadUsageError(printable(str(error))) from error
    if config.backend == "process":
        notice(NO_ISOLATION)
    if config.bbs_address and not config.publishes_ports:
        notice(_NO_PORTS)
    # If another cell holds the state directory, this one will fail: spare the other's ready file.
    if holder_of(state_path(config)):
        ready_file = None
    write_ready_file(ready_file, None)
    raise_open_file_limit()
    shrink_tls_buffers()
    import_lightly()
    try:
        with FileSink(sys.stdout.fileno(), on_loss=notice) as stdout:
            sink = _prettified(stdout) if pretty else stdout
            asyncio.run(_serve(config, sink, ready_file, insecure=insecure))
    finally:
        with suppress(RepError):
            write_ready_file(ready_file, None)


async def _serve(
    config: "Config", sink: "Sink", ready_file: Path | None, *, insecure: bool
) -> None:
    import asyncio

    from rep.agent.shutdown import Shutdown
    from rep.backends.protocol import BackendUnavailableError
    from rep.executor.steps.errors import StoppedError
    from rep.server.cell import serving

    shutdown = Shutdown()
    try:
        with shutdown.on_signals(), suppress(StoppedError):
            async with serving(config, sink=sink, shutdown=shutdown, insecure=insecure) as server:
                urls = {"api_url": server.api_url, "rep_url": server.rep_url}
                await asyncio.to_thread(write_ready_file, ready_file, urls)
                ready = f"{config.cell_id} is ready on {server.api_url}, with {config.backend}"
                await asyncio.to_thread(notice, ready)
                await shutdown.wait(server.cell.ended)
    except BackendUnavailableError as error:
        raise no_engine(error) from error


def _prettified(sink: "Sink") -> "Sink":
    from rep.cli.lager_options import wants_color
    from rep.lager.pretty import PrettySink

    return PrettySink(sink, color=wants_color())


def no_engine(error: RepError) -> RepError:
    """Adds what to do about it to an error that says Docker does not answer."""
    return RepError(
        f"{error}\nStart Docker, or pass --backend process (real commands, no isolation) "
        "or --backend sim (runs nothing)."
    )


def _log_fatal(error: RepError) -> None:
    """Writes a start-up error to the log, for whoever collects that and never sees stderr.

    As in Diego, the record's action is empty.
    """
    from rep.lager.render import new_logger
    from rep.lager.sink import FileSink

    with FileSink(sys.stdout.fileno(), on_loss=notice) as sink:
        new_logger("rep", sink, clock=time.time_ns).fatal("", error)


def shrink_tls_buffers() -> None:
    """Shrinks asyncio's buffer for each TLS connection. At 256 KiB, a full listener takes 1 GiB."""
    from asyncio.sslproto import SSLProtocol

    SSLProtocol.max_size = 32 * 1024


def raise_open_file_limit() -> None:
    """Raises the limit on open files, often 256 or 1024: a container takes up to three sockets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def write_ready_file(path: Path | None, urls: Mapping[str, object] | None) -> None:
    """Writes the `--ready-file`, or removes it if `urls` is None.

    It is replaced in one step, so a reader never sees half of it.
    """
    if path is None:
        return
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            if urls:
                path.write_text(json.dumps(urls) + "\n")
        elif urls is None:
            path.unlink(missing_ok=True)
        else:
            partial = path.with_name(f".{path.name}.{os.getpid()}")
            partial.write_text(json.dumps(urls) + "\n")
            partial.replace(path)
    except OSError as error:
        raise RepError(f"--ready-file: cannot write {path}: {error.strerror}") from error


def best_backend() -> "BackendName":
    """Docker if it answers, and otherwise the process backend, with a notice."""
    import asyncio

    from rep.backends.docker import engine_problem

    if problem := asyncio.run(engine_problem()):
        notice(f"{problem}\nUsing the process backend instead.")
        return "process"
    return "docker"
