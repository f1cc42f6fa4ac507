"""Sets a temporary cell up for the demo, and takes it down again."""

import asyncio
import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import click
from rich.console import Console

from rep.agent.shutdown import Shutdown
from rep.base.errors import RepError, describe
from rep.cli.demo import app
from rep.cli.demo.blobs import serving_blobs
from rep.cli.demo.narrator import Narrator
from rep.cli.demo.push import Push
from rep.cli.serve import NO_ISOLATION, best_backend
from rep.cli.terminal import notice
from rep.config.settings import load_config
from rep.executor.steps.errors import StoppedError
from rep.lager.sink import FileSink
from rep.model.config import Config
from rep.server.cell import serving

_SETTINGS = {
    "cell_id": "demo",
    "listen_addr": "127.0.0.1:0",
    "listen_addr_securable": "127.0.0.1:0",
    "max_cache_size_in_bytes": 10_000_000,
    "unhealthy_monitoring_interval": "400ms",
    "container_metrics_report_interval": "1s",
    "post_setup_hook": "/bin/sh -c 'test -d app'",
    "post_setup_user": "vcap",
}
_INTRODUCTIONS = {
    "docker": "A cell on Docker",
    "process": f"A cell on host processes ({NO_ISOLATION})",
    "sim": "A simulated cell, which runs nothing",
}


def run_demo(backend: str | None, log_file: Path | None, vocabulary: str) -> None:
    backend = backend or best_backend()
    with ExitStack() as stack:
        state_dir = stack.enter_context(tempfile.TemporaryDirectory(prefix="rep-demo-"))
        settings = {**_SETTINGS, "backend": backend, "state_dir": state_dir}
        settings["log_vocabulary"] = vocabulary
        config = load_config(None, environ=_toolbox_setting(), flags=settings, warn=notice)
        log = None
        if log_file:
            try:
                file = stack.enter_context(log_file.open("wb"))
            except OSError as error:
                raise RepError(f"--log-file: cannot write {log_file}: {error.strerror}") from error
            log = stack.enter_context(FileSink(file.fileno(), on_loss=notice))
        screen = stack.enter_context(FileSink(sys.stdout.fileno(), on_loss=lambda _: None))
        narrator = Narrator(screen, console=Console(), log=log)
        narrator.heading(_INTRODUCTIONS[backend])
        try:
            asyncio.run(_run(config, narrator))
        except StoppedError:
            raise click.Abort from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise RepError(f"the demo failed: {describe(error)}") from error


def _toolbox_setting() -> dict[str, str]:
    """The only `REP_*` variable that the demo obeys. It is needed behind a registry mirror."""
    return {name: value for name, value in os.environ.items() if name == "REP_TOOLBOX_IMAGE"}


async def _run(config: Config, narrator: Narrator) -> None:
    shutdown = Shutdown()
    timeout = aiohttp.ClientTimeout(total=10)
    with shutdown.on_signals():
        async with (
            serving_blobs({"app": app.package()}) as blobs_url,
            serving(config, sink=narrator, shutdown=shutdown) as server,
            aiohttp.ClientSession(timeout=timeout, raise_for_status=True) as http,
            shutdown.stop.interrupts(),
        ):
            narrator.say("ready", server.api_url)
            push = Push(http, api_url=server.api_url, backend=config.backend, narrator=narrator)
            await push.perform(blobs_url)
