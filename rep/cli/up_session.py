"""Runs the cluster of `rep up` until it is stopped, and prints its banner."""

import asyncio
import os
import shlex
from contextlib import nullcontext, suppress
from pathlib import Path

import click

from rep.agent.shutdown import Shutdown
from rep.agent.state_dir import holder_of, state_path
from rep.api.volumes import unmountable
from rep.backends.protocol import BackendUnavailableError
from rep.base.collector import infrequent_gc
from rep.base.errors import RepError
from rep.base.text import count, printable
from rep.cli.serve import (
    NO_ISOLATION,
    no_engine,
    raise_open_file_limit,
    shrink_tls_buffers,
    write_ready_file,
)
from rep.cli.terminal import BadUsageError, notice
from rep.cluster.settings import QUIET_ABOVE_CELLS
from rep.config.files import ConfigError
from rep.executor.steps.errors import StoppedError
from rep.model.cluster_config import BUILT_IN, NO_AUCTIONEER, ClusterConfig
from rep.model.urls import without_credentials
from rep.server.background import DEFAULT_URL, Background
from rep.server.cluster import Served, serving_cluster
from rep.server.mutual_tls import USUAL_AUCTIONEER_URL

_MAX_SIMULATED_STOPS = 10_000
_RUNS_ON = {"docker": "on Docker", "process": "on the process backend", "sim": "simulated"}


def run_cluster(
    config: ClusterConfig, *, ready_file: Path | None, insecure: bool, background: Background | None
) -> None:
    _require_alone(config)
    if config.backend == "process":
        notice(NO_ISOLATION)
    write_ready_file(ready_file, None)
    raise_open_file_limit()
    shrink_tls_buffers()
    simulated = config.backend == "sim"
    try:
        with suppress(StoppedError), infrequent_gc() if simulated else nullcontext():
            asyncio.run(_run(config, ready_file, background, insecure=insecure))
    except ConfigError as error:  # The BBS has refused a snapshot's work.
        raise BadUsageError(printable(str(error))) from error
    except BackendUnavailableError as error:
        raise no_engine(error) from error
    finally:
        with suppress(RepError):
            write_ready_file(ready_file, None)


def _require_alone(config: ClusterConfig) -> None:
    """Fails if a cluster holds the state directory. Call it before using its port or ready file."""
    if config.backend == "sim" and not config.state_dir:
        return
    if pid := holder_of(path := state_path(config, cluster=True)):
        down = f"rep down --state-dir {shlex.quote(str(path))}" if config.state_dir else "rep down"
        raise RepError(
            f"it is already running: {path} is in use by process {pid}.\n"
            f"`{down}` stops it. A second cluster needs its own --state-dir and --listen."
        )


async def _run(
    config: ClusterConfig, ready_file: Path | None, background: Background | None, *, insecure: bool
) -> None:
    shutdown = Shutdown()
    with shutdown.on_signals():
        opening = serving_cluster(config, shutdown=shutdown, warn=notice, insecure=insecure)
        async with opening as served:
            banner = _banner(served, detached=background is not None)
            await asyncio.to_thread(_say, banner)
            for name, why in (await unmountable(served.cluster)).items():
                await asyncio.to_thread(
                    notice, printable(f"no instance of {name} can start: {why}")
                )
            await asyncio.to_thread(write_ready_file, ready_file, _ready(served))
            if background:
                await asyncio.to_thread(
                    background.release, served.state_dir / "logs" / "stderr.txt"
                )
            await shutdown.wait(served.cluster.ended)
            left = sum(len(cell.executor.containers()) for cell in served.cluster.present())
            if served.discard and left > _MAX_SIMULATED_STOPS and not served.cluster.failure:
                # These containers are simulated, and stopping them all could take minutes.
                served.discard()
                write_ready_file(ready_file, None)
                os._exit(0)
            if left and not (config.keep_containers_on_exit or served.cluster.failure):
                await asyncio.to_thread(
                    notice, f"stopping {count(left, 'container')}; Ctrl-C again to hurry"
                )


def _ready(served: Served) -> dict[str, object]:
    """The content of the `--ready-file`."""
    cells = {cell_id: member.rep_url for cell_id, member in served.cluster.members.items()}
    return {
        "api_url": served.url,
        "bbs_url": served.cfdot_env.get("BBS_URL", served.url),
        "rep_urls": cells,
        "backend": served.cluster.config.backend,
        "state_dir": str(served.state_dir),
        "pid": os.getpid(),
        "cfdot_env": served.cfdot_env,
        "auctioneer_config": str(served.auctioneer_config or ""),
    }


def _banner(served: Served, *, detached: bool) -> list[str]:
    cluster, url = served.cluster, served.url
    config, members = cluster.config, list(cluster.members.values())
    zones = {member.config.zone for member in members}
    memory_mb = sum(member.presence.capacity.memory_mb for member in members)
    placed_by = {BUILT_IN: "", NO_AUCTIONEER: "none: post work to the cells yourself"}
    quiet = f", at {config.log_level} level" if config.log_level != "info" else ""
    places = {
        "Dashboard": url,
        "API": f"{url}/api/openapi.json",
        "Apps": ""
        if config.backend == "sim"
        else f"http://NAME.localhost:{url.rpartition(':')[2]}",
        "Cells": f"{members[0].rep_url}/state, and so on",
        "Auctioneer": placed_by.get(config.auctioneer, without_credentials(config.auctioneer)),
        "Logs": f"{served.state_dir / 'logs'}{quiet}",
        "Restored": count(len(cluster.bbs.desired), "LRP") if cluster.bbs.desired else "",
    }
    lines = [
        click.style("The cluster is ready: ", bold=True)
        + f"{count(len(members), 'cell')} in {count(len(zones), 'zone')}, "
        f"{_RUNS_ON[config.backend]}, with {memory_mb / 1024:,.1f} GB in all.",
        "",
        *(f"  {name:<11}{printable(place)}" for name, place in places.items() if place),
    ]
    if served.cfdot_env:
        exports = (
            f"  export {key}={shlex.quote(value)}" for key, value in served.cfdot_env.items()
        )
        lines += ["", "For cfdot:", *exports]
    if path := served.auctioneer_config:
        unless = (
            "" if config.has_outside_auctioneer else f", with --auctioneer {USUAL_AUCTIONEER_URL}"
        )
        command = f"  auctioneer -config {printable(shlex.quote(str(path)))}"
        lines += ["", f"For Diego's own auctioneer{unless}:", command]
    if config.log_level == "error" and len(members) > QUIET_ABOVE_CELLS:
        lines += [
            "",
            f"Only errors are logged, which is the default above {QUIET_ABOVE_CELLS} cells.",
            "`rep log-level CELL info` logs more for one cell, and `--log-level info` for all.",
        ]
    lines += ["", "Try:" if detached else "Try, in another terminal:"]
    if url != DEFAULT_URL:
        lines.append(f"  export REP_API={url}")
    if config.auctioneer == NO_AUCTIONEER:
        work = '{"Tasks":[{"TaskGuid":"hello","MemoryMB":64,"DiskMB":64}]}'
        lines.append(f"  curl {url}/cells/{members[0].config.cell_id}/work -d '{work}'")
    else:
        lines.append("  rep run -- echo hello")
    lines += ["  rep ps", "  rep cells", ""]
    return [*lines, "`rep down` stops it." if detached else "Ctrl-C stops it."]


def _say(lines: list[str]) -> None:
    with suppress(OSError):  # A closed stdout is no reason to stop a cluster.
        click.echo("\n".join(lines))
