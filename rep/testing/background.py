"""Runs a cell on an event loop of its own, in a thread, so that callers need no loop."""

import asyncio
import signal
import tempfile
import warnings
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from typing import Any

from rep.cluster.config_file import load_config
from rep.cluster.server import Server, serving
from rep.cluster.shutdown import Shutdown
from rep.executor.steps.errors import StoppedError
from rep.lager.logger import Sink
from rep.model.config import Config


@contextmanager
def cell_in_background(settings: Mapping[str, object], sink: Sink) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="rep-") as state_dir, ThreadPoolExecutor(1) as pool:
        defaults = {
            "backend": "sim",
            "state_dir": state_dir,
            "listen_addr": "127.0.0.1:0",
            "listen_addr_securable": "127.0.0.1:0",
        }
        config = load_config(None, environ={}, flags={**defaults, **settings}, warn=warnings.warn)
        loop, shutdown = asyncio.new_event_loop(), Shutdown()
        started: Future[Server] = Future()
        ended = pool.submit(_run, loop, _serve(config, sink, shutdown, started))
        try:
            either: list[Future[Any]] = [started, ended]
            wait(either, return_when="FIRST_COMPLETED")
            if started.done():
                yield started.result()
        finally:
            with suppress(RuntimeError):  # The cell has ended by itself.
                for _ in ("stop", "and give no grace"):
                    loop.call_soon_threadsafe(shutdown.request, signal.SIGTERM)
            ended.result()


def _run(loop: asyncio.AbstractEventLoop, main: Coroutine[Any, Any, None]) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner, suppress(StoppedError):
        runner.run(main)


async def _serve(config: Config, sink: Sink, shutdown: Shutdown, started: Future[Server]) -> None:
    async with serving(config, sink=sink, shutdown=shutdown) as server:
        started.set_result(server)
        await shutdown.wait(server.cell.ended)
